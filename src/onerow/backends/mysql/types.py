"""MySQL's column types, and casts to them. Its own CAST knows only a few, and checks no limits."""

import re
from dataclasses import dataclass

from sqlglot import exp

from onerow.rules.fingerprint.floats import without_zeros
from onerow.sqlgen.dialect import kind_from
from onerow.sqlgen.schema import Kind
from onerow.sqlgen.trees import Expr, Part, call, node, sql

BOOLEAN = "tinyint(1)"
INSTANT = "datetime(6) COMMENT 'UTC'"  # TIMESTAMP holds only 1970 to 2038
GEOMETRY = "geom|(multi)?(point|linestring|polygon)"
_KINDS = {
    r"(\w*char|\w*text|enum|set)\b.*": Kind.TEXT,
    r"tinyint\(1\)": Kind.BOOLEAN,
    r"(tiny|small|medium|big)?int\b.*|bit.*|year.*": Kind.INTEGER,
    "decimal.*": Kind.DECIMAL,
    "(float|double).*": Kind.FLOAT,
    "date": Kind.DATE,
    "timestamp.*|datetime.* COMMENT 'UTC'": Kind.INSTANT,
    "datetime.*": Kind.TIMESTAMP,
    "time.*": Kind.TIME,
    r"\w*(binary|blob).*": Kind.BINARY,
    "uuid": Kind.UUID,
    "json": Kind.JSON,
}
_OFFSET = "(Z|UTC|[+-][0-9]{2}(:?[0-9]{2})?) *$"


def kind_of(native: str | None) -> Kind:
    return kind_from(_KINDS, native or "")


def size_of(native: str) -> list[int]:
    """The numbers in a type's brackets."""
    sized = re.match(r"\w+\(([0-9,]+)\)", native)
    return [*map(int, sized[1].split(","))] if sized else []


def labels_of(enum: str) -> list[Expr]:
    """As the catalog prints them, which is as SQL."""
    return [exp.var(label) for label in re.findall("'(?:[^']|'')*'", enum)]


def collation_of(native: str) -> str | None:
    found = re.search(r" COLLATE (\w+)$", native)
    return found[1] if found else None


def converted(text: Expr, collation: str) -> Expr:
    """Text in a collation, and in its character set."""
    return _collated(_cast(text, f"CHAR CHARACTER SET {collation.partition('_')[0]}"), collation)


@dataclass(frozen=True)
class Flavor:
    """Which of the two servers the SQL is for. With neither, it holds both forms in comments that only one runs."""

    server: str | None = None

    def either(self, *, mariadb: str, mysql: str) -> str:
        both = f"/*M! {mariadb} */ /*!80017 {mysql} */"
        return {"mariadb": mariadb, "mysql": mysql, None: both}[self.server]

    @property
    def collation(self) -> str:
        """It compares code points. utf8mb4_bin would ignore trailing spaces."""
        return self.either(mariadb="utf8mb4_nopad_bin", mysql="utf8mb4_0900_bin")

    @property
    def text(self) -> str:
        return f"longtext COLLATE {self.collation}"

    def exact(self, text: Expr) -> Expr:
        if isinstance(text, exp.Collate) and text.expression.name == self.collation:
            return text
        return _collated(_cast(text, "CHAR CHARACTER SET utf8mb4"), self.collation)

    def cast(self, value: Expr, old: str | None, native: str) -> Expr:
        """The value that a column of the type would hold. `old` is the value's type, if that is known."""
        kind, size, is_text = kind_of(native), size_of(native), kind_of(old) is Kind.TEXT
        if kind is Kind.TEXT:
            return self.exact(self._fitted(self.exact(_printed(value, old or "")), native))
        if old == native:
            return exp.paren(value, copy=False)
        match kind:
            case Kind.BOOLEAN if is_text:
                template = """CASE WHEN $word IN ('true', 't', 'yes', 'y', '1') THEN 1
                                   WHEN $word IN ('false', 'f', 'no', 'n', '0') THEN 0 END"""
                return sql(template, word=call("LOWER", call("TRIM", value)))
            case Kind.INTEGER if native.startswith("year"):  # it would store 26 as 2026
                template = "CASE WHEN $year = 0 OR $year BETWEEN 1901 AND 2155 THEN $year END"
                return sql(template, year=_cast(value, "SIGNED"))
            case Kind.INTEGER | Kind.BOOLEAN:
                return _cast(value, "UNSIGNED" if re.match("bit|bigint unsigned", native) else "SIGNED")
            case Kind.DECIMAL:
                return _cast(value, "DECIMAL({},{})".format(*size))
            case Kind.FLOAT:
                rounded = call("ROUND", _cast(value, "DOUBLE"), size[1]) if size else value
                return _cast(rounded, "FLOAT" if native.startswith("float") else "DOUBLE")
            case Kind.TIMESTAMP | Kind.INSTANT:
                moment = _in_utc(value) if is_text else value
                return _cast(moment, f"DATETIME({sum(size)})")
            case Kind.TIME:
                return _cast(value, f"TIME({sum(size)})")
            case Kind.BINARY:
                return _cast(value, native.upper() if native.startswith("binary") else "BINARY")
        return _cast(value, native.upper()) if re.fullmatch("date|json|uuid|inet[46]", native) else value

    def _fitted(self, text: Expr, native: str) -> Expr:
        """What a text column would keep."""
        if native.startswith("enum"):  # which would also take another case, or a number
            return call("ELT", call("FIELD", text, *labels_of(native)), *labels_of(native))
        if not (collation := collation_of(native) or "utf8mb4").startswith("utf8mb4"):
            text = converted(text, collation)
        if size := size_of(native):
            text = call("LEFT", text, *size)
        return call("RTRIM", text) if native.startswith("char") else text


def _printed(value: Expr, native: str) -> Expr:
    """A value in the form that other engines print."""
    kind = kind_of(native)
    if re.match(GEOMETRY, native):
        return call("HEX", value)
    if kind is Kind.BOOLEAN:
        return sql("CASE $value WHEN 1 THEN 'true' WHEN 0 THEN 'false' ELSE $value END", value=value)
    if kind in (Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT) and any(size_of(native)):
        return without_zeros(value)
    return sql("$value + 0", value=value) if re.match("bit|year|.* zerofill", native) else value


def _in_utc(text: Expr) -> Expr:
    """ISO 8601 as a time in UTC. MariaDB's CAST would drop the offset."""
    offset = call("REGEXP_SUBSTR", text, ":[0-9.]+ ?" + _OFFSET)
    digits = call("REPLACE", call("REGEXP_SUBSTR", offset, "[+-][0-9:]+"), ":", "")
    signed = _cast(sql("CASE WHEN $digits = '' THEN '0' ELSE rpad($digits, 5, '0') END", digits=digits), "SIGNED")
    minutes = exp.paren(sql("$signed // 100 * 60 + $signed % 100", signed=signed))
    local = _cast(call("REGEXP_REPLACE", text, " ?" + _OFFSET, ""), "DATETIME(6)")
    return sql(
        "CASE WHEN $offset = '' THEN $plain ELSE $utc END",
        offset=offset,
        plain=_cast(text, "DATETIME(6)"),
        utc=call("SUBDATE", local, exp.Interval(this=minutes, unit=exp.var("MINUTE"))),
    )


def _cast(value: Part, target: str) -> Expr:
    return exp.Cast(this=node(value), to=exp.DataType(this=exp.DType.USERDEFINED, kind=target))


def _collated(text: Expr, collation: str) -> Expr:
    return exp.Collate(this=text, expression=exp.var(collation))
