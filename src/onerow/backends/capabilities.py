"""What a backend has and can do, as data. Operations that need something it does not state are refused."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    views: bool = False
    multi_table_transactions: bool = False  # one commit can change several of the user's tables
    constraints_lag: bool = False  # keys and new indexes still see the rows that the open transaction changed

    # False states that the engine has no such thing. Otherwise the backend must override the `Database` methods named.
    locks: bool | None = None  # `lock`. Without locks, one of two concurrent writers must fail
    foreign_keys: bool | None = None  # `foreign_keys`
    unique_indexes: bool | None = None  # `unique_index`, `unique_keys`, `primary_key`
    row_policies: bool | None = None  # `hides_rows`
    triggers: bool | None = None  # `triggers`
    inheritance: bool | None = None  # `has_child_tables`
    table_grants: bool | None = None  # `made_private`
    owner_rights_views: bool | None = None  # `with_readers_rights`, `view_bypasses_policies`
