"""The options and the result of `erase`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

from sqlglot import exp

from onerow.core.errors import counted, listed
from onerow.core.options import Names
from onerow.core.results import Result
from onerow.incremental.undo.targets import TargetOptions
from onerow.sqlgen.trees import Expr


class EraseOptions(TargetOptions, total=False):
    """Erasing"""

    where: Annotated[str, "EXPR", "erase each key that has a row, or an old version, that meets this SQL condition"]
    keys: Annotated[Any, "SOURCE", "erase the keys in this file or table"]
    key: Annotated[Names, "COLS", "the columns of --keys to match by (default: the target's key)"]
    yes: Annotated[bool, "", "erase for good; without this, only report"]
    encoding: Annotated[str, "NAME", "the encoding of text files (default: UTF-8)"]


@dataclass(kw_only=True)
class EraseResult(Result):
    target: str
    key: list[str]
    keys: int
    rows: int  # of the target itself, old versions included
    copies: dict[str, int]  # the rows in each side table and each backup
    purged: list[int] = field(default_factory=list)  # runs whose backups cannot be searched, and go whole
    unreached: list[str]  # where the values may still be
    dry_run: bool

    def lines(self) -> Iterator[str]:
        action = "would erase" if self.dry_run else "erased"
        yield f"{self.target}: {action} {counted(self.keys, 'key')} (by {listed(self.key)})."
        places = {"the target": self.rows, **self.copies}
        yield from (f"  {counted(count, 'row')} in {place}" for place, count in places.items() if count)
        yield from (
            f"  the whole backup of run {run}, in which the person's rows cannot be told from others"
            for run in self.purged
        )
        yield "Out of onerow's reach, so clear these yourself:"
        yield from (f"  {place}" for place in self.unreached)
        if self.dry_run:
            yield "Nothing was written. An erasure cannot be undone; to go ahead, add --yes."


def columns_in(condition: Expr) -> list[exp.Column]:
    """Those of the target, and not of a subquery."""
    return [col for col in condition.find_all(exp.Column) if not col.find_ancestor(exp.Query, exp.Lambda)]
