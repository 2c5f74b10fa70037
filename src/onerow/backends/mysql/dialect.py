"""MySQL and MariaDB."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from sqlglot import exp

from onerow.backends.mysql import plans, rewrites
from onerow.backends.mysql.lineage import Lineage, Outputs
from onerow.backends.mysql.types import BOOLEAN, INSTANT, Flavor, size_of
from onerow.core.errors import InputError
from onerow.sqlgen.dialect import DUCKDB_TYPES, SPACES, Dialect, Layout, type_from
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, call, cast, node, sql

_FROM_DUCKDB = {
    "TINYINT|UTINYINT|SMALLINT": "smallint",
    "USMALLINT|INTEGER": "int",
    "UINTEGER|BIGINT": "bigint",
    "UBIGINT": "bigint unsigned",
    "U?HUGEINT": "decimal(39,0)",
    r"DECIMAL(\(.*\))": r"decimal\1",
    "FLOAT": "float",
    "DOUBLE( PRECISION)?": "double",
    "BOOLEAN": BOOLEAN,
    "DATE": "date",
    "TIME(_NS)?": "time(6)",
    "TIMESTAMP(_S|_MS|_NS)?": "datetime(6)",
    "TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ(_NS)?": INSTANT,
    "BLOB": "longblob",
}
_TO_DUCKDB = {
    r"(tiny|small|big)int unsigned.*": r"U\1INT",
    "(medium)?int unsigned.*": "UINTEGER",
    r"(tiny|small|big)int": r"\1INT",
    "(medium)?int|year.*": "INTEGER",
    "bit.*": "UBIGINT",
    r"decimal(\(([12]?\d|3[0-8]),\d+\)).*": r"DECIMAL\1",
    "float.*": "FLOAT",
}
_TIME_FIELDS = {"%M": "%i", "%B": "%M", "%I": "%h"}
_INDEXED_PARTS, _INDEXED_CHARACTERS = 8, 64  # within InnoDB's 3,072 bytes
_MOST_PIECES = 8


class MySQL(Dialect):
    name = "mysql"
    longest_name = 64
    transactional_ddl = False
    has_lasting_hash = True
    has_at_time_zone = False
    prefers_update = True  # a DELETE would fire triggers and cascade through foreign keys
    sorts_inserts = False
    row_id_columns = ()
    nfc_function = None
    first_row_idiom = "subquery"
    primitives = "onerow.backends.mysql.fingerprint:MySQLPrimitives"

    def __init__(self, server: str | None = None) -> None:
        self.flavor = Flavor(server)
        self.longest_sorted = plans.PIECE  # the session's max_sort_length, less what a sort key adds to a value
        self.columns_of: Callable[[Expr], Outputs] = lambda relation: []  # a connection sets it

    def lineage(self) -> Lineage:
        return Lineage(self.flavor, self.columns_of)

    def render(self, tree: Expr, *, pretty: bool = False, for_session: bool = False) -> str:
        """SQL `for_session` relies on the engine to raise max_sort_length. Any other is right without that."""
        root, lineage = exp.Paren(this=tree.copy()), self.lineage()
        lineage.label(root)
        _rewrite(root, lambda part: rewrites.reshaped(part, lineage))
        sort = partial(plans.split_sort, pieces=min(self.longest_sorted // plans.PIECE, _MOST_PIECES))
        if for_session and tree.args.get("kind") != "VIEW":
            for group in list(root.find_all(exp.Group)):
                plans.group_by_sorting(group, lineage)
            sort = partial(plans.guard_sort, sort_length=self.longest_sorted)
        for part in reversed(list(root.find_all(exp.Order, exp.Group, exp.Window, exp.Select, exp.DML))):
            if isinstance(part, exp.Select | exp.DML):
                plans.index_joins(part, lineage, for_session=for_session)
            else:
                terms = "partition_by" if isinstance(part, exp.Window) else "expressions"
                part.set(terms, sort(part.args.get(terms) or [], lineage))
        _rewrite(root, lambda part: self._respelt(part, lineage))
        return super().render(root.this.pop(), pretty=pretty)

    def _respelt(self, part: Expr, lineage: Lineage) -> Expr:
        native = lineage.native(part) if isinstance(part, exp.Cast | exp.Collate | exp.Is) else None
        respelt = rewrites.respelt(part, lineage, self.flavor)
        if native:
            respelt.meta["native"] = native
        return respelt

    def native(self, duckdb_type: str) -> str:
        if re.match(r"[a-z]", duckdb_type):  # its own already
            return duckdb_type
        return type_from(_FROM_DUCKDB, duckdb_type, self.flavor.text)

    def common(self, column: Column) -> str | None:
        return type_from(_TO_DUCKDB, column.native, "").upper() or DUCKDB_TYPES.get(column.kind)

    def without_limits(self, native: str) -> str:
        if re.match(r"\w*(char|text)|enum", native):
            return self.flavor.text
        return re.sub(
            r"^(datetime|timestamp|time)\b(\(\d\))?", r"\1(6)", re.sub("^decimal.*", "decimal(65,30)", native)
        )

    def pads(self, native: str) -> bool:
        return native.startswith("char")

    def laid_out(self, create: Expr, layout: Layout) -> list[Expr]:
        """With its index, which a run that is killed after its commit would never add."""
        parts = []
        for part in dict.fromkeys(layout.key or layout.partition_by):
            is_long = re.match(r"\w*(text|blob)", part.native) or sum(size_of(part.native)) > _INDEXED_CHARACTERS
            if part.kind not in (Kind.JSON, Kind.OTHER):
                prefix = f"({_INDEXED_CHARACTERS})" if is_long and part.kind in (Kind.TEXT, Kind.BINARY) else ""
                parts.append(self.render(part.ref) + prefix)
        if parts:
            create.this.append("expressions", exp.var(f"INDEX ({', '.join(parts[:_INDEXED_PARTS])})"))
        return [create]

    def scalar_text(self, value: Expr, of: Column) -> Expr:
        if of.kind is Kind.JSON:
            template = "CASE WHEN $kind <> 'NULL' THEN $text END"
            value = sql(template, kind=call("JSON_TYPE", value), text=call("JSON_UNQUOTE", value))
        return self.exact_text(value)

    def exact_text(self, value: Expr) -> Expr:
        return exp.Collate(this=node(value), expression=exp.var("C"))

    def comparable(self, value: Expr, of: Column) -> Expr:
        if of.kind in (Kind.TEXT, Kind.JSON, Kind.UUID):  # JSON prints in one form; a UUID sorts unlike its text
            return self.exact_text(value)
        if of.kind is Kind.FLOAT:  # a FLOAT prints with six digits
            return cast(value, "double")
        if of.native.startswith("bit"):
            return cast(value, "bigint unsigned")
        return cast(value, "longblob") if of.kind is Kind.OTHER else value

    def has_own_order(self, of: Column) -> bool:
        return of.native.startswith(("enum", "inet"))

    def hashed(self, values: Sequence[Expr]) -> Expr:
        digest = call("MD5", unambiguous(values))
        return cast(call("CONV", call("LEFT", digest, 15), 16, 10), "bigint unsigned")

    def grouping_value(self, values: Sequence[Expr]) -> Expr:
        return cast(call("CRC32", unambiguous(values)), "bigint unsigned")  # four times as quick as MD5

    def trimmed(self, text: Expr) -> Expr:
        return self.replaced(text, rf"^[{SPACES}]+|[{SPACES}]+\z", "")

    def lowered(self, text: Expr) -> Expr:
        # The binary collations know only the letters of Unicode 3.
        recent = exp.Collate(this=exp.paren(self.exact_text(text)), expression=exp.var("utf8mb4_unicode_520_ci"))
        return self.exact_text(call("LOWER", recent))

    def composed(self, text: Expr) -> Expr:
        raise InputError("MySQL has no Unicode normal forms. Use --normalize case,space there.")

    def matches(self, text: Expr, pattern: str) -> Expr:
        return sql("$place > 0", place=call("REGEXP_INSTR", self.exact_text(text), rf"^({pattern})\z"))

    def replaced(self, text: Expr, pattern: str, replacement: str) -> Expr:
        mariadb, mysql = (self.render(node(form)) for form in (replacement, replacement.replace("\\", "$")))
        spelt = mariadb if mariadb == mysql else self.flavor.either(mariadb=mariadb, mysql=mysql)
        return call("REGEXP_REPLACE", self.exact_text(text), pattern, exp.var(spelt))

    def parsed(self, text: Expr, native: str) -> Expr:
        return cast(text, self.native(native))

    def parsed_time(self, text: Expr, strptime_format: str) -> Expr:
        form = re.sub("%.", lambda field: _TIME_FIELDS.get(field[0], field[0]), strptime_format)
        if "%d" not in form:  # the server would make it day 0
            text, form = sql("'1 ' || $text", text=text), f"%d {form}"
        if "%z" not in form:
            return cast(call("STR_TO_DATE", text, form), "datetime(6)")
        offset = " ?[+-][0-9]{2}(:?[0-9]{2})?$"
        local = call("STR_TO_DATE", self.replaced(text, offset, ""), form.replace("%z", "").rstrip())
        return cast(sql("$local || $offset", local=local, offset=call("REGEXP_SUBSTR", text, offset)), "datetime(6)")

    def in_utc(self, instant: Expr) -> Expr:
        return cast(instant, "datetime(6)")  # onerow's sessions are in UTC


def unambiguous(values: Sequence[Expr]) -> Expr:
    """Bytes that differ for any two different lists of comparable values."""
    return call("CONCAT_WS", ",", *(call("QUOTE", cast(value, "longblob")) for value in values))


def _rewrite(root: Expr, rewritten: Callable[[Expr], Expr]) -> None:
    # Children first, so that a rewrite finds its parts already rewritten.
    for part in reversed(list(root.this.walk())):
        parent, key, index = part.parent, part.arg_key, part.index
        if (new := rewritten(part)) is not part and parent and key:
            parent.set(key, new, index)
