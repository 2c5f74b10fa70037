"""The report of `sql`."""

from collections.abc import Iterator
from pathlib import Path

from onerow.commands.sql.command import SqlResult


def lines(result: SqlResult) -> Iterator[str]:
    if result.output is not None:
        yield from (f"Wrote {Path(result.output, path)}." for path in result.files)
        yield f"Build and test it with: dbt build --select {result.view}"
    elif result.files:
        yield "Add -o FOLDER to write these files into a dbt project."
