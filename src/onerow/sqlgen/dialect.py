"""The SQL that differs between engines. The defaults are DuckDB's, and each dialect overrides its differences."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Literal

from sqlglot import ErrorLevel, exp

from onerow.core.errors import InputError
from onerow.sqlgen import json_numbers
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.statements import retype_column
from onerow.sqlgen.trees import Expr, array, call, cast, column, sql

# Unicode's White_Space, spelt out because each engine's \s means something else.
SPACES = " \t\n\v\f\r\x85\xa0\u1680" + "".join(map(chr, range(0x2000, 0x200B))) + "\u2028\u2029\u202f\u205f\u3000"

# DuckDB's type for each kind whose values it can all hold in one.
DUCKDB_TYPES = {
    Kind.TEXT: "VARCHAR",
    Kind.FLOAT: "DOUBLE",
    Kind.BOOLEAN: "BOOLEAN",
    Kind.DATE: "DATE",
    Kind.TIME: "TIME",
    Kind.TIMESTAMP: "TIMESTAMP",
    Kind.INSTANT: "TIMESTAMP WITH TIME ZONE",
    Kind.UUID: "UUID",
    Kind.BINARY: "BLOB",
    Kind.JSON: "JSON",
}


@dataclass(frozen=True)
class Layout:
    """How a new table will be searched."""

    key: tuple[Column, ...] = ()
    partition_by: tuple[Column, ...] = ()


class Dialect:
    name: str  # SQLGlot's name for it
    longest_name = 10_000  # bytes in the name of a table or a column
    transactional_ddl = True  # whether CREATE and ALTER roll back with the rest of a transaction
    retypes_columns = True  # whether `retyped` can give a column any type
    extends_views = True  # whether a view can gain columns by being replaced, which keeps its grants
    groups_by_sorting = False  # whether sorting is the quicker way to group values that seldom repeat
    has_lasting_hash = False  # whether `hashed` gives the same values after an upgrade of the engine
    has_at_time_zone = True  # whether AT TIME ZONE turns a timestamp into an instant
    prefers_update = False  # whether UPDATE is a better way to change a row than DELETE and INSERT
    sorts_inserts = True  # whether it skips blocks of rows by their ranges, so that order takes the place of partitions
    row_id_columns: tuple[str, ...] = ("rowid",)  # they tell identical rows apart during one transaction
    nfc_function: str | None = "nfc_normalize"  # it puts text into Unicode form NFC
    # How people write "the first row of each group" there, with no helper column and no list of columns.
    first_row_idiom: Literal["qualify", "distinct on", "struct", "subquery"] = "qualify"
    primitives: str  # its fingerprint `Primitives`, as MODULE:CLASS, so that only a run that needs them imports them

    @property
    def composes(self) -> bool:
        return self.nfc_function is not None

    def render(self, tree: Expr, *, pretty: bool = False) -> str:
        """The one place where a tree becomes text."""
        return tree.sql(self.name, unsupported_level=ErrorLevel.RAISE, pretty=pretty, comments=False)

    def native(self, duckdb_type: str) -> str:
        """This engine's type for the values of a DuckDB type."""
        return duckdb_type

    def common(self, column: Column) -> str | None:
        """DuckDB's type for the same values, if it has one. Types are compared and widened in those terms."""
        return column.native

    def without_limits(self, native: str) -> str:
        """The type without a length or a precision, to which a cast from text would silently cut a value."""
        return native

    def pads(self, native: str) -> bool:
        """Whether a type fills its text with spaces, so that spaces at the end are no part of a value."""
        return re.fullmatch(r"(?i)(bp)?char(acter)?(\(\d+\))?", native) is not None

    def is_own_array(self, text: str) -> bool:
        """Whether text or JSON is an array that this engine reads, although DuckDB does not."""
        return False

    def from_json(self, json: Expr, native: str) -> tuple[Expr, Expr]:
        """JSON as a stored type, and that value as JSON again."""
        return cast(json, native), cast(cast(json, native), self.native("JSON"))

    def stored_name(self, name: str) -> str:
        """What a new table or column is called, so that users can name it without quotes."""
        return name

    def retyped(self, table: exp.Table, old: Column, native: str) -> list[Expr]:
        """Statements that give a stored column a type that holds all its values."""
        return [retype_column(table, old.name, native, cast(old.ref, native))]

    def require_short_names(self, names: Iterable[str]) -> None:
        for name in names:
            if len(name.encode()) > self.longest_name:
                raise InputError(f"{name!r} is longer than this engine's {self.longest_name} bytes. Shorten that name.")

    def key_index(self, table: exp.Table, name: str, key: Sequence[Column], where: Expr | None = None) -> list[Expr]:
        """Statements that help to find a new table's rows by key. DuckDB's indexes slow bulk writes."""
        return []

    def laid_out(self, create: Expr, layout: Layout) -> list[Expr]:
        """A CREATE TABLE, as statements that partition and cluster the table where the engine can."""
        return [create]

    def insertion_order(self, layout: Layout) -> Sequence[Expr]:
        return [part.ref for part in layout.partition_by] if self.sorts_inserts else []

    def row_id(self, table: str | None = None) -> Sequence[Expr]:
        """Empty if the engine has none."""
        return [column(name, table) for name in self.row_id_columns]

    def row_id_among(self, ids: Sequence[Expr], rows: Expr) -> Expr | None:
        """A condition that finds the rows of `t` with the `ids` in `rows`, on an engine whose join would scan `t`."""
        return None

    def text(self, value: Expr) -> Expr:
        return sql("CAST($value AS TEXT)", value=value)

    def scalar_text(self, value: Expr, of: Column) -> Expr:
        """A text or JSON value as plain text, without JSON's quotes."""
        return json_numbers.scalar_text(value) if of.kind is Kind.JSON else self.comparable(value, of)

    def exact_text(self, value: Expr) -> Expr:
        """Text that compares and sorts by code point, whatever its column's collation."""
        return sql('$value COLLATE "C"', value=value)

    def comparable(self, value: Expr, of: Column) -> Expr:
        """The value in a form that can be grouped and sorted, and that is equal only to the same value."""
        if of.kind is Kind.JSON:
            return call("json_normalize", json_numbers.guarded(value))
        if of.kind is Kind.TEXT:
            return self.exact_text(value if of.native == "VARCHAR" else self.text(value))
        return value

    def item_of(self, listed: Column) -> Column:
        """The items of a list column, as a column."""
        native = listed.native.removesuffix("[]")
        is_text = native.lower().startswith(("varchar", "text", "character"))
        return replace(listed, native=native, kind=Kind.TEXT if is_text else listed.kind)

    def sortable(self, value: Expr, of: Column) -> Expr:
        """A comparable value that sorts as on the embedded engine, where NULL is highest within a list or a struct."""
        return self.comparable(value, of)

    def has_own_order(self, of: Column) -> bool:
        """Whether --order-by must sort the value itself, because `sortable` does not follow its type's order."""
        return False

    def same(self, left: Expr, right: Expr) -> Expr:
        """Equality under which NULL equals NULL."""
        return sql("$left IS NOT DISTINCT FROM $right", left=left, right=right)

    def joins(self, left: Expr, right: Expr, *, nulls: bool) -> Expr:
        """Equality of comparable values, in a form that the engine joins quickly.

        Pass `nulls=False` if either side is never NULL, so that an index or a zone map can serve.
        """
        return self.same(left, right) if nulls else sql("$left = $right", left=left, right=right)

    def hashed(self, values: Sequence[Expr]) -> Expr:
        """A quick 64-bit hash of comparable values. It finds candidates; it never proves rows equal."""
        return call("hash", *values)

    def grouping_value(self, values: Sequence[Expr]) -> Expr:
        """One value of any type, never NULL, that is equal wherever the comparable values all are."""
        return self.hashed(values)

    def trimmed(self, text: Expr) -> Expr:
        return exp.Trim(this=text.copy(), expression=exp.Literal.string(SPACES))

    def is_spaces(self, text: Expr) -> Expr:
        # Trimming is slow, and no space sorts between ! and ~.
        template = "CASE WHEN $text BETWEEN '!' AND '~' THEN FALSE ELSE $trimmed = '' END"
        return sql(template, text=text, trimmed=self.trimmed(text))

    def lowered(self, text: Expr) -> Expr:
        return call("lower", text)

    def composed(self, text: Expr) -> Expr:
        if self.nfc_function is None:
            raise InputError(f"{self.name.title()} has no Unicode normal forms. Use --normalize case,space there.")
        return call(self.nfc_function, text)

    def matches(self, text: Expr, pattern: str) -> Expr:
        """Whether the whole text matches a regular expression."""
        return call("regexp_full_match", text, pattern)

    def replaced(self, text: Expr, pattern: str, replacement: str) -> Expr:
        """The text with every match replaced; `\\1` is the first group."""
        return call("regexp_replace", text, pattern, replacement, "g")

    def parsed(self, text: Expr, native: str) -> Expr:
        """Well-formed text as a type. An impossible value gives NULL where the engine allows."""
        return cast(text, native, or_null=True)

    def parsed_time(self, text: Expr, strptime_format: str) -> Expr:
        """Text in the given format as a timestamp, in UTC if the format has an offset."""
        moment = call("try_strptime", text, strptime_format)
        return self.in_utc(moment) if "%z" in strptime_format.lower() else moment

    def with_shortcut(self, text: Expr, style: str, value: Expr) -> Expr:
        """`value`, which reads text of a `rules.value_formats.Style`, or the engine's own better way to do that."""
        return value

    def in_utc(self, instant: Expr) -> Expr:
        """An instant as a UTC timestamp, whatever the session's time zone."""
        return sql("$instant AT TIME ZONE 'UTC'", instant=instant)

    def as_instant(self, moment: Expr) -> Expr:
        """The reverse of `in_utc`."""
        if not self.has_at_time_zone:
            return cast(moment, self.native("TIMESTAMPTZ"))  # onerow's sessions are in UTC
        return sql("$moment AT TIME ZONE 'UTC'", moment=moment)

    def fingerprint_primitives(self) -> object:
        """This engine's rules.fingerprint.primitives.Primitives, which this layer cannot import to name."""
        return resolve_name(self.primitives)(self)


def type_from(types: Mapping[str, str], duckdb_type: str, default: str) -> str:
    """The entry for the first pattern that matches the type. An entry may refer to its pattern's groups."""
    for pattern, native in types.items():
        if match := re.fullmatch(pattern, duckdb_type, re.DOTALL):
            return match.expand(native)
    return default


def kind_from(kinds: Mapping[str, Kind], native: str) -> Kind:
    """The kind for the first pattern that matches the type."""
    return next((kind for pattern, kind in kinds.items() if re.fullmatch(pattern, native, re.DOTALL)), Kind.OTHER)


def exact_interval(value: Expr) -> Expr:
    """An interval that equals only one of the same months, days and time. To the engines, 1 month = 30 days."""
    parts = array([value, call("date_trunc", "month", value), call("date_trunc", "day", value)])
    return sql("CASE WHEN $value IS NOT NULL THEN $parts END", value=value, parts=parts)
