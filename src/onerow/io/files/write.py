"""Rows into one file, or one partitioned folder, of any format."""

import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from sqlglot import exp

from onerow.backends.duckdb.parquet_repair import mend_short_pages
from onerow.core.formats import DELIMITERS, Format
from onerow.core.options import FormatName
from onerow.io.rows import Rows
from onerow.sqlgen import json_numbers
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, Part, alias, call, cast, column, name, node, sql


def write_file(rows: Rows, format: Format, path: Path, delimiter: str | None = None) -> None:
    """`delimiter` overrides the format's own."""
    session, files = rows.source.session, rows.source.files
    plain = session.scratch_file() if format.compression else path
    delimiter = delimiter or DELIMITERS.get(format.name, "")
    if format.name == "xlsx":
        from onerow.io.files.xlsx.write import write_workbook

        write_workbook(rows, plain)
    elif not _passed_through(rows, format.name, delimiter, plain):
        session.step("Writing")
        if format.name == "parquet" and files and files.family == "parquet":
            from onerow.io.files.parquet.write import write_as_stored

            write_as_stored(rows, plain)
        else:
            session.local.execute(_copy(rows, format.name, plain, delimiter))
            _finish(rows, format.name, [plain])
    if format.compression:
        session.progress.step("Compressing")
        with plain.open("rb") as origin, format.open(path, "wb") as target:
            shutil.copyfileobj(origin, target, 1 << 20)
        plain.unlink()


def write_partitions(rows: Rows, format: FormatName, folder: Path, by: Sequence[Column]) -> None:
    statement = _copy(rows, format, folder, DELIMITERS.get(format, ""), by)
    rows.source.session.step("Writing")
    rows.source.session.local.execute(statement)
    _finish(rows, format, folder.glob(f"{'*/' * len(by)}*"))


def _passed_through(rows: Rows, format: FormatName, delimiter: str, path: Path) -> bool:
    """Write the source's own stored records, where the rows are some of them and the format is the same."""
    files, source = rows.source.files, rows.source
    if rows.mask is None or source.retyped:
        return False
    if source.frame and format == "parquet":
        source.frame.write_parquet(rows.mask, rows.schema.names, path)
        return True
    if files is None or files.family != Format(format).family:
        return False
    if format == "parquet":
        from onerow.io.files.parquet.copy import copy_parquet
        from onerow.io.files.parquet.scan import ParquetFiles

        assert isinstance(files, ParquetFiles)
        with path.open("wb") as target:
            copy_parquet(files, rows.mask, rows.schema.names, target)
        return True
    if format in DELIMITERS:
        if not source.is_large:
            return False
        from onerow.io.files.csv.copy import copy_csv
        from onerow.io.files.csv.scan import CsvFiles

        assert isinstance(files, CsvFiles)
        with path.open("wb") as target:
            return copy_csv(files, rows.mask, rows.schema.names, delimiter, target)
    if rows.schema.names != files.stored.names:
        return False
    from onerow.io.files.json.scan import RECORD

    # A line break cannot be inside a JSON string, so it is only layout.
    template = "CASE WHEN contains($record, chr(10)) OR contains($record, chr(13)) THEN $joined ELSE $record END"
    joined = call("regexp_replace", column(RECORD), r"\s*[\r\n]\s*", " ", "g")
    record = sql(template, record=cast(column(RECORD), "TEXT"), joined=joined)
    _write_records(rows, sql("SELECT $record FROM $rows AS r", record=record, rows=rows.relation), format, path)
    return True


def _finish(rows: Rows, format: FormatName, paths: Iterable[Path]) -> None:
    """Mend what COPY wrote."""
    if format == "parquet":
        mend_short_pages(paths, rows.source.session)
    elif Format(format).family == "json" and any(_may_arrive_as_json(col, rows) for col in rows.schema):
        _restore_numbers(paths)


def _may_arrive_as_json(col: Column, rows: Rows) -> bool:
    return col.kind is Kind.JSON or (col.kind is Kind.NESTED and not rows.source.session.embeds(rows.source.engine))


def _restore_numbers(paths: Iterable[Path]) -> None:
    guarded = re.compile(json_numbers.GUARDED.encode())
    for path in paths:
        # In place: the text only shrinks, so writing never overtakes reading.
        with path.open("rb") as origin, path.open("r+b") as target:
            while lines := origin.readlines(1 << 20):
                target.write(guarded.sub(rb"\1", b"".join(lines)))
            target.truncate()


def _write_records(rows: Rows, records: Expr, format: FormatName, path: Path) -> None:
    from onerow.core.arrays import joined_bytes

    opening, separator = (b"", "\n") if format == "jsonl" else (b"[\n", ",\n")
    query = sql("SELECT $separator || record FROM $records AS r(record)", separator=separator, records=records)
    with rows.source.engine.batches(query) as batches, path.open("wb") as target:
        target.write(opening)
        written = False
        for batch in filter(len, batches):
            target.write(joined_bytes(batch.column(0))[0 if written else len(separator) :])
            written = True
        target.write(b"\n" * written + b"]\n" * bool(opening))


def _copy(rows: Rows, format: FormatName, path: Path, delimiter: str, by: Sequence[Column] = ()) -> Expr:
    session = rows.source.session
    query = rows.structured(rows.typed()) if format == "parquet" else rows.query()
    query = session.moved(query, rows.source.engine, session.local)
    # As they have arrived: a server's array, for one, may be JSON here.
    arrived = session.local.describe(sql("SELECT $columns FROM $rows AS r", columns=rows.schema.refs, rows=query))
    values = [alias(_storable(found, format), name) for found, name in zip(arrived, rows.schema.names, strict=True)]
    settings: dict[str, Part]
    if format == "parquet":
        settings = {"FORMAT": "parquet"}
    elif format in DELIMITERS:
        settings = {"FORMAT": "csv", "HEADER": True, "DELIMITER": delimiter, "COMPRESSION": "none"}
    else:
        settings = {"FORMAT": "json", "ARRAY": format == "json", "COMPRESSION": "uncompressed"}
    if by:
        settings["PARTITION_BY"] = exp.Tuple(expressions=[name(found.name) for found in by])
        settings["FILE_EXTENSION"] = format
    else:
        settings["USE_TMP_FILE"] = False  # the path is already a draft, with the permissions it must keep
    return exp.Copy(
        this=exp.Subquery(this=sql("SELECT $values FROM $rows AS r", values=values, rows=query)),
        kind=False,
        files=[node(str(path.absolute()))],
        params=[exp.CopyParameter(this=exp.var(key), expression=node(value)) for key, value in settings.items()],
    )


def _storable(col: Column, format: FormatName) -> Expr:
    """A value in a form that the format holds exactly and other programs can read."""
    if format in DELIMITERS and col.kind is Kind.NESTED:
        return call("to_json", col.ref)
    if format in DELIMITERS and col.kind is Kind.JSON:
        return json_numbers.scalar_text(col.ref)
    if format != "parquet":  # COPY would pass the fractions inside JSON values through doubles
        return json_numbers.guarded(col.ref) if col.kind is Kind.JSON else col.ref
    if col.native == "INTERVAL":
        fault = (
            f"{col.name} has an interval finer than Parquet's milliseconds. "
            f"Round it, or pass --types '{col.name}=text'."
        )
        template = "CASE WHEN $microseconds % 1000 <> 0 THEN $error ELSE $value END"
        return sql(template, microseconds=call("microsecond", col.ref), error=call("error", fault), value=col.ref)
    # DuckDB would write a 128-bit integer as a float, and without TRY declare NOT NULL where it sees no NULL.
    return cast(col.ref, "DECIMAL(38,0)") if col.native.endswith("HUGEINT") else call("try", col.ref)
