"""Most JSON records repeat the first one's shape. One pattern shows which, so that only the rest need examining."""

import json
import re

from onerow.backends.base import Engine
from onerow.sqlgen.trees import Expr, array, call, column, sql

SAMPLE = 2048  # records
_MOST_FIELDS = 64  # a longer pattern outgrows the memory that makes matching quick
# No number is long enough to change in a float. The records are known to be valid, so the patterns can be loose.
_VALUES = {
    "VARCHAR": r'"(?:[^"\\]|\\.)*"',
    "BIGINT": r"-?\d{1,15}",
    "UBIGINT": r"-?\d{1,15}",
    "DOUBLE": r"-?[\d.]{1,15}",
    "BOOLEAN": "true|false",
}


def representative_records(engine: Engine, records: Expr) -> Expr:
    """Enough of a table of records to show every field of each file, every type of each field, and every fault.

    They have `json`, `file_index` and `place`, which orders them.
    """
    every = sql("SELECT json, file_index, rowid AS place FROM $records", records=records)
    if engine.count(records) < 4 * SAMPLE:
        return every
    sample = sql("SELECT * FROM $every AS r WHERE place < $size", every=every, size=SAMPLE)
    if not (pattern := _pattern(engine, sample)):
        return every
    is_usual = call("regexp_full_match", column("json"), pattern)
    if engine.count(sql("SELECT 1 FROM $sample AS r WHERE $is_usual", sample=sample, is_usual=is_usual)) < 0.8 * SAMPLE:
        return every
    template = "SELECT file_index, place, place >= $size AND $is_usual AS is_usual FROM $every AS r"
    marked = engine.materialize(sql(template, every=every, size=SAMPLE, is_usual=is_usual))
    template = """SELECT * FROM $every AS r WHERE place IN (
                    SELECT place FROM $marked WHERE NOT is_usual
                    UNION ALL SELECT min(place) FROM $marked WHERE is_usual GROUP BY file_index)"""
    return engine.materialize(sql(template, every=every, marked=marked))


def _pattern(engine: Engine, sample: Expr) -> str | None:
    """The first record's fields, in its order, each NULL or of a type that it has in the sample."""
    (names,) = engine.one(sql("SELECT json_keys(json) FROM $sample AS r WHERE place = 0", sample=sample))
    if not 0 < len(names) <= _MOST_FIELDS:
        return None
    types = call("json_type", column("json"), array(map(pointer, names)))
    seen = [kinds for (kinds,) in engine.fetch(sql("SELECT DISTINCT $types FROM $rows AS r", types=types, rows=sample))]
    members = []
    for name, kinds in zip(names, zip(*seen, strict=True), strict=True):
        values = sorted({"null", *(_VALUES[kind] for kind in kinds if kind in _VALUES)})
        members.append(rf"{re.escape(json.dumps(name, ensure_ascii=False))}\s*:\s*(?:{'|'.join(values)})")
    return r"\{\s*" + r"\s*,\s*".join(members) + r"\s*\}"


def pointer(name: str) -> str:
    return "/" + name.replace("~", "~0").replace("/", "~1")
