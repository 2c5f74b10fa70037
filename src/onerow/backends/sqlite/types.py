"""SQLite's types. A column may hold any value, so its declared type counts only while every value is in that form.

Otherwise its type is written `HELD IN DECLARED`: a DATETIME column with other text is `TEXT IN DATETIME`, and an
INTEGER column with integers and text is `ANY IN INTEGER`. A column with no declared type is declared `ANY`.
"""

import re

from onerow.sqlgen.dialect import kind_from
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, call, sql

ANY, UTC = "ANY", "+00:00"
# Timestamps as these libraries store them: always with six decimal places, or with six unless all are zero.
SQLALCHEMY, DJANGO = "SQLALCHEMY TIME IN DATETIME", "DJANGO TIME IN DATETIME"
MIXED = Kind.JSON  # as in files, the kind of a column whose values have several types

# DuckDB's type -> the type that is declared for its values. The rest are TEXT.
FROM_DUCKDB = {
    "U?(TINYINT|SMALLINT|INTEGER)|BIGINT": "INTEGER",
    "UBIGINT": "DECIMAL(20,0)",
    "U?HUGEINT": "DECIMAL(38,0)",
    r"(DECIMAL\(.*\)|BOOLEAN|DATE|UUID|BLOB)": r"\1",
    "FLOAT|DOUBLE( PRECISION)?": "REAL",
    "TIME(_NS)?": "TIME",
    "TIMESTAMP(_S|_MS|_NS)?": "TIMESTAMP",
    "TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ(_NS)?": "TIMESTAMPTZ",
}
# The first four are SQLite's own rules of affinity: https://www.sqlite.org/datatype3.html#determination_of_column_affinity
_KINDS = {
    ".*INT.*": Kind.INTEGER,
    ".*(CHAR|CLOB|TEXT).*": Kind.TEXT,
    ".*BLOB.*": Kind.BINARY,
    ".*(REAL|FLOA|DOUB).*": Kind.FLOAT,
    r"(DECIMAL|NUMERIC)\(([1-9]|[12]\d|3[0-8]),\d+\)": Kind.DECIMAL,
    "BOOL(EAN)?": Kind.BOOLEAN,
    "DATE": Kind.DATE,
    "TIME": Kind.TIME,
    "TIMESTAMP|DATETIME|(SQLALCHEMY|DJANGO) TIME": Kind.TIMESTAMP,
    "TIMESTAMPTZ": Kind.INSTANT,
    "UUID": Kind.UUID,
}
_AFFINITIES = {Kind.INTEGER: "INTEGER", Kind.TEXT: "TEXT", Kind.BINARY: "BLOB", Kind.FLOAT: "REAL"}
_HAS_FRACTION = "$f GLOB '.*[1-9]' AND length($f) <= 7 AND NOT substr($f, 2) GLOB '*[^0-9]*'"


def kind_of(native: str) -> Kind:
    kind = kind_from(_KINDS, native.partition(" IN ")[0])
    return MIXED if kind is Kind.OTHER else kind


def typed(name: str, native: str) -> Column:
    return Column(name, kind_of(native), native)


def declared(native: str) -> str:
    return native.rpartition(" IN ")[2]


def converts_text(native: str) -> bool:
    """Whether SQLite stores text that looks like a number as that number. It then stores 1 and 1.0 alike, too."""
    return declared(native) != ANY and kind_of(declared(native)) not in (Kind.TEXT, Kind.BINARY)


def decimal_digits(native: str) -> tuple[int, int]:
    precision, scale = map(int, re.findall(r"\d+", native)[:2])
    return max(precision, scale), scale


def possible_types(declaration: str) -> list[str]:
    """A column has the first of these that all its values fit."""
    name = re.sub(r"\s*([(),])\s*", r"\1", declaration.upper().strip())
    name = name if re.fullmatch(r"[A-Z][\w ]*(\([\d,]+\))?", name) else "NUMERIC" if name else ANY
    name = _AFFINITIES.get(kind_of(name), name)
    others = [f"{held} IN {name}" for held in ("INTEGER", "REAL", "TEXT", "BLOB", ANY) if held != name or held == ANY]
    return [name, *([SQLALCHEMY, DJANGO] if kind_of(name) is Kind.TIMESTAMP else []), *others]


def fits(col: Column, view: Expr | None = None) -> Expr:
    """Whether a value is NULL or in the one form that its type has, in which equal values are equal in SQL.

    In a `view`, sums are integers in some rows and floats in others. Those count as floats unless two would be equal.
    """
    value, storage = col.ref, call("typeof", col.ref)
    test = sql("FALSE")  # a type that says nothing suits only a column with no values
    match col.kind:
        case Kind.INTEGER | Kind.TEXT | Kind.BINARY:
            test = storage.eq({Kind.BINARY: "blob"}.get(col.kind, col.kind.value))
        case Kind.FLOAT:
            template = "$storage = 'real' OR $v COLLATE BINARY = 'NaN' OR ($whole AND $v BETWEEN -9e15 AND 9e15)"
            is_alone = "$storage = 'integer' AND NOT $v IN (SELECT $v FROM $view WHERE $storage = 'real')"
            whole = sql(is_alone, storage=storage, v=value, view=view) if view else converts_text(col.native)
            test = sql(template, storage=storage, v=value, whole=whole)
        case Kind.DECIMAL:
            precision, scale = decimal_digits(col.native)
            template = "($v > -$top AND $v < $top AND round($v, $scale) = $v) OR $exact = $v"
            exact = call("onerow_cast", value, col.native, True)
            test = sql(template, v=value, top=10 ** min(precision - scale, 18), scale=scale, exact=exact)
        case Kind.BOOLEAN:
            test = sql("$v IN (0, 1)", v=value)
        case Kind.UUID:
            pattern = "-".join("[0-9a-f]" * digits for digits in (8, 4, 4, 4, 12))
            test = sql("$storage = 'text' AND $v GLOB $pattern", storage=storage, v=value, pattern=pattern)
        case Kind.DATE:
            test = sql("$day = $v AND $v >= '0001-'", day=call("date", value, "+0 days"), v=value)
        case Kind.TIME:
            test = _is_time(sql("'2000-01-01 ' || $v", v=value))
        case Kind.TIMESTAMP if col.native in (SQLALCHEMY, DJANGO):
            fraction = "$f GLOB $six" if col.native == SQLALCHEMY else "($f = '' OR ($f GLOB $six AND $f <> '.000000'))"
            parts = {"is_time": _is_time(call("substr", value, 1, 19)), "f": call("substr", value, 20)}
            test = sql(f"$is_time AND {fraction}", six="." + "[0-9]" * 6, **parts)
        case Kind.TIMESTAMP:
            test = _is_time(value)
        case Kind.INSTANT:
            moment = sql("substr($v, 1, length($v) - 6)", v=value)
            test = sql("substr($v, -6) = $utc AND $is_time", v=value, utc=UTC, is_time=_is_time(moment))
        case _ if " IN " in col.native:
            test = sql("TRUE")
    return sql("CASE WHEN $test THEN TRUE ELSE $v IS NULL END", v=value, test=test)


def _is_time(text: Expr) -> Expr:
    """The modifier makes SQLite work the date out again, and so change 30 February."""
    seconds, fraction = call("substr", text, 1, 19), call("substr", text, 20)
    template = f"$text >= '0001-' AND ($whole = $text OR ($again = $seconds AND {_HAS_FRACTION}))"
    whole, again = (call("datetime", value, "+0 days") for value in (text, seconds))
    return sql(template, text=text, whole=whole, again=again, seconds=seconds, f=fraction)
