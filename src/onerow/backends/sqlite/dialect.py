"""SQLite's SQL. It needs version 3.37 or later."""

from collections.abc import Sequence

from sqlglot import exp

from onerow.backends.sqlite import types
from onerow.backends.sqlite.rewrites import either, rewritten
from onerow.backends.sqlite.tracing import TYPE
from onerow.sqlgen.dialect import DUCKDB_TYPES, Dialect, type_from
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, call, cast, name, sql

_MOST_ARGUMENTS = 100  # SQLite allows 127


class SQLite(Dialect):
    name = "sqlite"
    has_lasting_hash = True  # it is onerow's own
    prefers_update = True  # a DELETE would fire triggers
    sorts_inserts = False
    row_id_columns = ("_rowid_",)  # the name that a user's column is least likely to hide
    nfc_function = "onerow_nfc"
    first_row_idiom = "subquery"
    primitives = "onerow.backends.sqlite.fingerprint:SQLitePrimitives"

    def render(self, tree: Expr, *, pretty: bool = False) -> str:
        return ";\n".join(self.statements(tree.copy(), pretty=pretty))

    def statements(self, tree: Expr, *, pretty: bool = False) -> list[str]:
        """The tree is used up."""
        return [Dialect.render(self, statement, pretty=pretty) for statement in rewritten(tree)]

    def native(self, duckdb_type: str) -> str:
        return type_from(types.FROM_DUCKDB, duckdb_type, "TEXT")

    def common(self, column: Column) -> str | None:
        if column.kind is Kind.DECIMAL:
            return "DECIMAL({},{})".format(*types.decimal_digits(column.native))
        return None if column.kind is types.MIXED else DUCKDB_TYPES.get(column.kind, "BIGINT")

    def pads(self, native: str) -> bool:
        return False

    def key_index(self, table: exp.Table, name: str, key: Sequence[Column], where: Expr | None = None) -> list[Expr]:
        return [index(table, name, [part.ref for part in key], where)] if key else []

    def text(self, value: Expr) -> Expr:
        return cast(value, "TEXT")

    def scalar_text(self, value: Expr, of: Column) -> Expr:
        return self.exact_text(value if of.kind is Kind.TEXT else self.text(value))

    def exact_text(self, value: Expr) -> Expr:
        return sql("$value COLLATE BINARY", value=value)

    def comparable(self, value: Expr, of: Column) -> Expr:
        if of.kind is types.MIXED and not types.converts_text(of.native):  # where 1.0 would equal 1
            template = "CASE $storage WHEN 'text' THEN 't' || $v WHEN 'real' THEN 'r' || quote($v) ELSE $v END"
            return self.exact_text(sql(template, storage=call("typeof", value), v=value))
        return self.exact_text(value) if of.kind in (Kind.TEXT, types.MIXED) else value

    def hashed(self, values: Sequence[Expr]) -> Expr:
        if len(values) > _MOST_ARGUMENTS:
            values = [self.hashed(values[at : at + _MOST_ARGUMENTS]) for at in range(0, len(values), _MOST_ARGUMENTS)]
        return call("onerow_hash", *values)

    def grouping_value(self, values: Sequence[Expr]) -> Expr:
        """The values themselves, since SQLite has no hash, and a call to Python for each row is slow."""
        if len(values) == 1:
            return self.exact_text(sql("coalesce($value, '')", value=values[0]))
        halves = (self.grouping_value(half) for half in (values[: len(values) // 2], values[len(values) // 2 :]))
        return sql("$left || ',' || $right", left=next(halves), right=next(halves))

    def lowered(self, text: Expr) -> Expr:
        return _of_type("TEXT", either(call("onerow_lower", text), call("lower", text)))  # which knows only ASCII

    def matches(self, text: Expr, pattern: str) -> Expr:
        return call("onerow_matches", text, pattern)

    def replaced(self, text: Expr, pattern: str, replacement: str) -> Expr:
        return _of_type("TEXT", call("onerow_replace", text, pattern, replacement))

    def parsed(self, text: Expr, native: str) -> Expr:
        return cast(text, self.native(native), or_null=True)

    def parsed_time(self, text: Expr, strptime_format: str) -> Expr:
        return _of_type("TIMESTAMP", call("onerow_parse_time", text, strptime_format))

    def with_shortcut(self, text: Expr, style: str, value: Expr) -> Expr:
        """Plain SQL reads the usual numbers and times, so that views can, too."""
        bare = call("trim", text)
        if style not in ("integer", "decimal", "ISO 8601"):
            return value
        plain = _iso_time(bare) if style == "ISO 8601" else _number(bare, "" if style == "integer" else ".")
        native = {"integer": "INTEGER", "decimal": "DECIMAL(38,18)"}.get(style, "TIMESTAMP")
        return _of_type(native, either(call("coalesce", plain, value), plain))

    def in_utc(self, instant: Expr) -> Expr:
        return _of_type("TIMESTAMP", call("replace", instant, types.UTC, ""))

    def as_instant(self, moment: Expr) -> Expr:
        return cast(moment, "TIMESTAMPTZ")


def index(table: exp.Table, called: str, parts: Sequence[Expr], where: Expr | None, *, unique: bool = False) -> Expr:
    """The schema goes with the index's name, and not with the table's."""
    parameters = exp.IndexParameters(columns=list(parts), where=where and exp.Where(this=where.copy()))
    qualified = exp.Table(this=name(called), db=name(table.db))
    definition = exp.Index(this=qualified, table=exp.Table(this=name(table.name)), params=parameters)
    return exp.Create(this=definition, kind="INDEX", unique=unique, exists=not unique)


def _of_type(native: str, value: Expr) -> Expr:
    value.meta[TYPE] = native
    return value


def _number(text: Expr, point: str) -> Expr:
    template = """CASE WHEN length($text) <= 15 AND $text GLOB '*[0-9]' AND $text GLOB $first
                        AND NOT substr($text, 2) GLOB $other AND NOT $text GLOB '*.*.*' THEN $text + 0 END"""
    return sql(template, text=text, first=f"[0-9{point}+-]*", other=f"*[^0-9{point}]*")


def _iso_time(text: Expr) -> Expr:
    """SQLite rounds fractions to milliseconds and knows only offsets such as +02:00, so both are taken apart."""
    rest = call("substr", text, 20)
    after = call("ltrim", rest, ".0123456789")
    fraction, zone = (
        sql("substr($rest, 1, length($rest) - length($after))", rest=rest, after=after),
        call("trim", after),
    )
    template = """substr($text, 1, 19) || CASE WHEN $zone = 'UTC' THEN '' WHEN length($zone) IN (3, 5)
                  THEN substr($zone, 1, 3) || ':' || substr($zone || '00', 4, 2) ELSE $zone END"""
    day, seconds = call("substr", text, 1, 10), sql(template, text=text, zone=zone)
    return sql(
        """CASE WHEN $real_day <> $day OR $real_day IS NULL THEN NULL WHEN substr($text, 17, 1) <> ':' THEN $minutes
                WHEN $fraction = '' OR (length($fraction) <= 7 AND $fraction GLOB '.*' AND NOT $fraction GLOB '.*.*')
                THEN $seconds || rtrim(rtrim($fraction, '0'), '.') END""",
        real_day=call("date", day, "+0 days"),
        day=day,
        text=text,
        minutes=call("datetime", text, "+0 days"),
        fraction=fraction,
        seconds=call("datetime", seconds, "+0 days"),
    )
