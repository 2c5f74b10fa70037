"""The table features that onerow honours, and the refusals for those that it cannot.

https://github.com/delta-io/delta/blob/master/PROTOCOL.md#table-features
"""

import json
import re
from collections.abc import Iterator, Sequence

import sqlglot

from onerow.backends.delta.dialect import DELTA, Field, native_of
from onerow.backends.delta.draft import Draft
from onerow.backends.delta.log import Log
from onerow.backends.delta.scan import File
from onerow.backends.delta.store import OWN_FOLDER
from onerow.backends.duckdb.client import DuckDBEngine
from onerow.core.errors import InputError, counted, listed
from onerow.sqlgen.trees import Expr, call, cast, column, count_if, sql

_READ = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"}
_WRITTEN = _READ | {"appendOnly", "changeDataFeed", "checkConstraints", "generatedColumns", "invariants"}
_CONSTRAINT = "delta.constraints."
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
    if _mapping(log) != "none":
        raise InputError(f"{log.label}: onerow reads a table with column mapping, but cannot write one. {_USE_SPARK}")
    names = [] if log.exists else log.store.names("")
    # VACUUM would delete such files as leftovers. Beside our own folder, they are those of a killed first load.
    if OWN_FOLDER not in names and (others := sorted(name for name in names if not name.startswith((".", "_")))):
        raise InputError(f"{log.label}: this is no Delta table, yet it holds {listed(others, 3)}. Name a new folder.")


def require_removable(log: Log, draft: Draft, removed: Sequence[File], *, copied: bool) -> None:
    """`copied` says that some rows of those files are written again."""
    if removed and _is_on(log, "delta.appendOnly"):
        raise InputError(
            f"{log.label}: it is append-only, and this would change stored rows. Use --mode append or distinct, "
            "or unset delta.appendOnly."
        )
    if copied and _is_on(log, "delta.enableChangeDataFeed"):
        raise InputError(
            f"{log.label}: its change data feed would report untouched rows as changed, so onerow only adds rows "
            f"to it, or replaces whole files. {_USE_SPARK}"
        )
    if not draft.whole and any(file.has_deletions for file in removed):
        raise InputError(
            f"{log.label}: a file that must be rewritten has a deletion vector. "
            "Run REORG TABLE ... APPLY (PURGE) on the table first."
        )


def require_valid(engine: DuckDBEngine, log: Log, draft: Draft) -> None:
    """The draft's layout and its new rows, against all that the table demands."""
    _require_partitionable(log, draft)
    if not draft.has_new_rows:
        return
    if rules := dict(_rules(log, draft)):
        broken = [count_if(sql("NOT coalesce($rule, FALSE)", rule=rule)) for rule in rules.values()]
        counts = engine.one(sql("SELECT $broken FROM $rows AS r", broken=broken, rows=draft.rows([])))
        for rule, count in zip(rules, counts, strict=True):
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


def _rules(log: Log, draft: Draft) -> Iterator[tuple[str, Expr]]:
    """What each new row must make true; NULL is not enough."""
    for setting, text in log.settings.items():
        if setting.startswith(_CONSTRAINT):
            yield f"the constraint {setting.removeprefix(_CONSTRAINT)} ({text})", _parsed(log, text)
    for field in draft.fields:
        name, metadata, value = field["name"], field["metadata"], column(field["name"])
        for path, rule in _filled(field, value):
            yield f"NOT NULL on {path}", rule
        if "delta.invariants" in metadata:
            text = json.loads(metadata["delta.invariants"])["expression"]["expression"]
            yield f"the invariant {text}", _parsed(log, text)
        if text := metadata.get("delta.generationExpression"):
            rule = DELTA.same(value, cast(_parsed(log, text), native_of(field)))
            yield f"the rule that {name}, a generated column, is given as {text}", rule
        if sized := re.fullmatch(r"\w*char\((\d+)\)", metadata.get("__CHAR_VARCHAR_TYPE_STRING", "")):
            yield f"{sized[0]} on {name}", sql("coalesce(length($value), 0) <= $most", value=value, most=int(sized[1]))
        if name in draft.partition_by and field["type"] == "string":
            rule = sql("$value IS NULL OR $value NOT IN ('', '__HIVE_DEFAULT_PARTITION__')", value=value)
            yield f"the rule that {name}, a partition column, is never empty text, which Delta reads as NULL", rule


def _filled(field: Field, value: Expr) -> Iterator[tuple[str, Expr]]:
    if not field["nullable"]:
        yield field["name"], sql("$value IS NOT NULL", value=value)
    for part in field["type"].get("fields", ()) if isinstance(field["type"], dict) else ():
        for path, rule in _filled(part, call("struct_extract", value, part["name"])):
            yield f"{field['name']}.{path}", sql("$value IS NULL OR $rule", value=value, rule=rule)


def _parsed(log: Log, text: str) -> Expr:
    try:
        tree = sqlglot.parse_one(text, read="spark")
        DELTA.render(tree)
    except sqlglot.errors.SqlglotError:
        raise InputError(f"{log.label}: onerow cannot check its rule {text}. {_USE_SPARK}") from None
    return tree


def _require_known(log: Log, unknown: set[str], verb: str) -> None:
    if unknown:
        raise InputError(f"{log.label}: onerow cannot {verb} a table that uses {listed(sorted(unknown))}. {_USE_SPARK}")


def _mapping(log: Log) -> str:
    return log.settings.get("delta.columnMapping.mode", "none").lower()


def _is_on(log: Log, setting: str) -> bool:
    return log.settings.get(setting, "").lower() == "true"
