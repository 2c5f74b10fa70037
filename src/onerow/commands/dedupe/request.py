"""The options and the result of `dedupe`."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated

from onerow.core.errors import InputError
from onerow.core.options import Names, OutputOptions, Place, PlanOptions, SourceOptions, flag
from onerow.core.results import Group, Result
from onerow.ranking.result import Ranking
from onerow.rules.identity import IdentityOptions
from onerow.rules.survivorship import Merge


class DedupeOptions(OutputOptions, IdentityOptions, PlanOptions, SourceOptions, total=False):
    """Deduplicating"""

    in_place: Annotated[bool, "", "remove the duplicates from the source itself; `onerow undo` puts them back"]
    view: Annotated[str, "NAME", "create a view of the kept rows beside the table"]
    removed: Annotated[Place, "DEST", "also write the dropped rows here"]
    window: Annotated[Names, "COL", "keep the newest batch of each day (or value) whole; needs --batch-col"]
    within: Annotated[
        str | timedelta, "DURATION", "a row is a duplicate only this soon after the one before by --order-by, as in 5s"
    ]
    drop: Annotated[Names, "COLS", "columns to leave out of the output; * is a wildcard"]
    fill: Annotated[Names, "COLS", "where the kept row has NULL in these, take the newest value of its duplicates"]
    collect: Annotated[Names, "COLS", "gather each key's values of these into a list"]
    map: Annotated[Place, "DEST", "write each dropped row's --id beside that of the row that was kept"]
    id: Annotated[str, "COL", "the column that --map writes"]
    no_backup: Annotated[bool, "", "with --in-place: make no backup, so the run cannot be undone"]
    repoint: Annotated[bool, "", "with --in-place: move rows that refer to a dropped row to the kept one"]
    enforce: Annotated[bool, "", "with --in-place: then add a unique index, which keeps duplicates out"]


@dataclass(kw_only=True)
class DedupeResult(Result):
    rows_in: int
    rows_out: int
    removed: int
    ties: int  # keys whose best rows differ
    blank_keys: int  # rows
    key: list[str]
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
    filled: int = 0  # kept rows changed in place by --fill or --collect
    index: str | None = None
    dry_run: bool = False
    largest_groups: list[Group] = field(default_factory=list)  # on a dry run


_NEEDS = {
    "no_backup": ("in_place",),
    "repoint": ("in_place",),
    "enforce": ("in_place", "key"),
    "map": ("id",),
    "id": ("map",),
}
_CLASHES = {
    "a run has one destination": [("in_place", "output"), ("in_place", "view"), ("view", "output")],
    "the source keeps its columns and its layout": [("in_place", "drop"), ("in_place", "partition_by")],
    "a query's rows are not stored anywhere": [("in_place", "query"), ("view", "query")],
    "a view stores no rows": [("view", "partition_by")],
    "a unique index allows no repeat anywhere in the table": [
        ("enforce", option) for option in ("where", "batch_col", "within")
    ],
    "a whole batch is kept, rather than one row": [
        (option, "batch_col") for option in ("fill", "collect", "map", "repoint")
    ],
}


def merge_of(ranking: Ranking, options: DedupeOptions) -> Merge:
    return Merge.of(ranking.source.schema, ranking.rule, options.get("fill"), options.get("collect"))


def require_coherent(options: DedupeOptions) -> None:
    given = {name for name, value in options.items() if value is not False}
    for reason, pairs in _CLASHES.items():
        for one, other in pairs:
            if {one, other} <= given:
                raise InputError(f"{flag(one)} and {flag(other)} do not go together: {reason}. Drop one.")
    for option in sorted(given & _NEEDS.keys()):
        if missing := [flag(needed) for needed in _NEEDS[option] if needed not in given]:
            raise InputError(f"{flag(option)} needs {' and '.join(missing)}. Add that, or drop {flag(option)}.")
