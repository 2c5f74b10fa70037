"""The table features that onerow honours, and the refusals for those that it cannot.

https://github.com/delta-io/delta/blob/master/PROTOCOL.md#table-features
"""

import json
import re
from collections.abc import Sequence
from urllib.parse import unquote

from onerow.backends.delta.log import Log
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.backends.lakehouse.draft import Draft
from onerow.backends.lakehouse.files import File
from onerow.backends.lakehouse.store import OWN_FOLDER
from onerow.core.errors import InputError, counted, listed
from onerow.sqlgen.trees import Expr, column, count_if, sql

_READ = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"}
_WRITTEN = _READ | {"appendOnly", "changeDataFeed", "checkConstraints", "generatedColumns", "invariants"}
_PARTITION_TYPES = "string|long|integer|short|byte|boolean|date|timestamp(_ntz)?|decimal.*"
_USE_SPARK = "Reach this table through Spark, with spark:// or sc://."


def require_readable(log: Log) -> None:
    _require_known(log, log.reader_features - _READ, "read")
    has_structs = '"struct"' in json.dumps([field["type"] for field in log.fields if isinstance(field["type"], dict)])
    if _mapping(log) == "id" or (_mapping(log) == "name" and has_structs):
        raise InputError(f"{log.label}: onerow cannot read column mapping by id, or of nested fields. {_USE_SPARK}")


def require_writable(log: Log) -> None:
    # A protocol may allow identity columns that the table does not have.
    _require_known(log, log.writer_features - _WRITTEN - {"identityColumns"}, "write")
    if any("delta.identity.start" in field["metadata"] for field in log.fields):
        _require_known(log, {"identityColumns"}, "write")
    if re.search(r"[][|]", unquote(log.store.uri)):
        raise InputError(f"{log.label}: delta-rs cannot write to a path that contains [, ] or |. Rename the folder.")
    names = [] if log.exists else log.store.names("")
    # VACUUM would delete such files as leftovers. Beside our own folder, they are those of a killed first load.
    if OWN_FOLDER not in names and (others := sorted(name for name in names if not name.startswith((".", "_")))):
        raise InputError(
            f"{log.label}: this is not a Delta table, and it holds {listed(others, 3)}. Name a new folder."
        )


def require_removable(log: Log, files: Sequence[File]) -> None:
    if files and log.settings.get("delta.appendOnly", "").lower() == "true":
        raise InputError(
            f"{log.label}: it is append-only, and this would change stored rows. Use --mode append or distinct, "
            "or unset delta.appendOnly."
        )
    if stuck := next((file.path for file in files if not file.is_removable), None):
        raise InputError(
            f"{log.label}: delta-rs cannot remove {stuck}, since another writer escaped that path differently in the "
            f"log, so its rows would be doubled. {_USE_SPARK} Or copy the rows to a new table with `onerow read -o`."
        )


def can_overwrite_partitions(log: Log) -> bool:
    """A change data feed would show all their rows as changed."""
    has_feed = log.settings.get("delta.enableChangeDataFeed", "").lower() == "true"
    return bool(log.partition_by) and not has_feed and _mapping(log) == "none"


def require_valid(engine: DuckDBEngine, log: Log, draft: Draft) -> None:
    """What delta-rs does not check. It checks NOT NULL, constraints, invariants and generated columns."""
    _require_partitionable(log, draft)
    if _mapping(log) != "none" and draft.overwrites and draft.fields != log.fields:
        raise InputError(f"{log.label}: onerow cannot replace or retype columns under column mapping. {_USE_SPARK}")
    violations: dict[str, Expr] = {}
    for field in draft.fields:
        name, value = field["name"], column(field["name"])
        if sized := re.fullmatch(r"\w*char\((\d+)\)", field["metadata"].get("__CHAR_VARCHAR_TYPE_STRING", "")):
            violations[f"{sized[0]} on {name}"] = sql("length($value) > $most", value=value, most=int(sized[1]))
        if name in draft.partition_by and field["type"] == "string":
            rule = f"the rule that {name}, a partition column, is never empty text, which Delta reads as NULL"
            violations[rule] = sql("$value IN ('', '__HIVE_DEFAULT_PARTITION__')", value=value)
    if violations:
        query = sql("SELECT $counts FROM $rows AS r", counts=[*map(count_if, violations.values())], rows=draft.rows([]))
        for rule, count in zip(violations, engine.one(query), strict=True):
            if count:
                raise InputError(f"{log.label}: {counted(count, 'row')} would break {rule}. Correct the data.")


def _require_partitionable(log: Log, draft: Draft) -> None:
    types = {field["name"]: field["type"] for field in draft.fields}
    if log.exists and (draft.partition_by != log.partition_by or not types.keys() >= set(log.partition_by)):
        raise InputError(
            f"{log.label}: it is partitioned by {listed(log.partition_by) or 'nothing'}, which cannot change. "
            "Name a new table."
        )
    if len(draft.partition_by) == len(types):
        raise InputError(f"{log.label}: --partition-by must name some of the columns, but not all.")
    for name in draft.partition_by:
        if not re.fullmatch(_PARTITION_TYPES, str(types[name])):
            raise InputError(
                f"{log.label}: onerow partitions by text, exact numbers, booleans and times, not by {name}."
            )


def _require_known(log: Log, unknown: set[str], action: str) -> None:
    if unknown:
        raise InputError(
            f"{log.label}: onerow cannot {action} a table that uses {listed(sorted(unknown))}. {_USE_SPARK}"
        )


def _mapping(log: Log) -> str:
    return log.settings.get("delta.columnMapping.mode", "none").lower()
