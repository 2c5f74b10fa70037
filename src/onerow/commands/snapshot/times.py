"""When each row's snapshot was taken: at a stated time, at the time in a column, or at the date in its file's path."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from onerow.core.errors import InputError
from onerow.io.files.file_set import DataFile
from onerow.io.sources import Source
from onerow.rules.relations import any_row, is_null
from onerow.rules.value_formats import Style, ValueFormat
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.trees import FILE, Expr, array, call, cast, column, sql

# 2026-01-31, 20260131, 2026/01/31 or year=2026/month=1/day=31, and then perhaps a time of day.
_DATE = re.compile(
    r"""(?<!\d)((?:19|20)\d\d)
        (?: (\d\d)(\d\d) | [-_./](?:[a-z]+=)?(\d\d?)[-_./](?:[a-z]+=)?(\d\d?)(?!\d) )
        (?: [T_ -]?([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?
          | [T_ -]?([01]\d|2[0-3])[-.]?([0-5]\d)[-.]?([0-5]\d) | T([01]\d|2[0-3])[-.]?([0-5]\d)?()
          | /hour=(\d\d?)()() )?
        (?!\d)""",
    re.VERBOSE | re.IGNORECASE,
)


def time_in_path(file: DataFile) -> datetime:
    if time := _last_date(Path(file.label)):
        return time
    raise InputError(
        f"{file.label}: --as-of-path finds no date in this path. Name it like orders_2026-01-31.csv, or pass --as-of."
    )


def folder_date(file: DataFile) -> str | None:
    time = _last_date(Path(file.label).parent)
    return time.isoformat() if time else None


def _last_date(path: Path) -> datetime | None:
    """The last, so that a dated parent folder does not hide a file's own date."""
    for match in reversed(list(_DATE.finditer(path.as_posix()))):
        with suppress(ValueError):
            return datetime(*(int(part) for part in match.groups() if part))  # type: ignore[arg-type]
    return None


def time_by_file(source: Source) -> Expr:
    if source.files is None:
        raise InputError(f"{source.label}: --as-of-path is for files. Use --as-of or --snapshot-col.")
    times = array(cast(time_in_path(file).isoformat(" "), "TIMESTAMP") for file in source.files.files)
    return call("list_extract", times, sql("$file + 1", file=column(FILE)))


def time_in_column(source: Source, of: Column) -> Expr:
    dialect = source.engine.dialect
    time: Expr | None
    if of.kind in MOMENTS:
        time = cast(dialect.in_utc(of.ref) if of.kind is Kind.INSTANT else of.ref, dialect.native("TIMESTAMP"))
    else:
        time = source.formats.moment(of, "--snapshot-col") if of.kind in (Kind.TEXT, Kind.JSON) else None
    if time is None and of.kind in (Kind.TEXT, Kind.INTEGER):  # such as 20260131
        days = ValueFormat(Style.FORMATTED_TIME, ("%Y%m%d",)).sort_values(dialect.text(of.ref), dialect)[0]
        template = "SELECT 1 FROM $rows AS r WHERE $text IS NOT NULL AND ($day IS NULL OR length($text) <> 8) LIMIT 1"
        misfits = source.engine.fetch(sql(template, rows=source.rows(), text=dialect.text(of.ref), day=days))
        time = None if misfits else days
    if time is None:
        if not source.engine.count(source.rows(numbered=False)):
            return cast(None, dialect.native("TIMESTAMP"))
        raise InputError(
            f"{source.label}: --snapshot-col {of.name} must hold dates or times. If it does, describe them with "
            "--date-format."
        )
    if source.engine.fetch(any_row(source.rows(), is_null(time))):
        raise InputError(
            f"{source.place_of(is_null(time))}: {of.name} is empty, so the row is in no snapshot. "
            "Fill it in, or leave such rows out with --where."
        )
    return time


def date_partitions(source: Source) -> tuple[Column, ...]:
    """The columns that Hive-style folder names give, where those names are the snapshot's date."""
    assert source.files is not None
    names = set()
    for file in source.files.files:
        path = Path(file.label).as_posix()
        spans = [match.span() for match in _DATE.finditer(path)]
        for part in re.finditer(r"([^/=]+)=[^/]*(?=/)", path):
            if part[1] in file.partitions and any(start < part.end() and part.start() < end for start, end in spans):
                names.add(part[1])
    return tuple(col for col in source.schema.without(source.files.stored) if col.name in names)
