"""PostgreSQL."""

import re
from collections.abc import Sequence
from hashlib import sha256

from sqlglot import exp

from onerow.sqlgen.dialect import DUCKDB_TYPES, Dialect, Layout, exact_interval, kind_from, type_from
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, array, call, cast, column, native_type, node, sql, table

# DuckDB's type -> the PostgreSQL type that holds all its values. Any other nested type is jsonb; the rest, text.
_FROM_DUCKDB = {
    "TINYINT|UTINYINT|SMALLINT": "smallint",
    "USMALLINT|INTEGER": "integer",
    "UINTEGER|BIGINT": "bigint",
    "UBIGINT": "numeric(20,0)",
    "U?HUGEINT": "numeric(39,0)",
    r"DECIMAL(\(.*\))": r"numeric\1",
    "FLOAT": "real",
    "DOUBLE": "double precision",
    "BOOLEAN": "boolean",
    "DATE": "date",
    "TIME(_NS)?": "time without time zone",
    "TIMESTAMP(_S|_MS|_NS)?": "timestamp without time zone",
    "TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ(_NS)?": "timestamp with time zone",
    "INTERVAL": "interval",
    "UUID": "uuid",
    "BLOB": "bytea",
    r"JSON|.*\]|(STRUCT|MAP|UNION|TUPLE)\(.*|VARIANT": "jsonb",
}
_TO_DUCKDB = {"smallint": "SMALLINT", "integer": "INTEGER", "bigint": "BIGINT", "real": "FLOAT", "interval": "INTERVAL"}
_PARTITIONS = 16
_UNORDERED = "point|line|lseg|box|path|polygon|circle|xml|jsonpath|xid|cid|aclitem|refcursor|(pg|txid)_snapshot"
_LIST_ITEMS = "(U?(TINYINT|SMALLINT|INTEGER|BIGINT)|DECIMAL[(0-9,)]+|FLOAT|DOUBLE|BOOLEAN|DATE|UUID|VARCHAR)"

_KINDS = {
    r".*\[\]": Kind.NESTED,
    r"text|character.*|bpchar|name|(.*\.)?citext": Kind.TEXT,
    "smallint|integer|bigint": Kind.INTEGER,
    "numeric.*": Kind.DECIMAL,
    "real|double precision": Kind.FLOAT,
    "boolean": Kind.BOOLEAN,
    "date": Kind.DATE,
    r"time(\(\d\))? without time zone": Kind.TIME,
    r"timestamp(\(\d\))? without time zone": Kind.TIMESTAMP,
    r"timestamp(\(\d\))? with time zone": Kind.INSTANT,
    "uuid": Kind.UUID,
    "bytea": Kind.BINARY,
    "jsonb?": Kind.JSON,
}
# https://www.postgresql.org/docs/15/functions-formatting.html
_TIME_FIELDS = {
    "%Y": "YYYY", "%y": "YY", "%m": "MM", "%d": "DD", "%H": "HH24", "%I": "HH12", "%M": "MI", "%S": "SS",
    "%f": "US", "%p": "AM", "%b": "Mon", "%B": "Month", "%z": "TZH:TZM", "T": '"T"',
}  # fmt: skip


def kind_of(native: str) -> Kind:
    return kind_from(_KINDS, native)


class Postgres(Dialect):
    name = "postgres"
    longest_name = 63  # longer names are cut short without an error
    groups_by_sorting = True  # its hash table would spill
    prefers_update = True  # a DELETE would fire triggers and cascade through foreign keys
    sorts_inserts = False
    has_lasting_hash = True  # hash partitions depend on it
    # ctid is unique only within one partition: https://www.postgresql.org/docs/15/ddl-system-columns.html
    row_id_columns = ("tableoid", "ctid")
    nfc_function = "normalize"
    first_row_idiom = "distinct on"
    primitives = "onerow.backends.postgres.fingerprint:PostgresPrimitives"

    def __init__(self, *, collations_are_exact: bool = False) -> None:
        self.collations_are_exact = collations_are_exact  # the database has no nondeterministic collation

    def native(self, duckdb_type: str) -> str:
        if item := re.fullmatch(rf"{_LIST_ITEMS}\[\d*\]", duckdb_type):
            return self.native(item[1]) + "[]"
        return type_from(_FROM_DUCKDB, duckdb_type, "text")

    def common(self, column: Column) -> str | None:
        if column.kind is Kind.NESTED:
            item = self.common(Column(column.name, kind_of(column.native[:-2]), column.native[:-2]))
            return f"{item}[]" if item and re.fullmatch(_LIST_ITEMS, item) else None
        if sized := re.fullmatch(r"numeric\((\d+),(\d+)\)", column.native):
            return f"DECIMAL({sized[1]},{sized[2]})" if int(sized[2]) <= int(sized[1]) <= 38 else None
        return _TO_DUCKDB.get(column.native) or DUCKDB_TYPES.get(column.kind)

    def without_limits(self, native: str) -> str:
        plain = re.sub(r"\([0-9,-]+\)| (year|month|day|hour|minute|second|to)\b", "", native)
        return native if '"' in native else re.sub(r"^bit(?! varying)\b", "bit varying", plain)

    def is_own_array(self, text: str) -> bool:
        return re.match(r"\{|\[-?\d+:|\[\s*\[", text) is not None  # {1,2}, [0:1]={1,2} or [[1],[2]]

    def from_json(self, json: Expr, native: str) -> tuple[Expr, Expr]:
        if not native.endswith("[]"):
            return super().from_json(json, native)
        # No cast makes an array of JSON, but a record's field may be one.
        field = exp.ColumnDef(this=exp.to_identifier("v"), kind=native_type(native))
        record = call("jsonb_to_record", call("jsonb_build_object", "v", json))
        rows = exp.Table(this=record, alias=exp.TableAlias(this=exp.to_identifier("j"), columns=[field]))
        value = exp.select("j.v").from_(rows).subquery()
        return value, call("to_jsonb", value)

    def key_index(self, table: exp.Table, name: str, key: Sequence[Column], where: Expr | None = None) -> list[Expr]:
        indexed = [part.ref for part in key if part.kind not in (Kind.JSON, Kind.NESTED, Kind.OTHER)][:32]
        parameters = exp.IndexParameters(columns=indexed, where=where and exp.Where(this=where.copy()))
        index = exp.Index(this=exp.to_identifier(name, quoted=True), table=table.copy(), params=parameters)
        return [exp.Create(this=index, kind="INDEX", exists=True)] if indexed else []

    def laid_out(self, create: Expr, layout: Layout) -> list[Expr]:
        """By hash, which prunes on equality and, unlike lists or ranges, needs no new partitions later."""
        if not layout.partition_by:
            return [create]
        parent = create.find(exp.Table)
        assert parent is not None
        by = exp.PartitionedByProperty(this=call("HASH", *(part.ref for part in layout.partition_by)))
        statements = [create.copy()]
        statements[0].set("properties", exp.Properties(expressions=[by]))
        stem = f"{HELPER_PREFIX}{sha256(parent.name.encode()).hexdigest()[:12]}__part"
        for remainder in range(_PARTITIONS):
            bound = exp.PartitionBoundSpec(this=node(_PARTITIONS), expression=node(remainder))
            properties = exp.Properties(expressions=[exp.PartitionedOfProperty(this=parent.copy(), expression=bound)])
            statements.append(
                exp.Create(this=table(parent.db, f"{stem}{remainder}"), kind="TABLE", properties=properties)
            )
        return statements

    def row_id_among(self, ids: Sequence[Expr], rows: Expr) -> Expr:
        places = call("ARRAY", sql("SELECT $place FROM $rows AS h", place=ids[-1], rows=rows))
        return sql("$place = $any", place=column("ctid", "t"), any=call("ANY", places))

    def scalar_text(self, value: Expr, of: Column) -> Expr:
        if of.kind is Kind.JSON:
            return self.exact_text(
                exp.JSONBExtractScalar(this=exp.Paren(this=value.copy()), expression=exp.Literal.string("{}"))
            )
        return self.comparable(value, of)

    def comparable(self, value: Expr, of: Column) -> Expr:
        item = of.native.removesuffix("[]")
        brackets = of.native[len(item) :]
        if item == "json":  # which has no equality
            return cast(value, "jsonb" + brackets)
        if of.native.startswith("interval") and not brackets:
            return exact_interval(value)
        # Equality may be missing (XML), or ignore case (citext), or compare only areas (box).
        if kind_of(item) in (Kind.TEXT, Kind.OTHER):
            return self.exact_text(value if item == "text" else cast(value, "TEXT" + brackets))
        return value

    def has_own_order(self, of: Column) -> bool:
        item = of.native.removesuffix("[]")
        return kind_of(item) is Kind.OTHER and not re.fullmatch(_UNORDERED, item)

    def joins(self, left: Expr, right: Expr, *, nulls: bool) -> Expr:
        if nulls:  # IS NOT DISTINCT FROM cannot be hashed or merged, and arrays hold NULL equal to NULL
            template = "$lefts = $rights AND ($left IS NULL) = ($right IS NULL)"  # a NULL array packs as an empty one
            # An array of a domain does not compare with an array of its base type, to which COALESCE turns it.
            lefts, rights = (array([call("coalesce", value, None)]) for value in (left, right))
            return sql(template, lefts=lefts, rights=rights, left=left, right=right)
        if isinstance(left, exp.Collate) and isinstance(right, exp.Collate) and self.collations_are_exact:
            return super().joins(left.this, right.this, nulls=False)  # an index serves only its own collation
        return super().joins(left, right, nulls=False)

    def hashed(self, values: Sequence[Expr]) -> Expr:
        return call("hash_record_extended", call("ROW", *values), 0)

    def lowered(self, text: Expr) -> Expr:
        # Under "C", or a database created with it, lower() knows only ASCII.
        return call("lower", sql('$text COLLATE "und-x-icu"', text=text))

    def matches(self, text: Expr, pattern: str) -> Expr:
        return exp.Paren(
            this=exp.RegexpLike(this=exp.Paren(this=text.copy()), expression=exp.Literal.string(f"^({pattern})$"))
        )

    def parsed(self, text: Expr, native: str) -> Expr:
        return cast(text, self.native(native.removesuffix(" PRECISION")))

    def parsed_time(self, text: Expr, strptime_format: str) -> Expr:
        pieces = re.findall("%.|.", strptime_format)
        return self.in_utc(call("to_timestamp", text, "".join(_TIME_FIELDS.get(piece, piece) for piece in pieces)))
