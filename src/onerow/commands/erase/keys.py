"""The keys that --where or --keys asks for."""

from collections.abc import Sequence

from onerow.backends.plan import Plan
from onerow.backends.state import SETTINGS
from onerow.commands.erase.copies import Copy
from onerow.commands.erase.request import EraseOptions, columns_in
from onerow.core.errors import InputError
from onerow.incremental.undo.in_place import recorded_identity
from onerow.io.conditions import condition
from onerow.io.sources import Source, open_source
from onerow.io.tables import table_source
from onerow.io.types.conversion import converted_exactly
from onerow.rules.identity import Identity
from onerow.rules.relations import first_rows, is_null, negated, select, semi_join, where
from onerow.rules.timeline import Matcher
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, all_of, any_of, cast, union_all


def same_key(identity: Identity) -> Expr:
    return Matcher(identity, blanks=False).joins("t", "b")


def distinct_keys(plan: Plan, identity: Identity, *relations: Expr) -> Expr:
    """One row for each of their keys that is not blank."""
    refs, parts = [part.ref for part in identity.key], identity.key_parts()
    rows = union_all([select(refs, rows, negated(identity.is_blank())) for rows in relations])
    return plan.materialize(select(refs, first_rows(rows, parts, parts)), "keys")


def asked_for(plan: Plan, options: EraseOptions, copies: Sequence[Copy]) -> tuple[Identity, Expr, Expr]:
    """The key to erase by, the keys, and the matching rows whose key is blank."""
    target, listed = table_source(plan.target), list[Expr]()
    if "where" in options:
        wanted = condition(target, options["where"], "--where")
        identity = _identity(plan, options, [col.name for col in columns_in(wanted)], "--where")
        matches = [_meeting(wanted, copy) for copy in copies]
    else:
        source = open_source(options["keys"], target.session)
        match_by = identity = _identity(plan, options, source.schema.names, "--keys")
        if set(columns := target.schema.pick(options.get("key"), "--key")) not in (set(), set(identity.key)):
            match_by = Identity(target.dialect, columns, ())
        values = where(_in_target_types(plan, source, match_by.key), negated(match_by.is_blank()))
        matches = [semi_join(copy.aligned(copy.table.name), values, same_key(match_by)) for copy in copies]
        listed = [values] if match_by is identity else []  # even keys that were never loaded
    rows = plan.materialize(where(union_all(matches)), "matches")
    return identity, distinct_keys(plan, identity, rows, *listed), where(rows, identity.is_blank())


def _identity(plan: Plan, options: EraseOptions, mentioned: list[str], option: str) -> Identity:
    """The remembered key, or else --key, the primary key, or the columns that the request mentions."""
    target, remembered = plan.target, plan.state.get(SETTINGS).get("options", {})
    if remembered.get("key"):
        return recorded_identity(target, remembered)
    key = options.get("key") or target.database.primary_key(target.name)
    if key := key or [col.name for col in target.schema.pick(mentioned, option)]:
        return recorded_identity(target, {"key": key})
    raise InputError(f"{target.label}: it has no key, and --where names no column. Give --key.")


def _meeting(wanted: Expr, copy: Copy) -> Expr:
    """Where a copy leaves a value out, its NULL must not meet the condition."""
    has_values = all_of(negated(is_null(copy.value(col.name))) for col in columns_in(wanted))
    return where(copy.aligned(copy.table.name, any_of([copy.is_whole, has_values])), wanted)


def _in_target_types(plan: Plan, source: Source, columns: Sequence[Column]) -> Expr:
    dialect, values = plan.engine.dialect, dict[str, Expr]()
    for col in columns:
        given = source.schema.find(col.name, "--keys (name its columns with --key)")
        values[col.name] = given.ref
        if (wanted := dialect.common(col)) and wanted != source.dialect.common(given):
            values[col.name] = converted_exactly(source, given, wanted).value or given.ref
    rows = source.session.moved(select(values, source.rows()), source.engine, plan.engine)
    typed = {col.name: cast(col.ref, dialect.without_limits(col.native)) for col in columns}
    return plan.materialize(select(typed, rows), "listed")
