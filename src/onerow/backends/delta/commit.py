"""Writes drafts out as files, and makes them all count in one commit."""

import json
import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction
from sqlglot import exp

from onerow.backends.delta import rules
from onerow.backends.delta.dialect import DELTA, Field
from onerow.backends.delta.draft import Draft
from onerow.backends.delta.log import Change, Log
from onerow.backends.delta.scan import File
from onerow.backends.delta.sides import Entry, Manifest, beaten, manifest_path, manifest_text
from onerow.backends.delta.store import OWN_FOLDER
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.backends.duckdb.parquet_repair import mend_short_pages
from onerow.backends.session import Session
from onerow.core.errors import OnerowError
from onerow.sqlgen.trees import Expr, name, node

FILE_BYTES = 128 << 20
_INDEXED_COLUMNS = 32  # Delta's default for how many columns have statistics
_LONGEST_BOUND = 64


class Commit:
    def __init__(self, engine: DuckDBEngine, log: Log, manifest: Manifest, session: Session) -> None:
        self._session = session
        self._engine, self._log, self._manifest, self._run = engine, log, manifest, manifest.next_run
        self._now = int(time.time() * 1000)
        self._folder = log.store.drafts(str(self._run))
        self._written: dict[str, Path] = {}  # each draft, by the path that it will have

    def make(self, table: Draft, sides: Mapping[str, Draft], checks: Iterable[Callable[[], None]]) -> list[str]:
        """Returns warnings. The checks run once all rows have been read, and before any of them counts."""
        removed, copied = self._outgoing(table)
        rules.require_removable(self._log, table, removed, copied=bool(copied))
        rules.require_valid(self._engine, self._log, table)
        actions = self._data(table, copied) if copied or table.has_new_rows else []
        if not table.whole:
            actions += [RemoveAction(file.path, True, self._now) for file in removed]
        entries = {label: self._side(label, draft) for label, draft in sides.items()}
        self._written[manifest_path(self._run)] = self._folder / "manifest"
        (self._folder / "manifest").write_text(manifest_text(entries))
        for check in checks:
            check()
        like = table.files.all[0].path if table.files and table.files.all else None
        self._land(Change(table.fields, table.partition_by, actions, table.whole, self._run), like)
        try:
            self._manifest.sweep(entries)
        except (OSError, DeltaError) as error:
            return [f"{self._log.label}: old files stay in {OWN_FOLDER} until the next run ({error})."]
        return []

    def _outgoing(self, table: Draft) -> tuple[list[File], list[int]]:
        """The files that go, and the numbers of those among them that still hold rows to keep."""
        files = table.files.all if table.files else []
        if table.whole:
            return list(files), table.numbers
        losses = table.losses()
        return [files[number] for number in losses], [n for n, lost in losses.items() if lost != files[n].rows]

    def _land(self, change: Change, like: str | None) -> None:
        log = self._log
        if log.is_outdated():  # the commit checks too, but by then the files are in the table's folder
            raise beaten(log.label)
        try:
            with log.translated():
                # Our own folder first, by which a rerun knows the files of a killed first load.
                for path in sorted(self._written, key=lambda path: not path.startswith(OWN_FOLDER)):
                    log.store.publish(self._written[path], path, like)
            log.commit(change)
        except OnerowError:
            # What failed may have come after the commit, such as a checkpoint.
            if not log.is_outdated() or Log(log.store, log.label).run() != change.run:
                raise

    def _data(self, table: Draft, copied: list[int]) -> list[Any]:
        folder, actions = self._folder / "data", []
        options = f"FILE_SIZE_BYTES {FILE_BYTES}, FILENAME_PATTERN 'part-{{uuid}}', FILE_EXTENSION 'draft'"
        if table.partition_by:
            options += f", PARTITION_BY ({', '.join(DELTA.render(name(part)) for part in table.partition_by)})"
        instants = {field["name"] for field in table.fields if field["type"] == "timestamp"}
        files = self._copy(table.rows(copied), folder, options)
        mend_short_pages((Path(file) for file, *_ in files), self._session)
        for file, rows, _, _, statistics, partition, *_ in files:
            if rows:
                path = Path(file).relative_to(folder).with_suffix(".parquet").as_posix()
                self._written[path] = Path(file)
                values = {
                    part: text.replace(" ", "T").replace("+00", "Z") if text and part in instants else text
                    for part, text in (partition or {}).items()
                }
                size = Path(file).stat().st_size
                actions.append(AddAction(path, size, values, self._now, True, _statistics(table, rows, statistics)))
        return actions

    def _side(self, label: str, draft: Draft) -> Entry:
        if not draft.changed:
            return self._manifest.tables[label]
        path = f"{OWN_FOLDER}/{self._run}.{label}.rows"
        self._written[path] = self._folder / label
        ((_, _, size, *_),) = self._copy(draft.rows(), self._written[path], "USE_TMP_FILE false")
        return {"file": path, "size": size, "fields": draft.fields}

    def _copy(self, rows: Expr, to: Path, options: str) -> list[tuple[Any, ...]]:
        text = f"COPY ({DELTA.render(rows)}) TO {DELTA.render(node(str(to)))} (FORMAT parquet, RETURN_STATS, {options})"
        return self._engine.fetch(exp.var(text))


def _statistics(table: Draft, rows: int, by_column: dict[str, dict[str, str]]) -> str:
    least, most, nulls = {}, {}, {}
    for field in [field for field in table.fields if field["name"] not in table.partition_by][:_INDEXED_COLUMNS]:
        label, found = field["name"], by_column.get(DELTA.render(name(field["name"])), {})
        if isinstance(field["type"], str) and "null_count" in found:
            nulls[label] = int(found["null_count"])
            with suppress(KeyError, ValueError, OverflowError):  # a column may go without bounds
                least[label], most[label] = _bounds(field, found)
    return json.dumps({"numRecords": rows, "minValues": least, "maxValues": most, "nullCount": nulls})


def _bounds(field: Field, found: dict[str, str]) -> tuple[object, object]:
    """Raises ValueError where JSON could not hold them exactly."""
    of, low, high = field["type"], found["min"], found["max"]
    if of in ("long", "integer", "short", "byte"):
        return int(low), int(high)
    if of == "date":
        return date.fromisoformat(low).isoformat(), date.fromisoformat(high).isoformat()
    if of in ("timestamp", "timestamp_ntz"):
        ends = datetime.fromisoformat(low), datetime.fromisoformat(high) + timedelta(microseconds=999)
        first, last = (end.isoformat(timespec="milliseconds").replace("+00:00", "Z") for end in ends)
        return first, last
    if of == "double" and found.get("has_nan") == "false" and math.isfinite(float(high) - float(low)):
        return float(low), float(high)
    if of == "string" and found["max_is_exact"] == "true" and len(high) <= _LONGEST_BOUND:
        return low[:_LONGEST_BOUND], high
    raise ValueError(of)
