"""The options and the result of `dedupe`."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated

from onerow.core.errors import InputError
from onerow.core.options import Names, OutputOptions, Place, PlanOptions, SourceOptions, flag
from onerow.core.results import Group, Result
from onerow.rules.identity import IdentityOptions


class DedupeOptions(OutputOptions, IdentityOptions, PlanOptions, SourceOptions, total=False):
    """Deduplicating"""

    or_key: Annotated[Names, "COLS", "another key: rows that share any key are one, transitively; may be repeated"]
    in_place: Annotated[bool, "", "remove the duplicates from the source itself; `onerow undo` puts them back"]
    view: Annotated[str, "NAME", "create a view of the kept rows beside the table"]
    removed: Annotated[Place, "DEST", "also write the dropped rows here"]
    window: Annotated[Names, "COL", "keep the newest batch of each day (or value) whole; needs --batch-col"]
    within: Annotated[
        str | timedelta, "DURATION", "a row is a duplicate only this soon after the one before by --order-by, as in 5s"
    ]
    drop: Annotated[Names, "COLS", "columns to leave out of the output; * is a wildcard"]
    fill: Annotated[Names, "COLS", "where the kept row is blank in these, take the newest value of its duplicates"]
    collect: Annotated[Names, "COLS", "gather each key's values of these into a list"]
    combine: Annotated[Names, "COL=HOW,...", "aggregate columns over each key, by sum, min or max: 'credit=sum'"]
    map: Annotated[Place, "DEST", "write each dropped row's --id beside that of the row that was kept"]
    id: Annotated[str, "COL", "the column that --map writes, and that --references refer to"]
    no_backup: Annotated[bool, "", "with --in-place: make no backup, so the run cannot be undone"]
    repoint: Annotated[bool, "", "with --in-place: move rows that refer to a dropped row to the kept one"]
    references: Annotated[Names, "TABLE.COL", "with --in-place: foreign keys to this table that are not declared"]
    enforce: Annotated[bool, "", "with --in-place: then add a unique index, which keeps duplicates out"]


@dataclass(kw_only=True)
class DedupeResult(Result):
    rows_in: int
    rows_out: int
    removed: int
    ties: int  # keys whose best rows differ
    blank_keys: int  # rows
    key: list[str]
    or_keys: list[list[str]]
    order_by: list[str]
    keep: str
    batch_col: str | None
    window: list[str]
    within: float | None  # seconds
    source: str
    output: str | None = None
    removed_to: str | None = None
    map_to: str | None = None
    view: str | None = None
    in_place: bool = False
    run: int | None = None  # what `undo` reverses; None if nothing changed or nothing was set aside
    files_rewritten: int = 0
    repointed: int = 0  # rows that referred to a dropped row
    merged_children: int = 0  # referring rows that were removed, because they became copies of another
    self_references: int = 0  # kept rows that came to refer to themselves
    filled: int = 0  # kept rows changed in place by --fill, --combine or --collect
    index: str | None = None
    dry_run: bool = False
    largest_groups: list[Group] = field(default_factory=list)  # on a dry run


MERGING = ("fill", "collect", "combine")  # the options that change a kept row
_NEEDS = {
    "or_key": ("key",),
    "references": ("in_place",),
    "no_backup": ("in_place",),
    "repoint": ("in_place",),
    "enforce": ("in_place", "key"),
    "map": ("id",),
}
_CLASHES = {
    "a run has one destination": [("in_place", "output"), ("in_place", "view"), ("view", "output")],
    "the source keeps its columns and its layout": [("in_place", "drop"), ("in_place", "partition_by")],
    "a query's rows are not stored anywhere": [("in_place", "query"), ("view", "query")],
    "the rest of the document would be lost": [("in_place", "records")],
    "a view stores no rows": [("view", "partition_by")],
    "a unique index allows no repeat anywhere in the table": [
        ("enforce", option) for option in ("where", "batch_col", "within")
    ],
    "a whole batch is kept, rather than one row": [
        (option, "batch_col") for option in (*MERGING, "map", "repoint", "or_key")
    ],
    "no single query can follow the links between rows": [("or_key", "view"), ("or_key", "sql")],
    "an index covers one key, so run `onerow enforce` for each afterwards": [("or_key", "enforce")],
}


def require_coherent(options: DedupeOptions) -> None:
    given = {name for name, value in options.items() if value is not False}
    for reason, pairs in _CLASHES.items():
        for one, other in pairs:
            if {one, other} <= given:
                raise InputError(f"{flag(one)} and {flag(other)} do not go together: {reason}. Drop one.")
    if "id" in given and not given & {"map", "references"}:
        raise InputError("--id needs --map or --references. Add one, or drop --id.")
    for option in sorted(given & _NEEDS.keys()):
        if missing := [flag(needed) for needed in _NEEDS[option] if needed not in given]:
            raise InputError(f"{flag(option)} needs {' and '.join(missing)}. Add that, or drop {flag(option)}.")
