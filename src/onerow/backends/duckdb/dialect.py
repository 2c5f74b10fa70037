"""DuckDB's types. Its SQL is the base dialect's."""

import re

from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import Kind

_KINDS = {
    r".*\]|(STRUCT|MAP|UNION|TUPLE)\(.*|VARIANT": Kind.NESTED,
    r'VARCHAR|ENUM\(.*|"NULL"': Kind.TEXT,
    r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)": Kind.INTEGER,
    r"DECIMAL\(.*": Kind.DECIMAL,
    r"FLOAT|DOUBLE": Kind.FLOAT,
    r"BOOLEAN": Kind.BOOLEAN,
    r"DATE": Kind.DATE,
    r"TIME(_NS)?": Kind.TIME,
    r"TIMESTAMP(_S|_MS|_NS)?": Kind.TIMESTAMP,
    r"TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ(_NS)?": Kind.INSTANT,
    r"UUID": Kind.UUID,
    r"BLOB": Kind.BINARY,
    r"JSON": Kind.JSON,
}


def kind_of(native: str) -> Kind:
    found = (kind for pattern, kind in _KINDS.items() if re.fullmatch(pattern, native, re.DOTALL))
    return next(found, Kind.OTHER)


class DuckDB(Dialect):
    name = "duckdb"


DUCKDB = DuckDB()
