"""Amazon Redshift."""

import re
from collections.abc import Sequence
from types import MappingProxyType

from sqlglot import exp

from onerow.backends.postgres.dialect import Postgres
from onerow.backends.warehouse.dialect import NESTED_IN_DUCKDB, Warehouse, retyped_by_copy, sortable, with_property
from onerow.core.errors import InputError
from onerow.sqlgen.dialect import Layout
from onerow.sqlgen.schema import TYPE, Column, Kind
from onerow.sqlgen.trees import HELPER_PREFIX, Expr, call, cast, name, node, sql

_POSTGRES = Postgres()
_KIND = "onerow_kind"  # in a comparable value's `meta`
_CLOSED = "onerow_closed"  # likewise, on text that ends in the mark of `exact_text`
# Any value of each kind, to stand in for NULL in a join.
_FILLERS: dict[Kind | None, str | int] = {
    **dict.fromkeys([Kind.TEXT, Kind.JSON], ""),
    **dict.fromkeys([Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT], 0),
    **dict.fromkeys([Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT], "2000-01-01"),
    Kind.TIME: "00:00:00",
    Kind.BOOLEAN: False,
}


class Redshift(Warehouse):
    name = "redshift"
    longest_name = 127  # longer names are cut short without an error
    sorts_inserts = False  # each insert is sorted by the table's sort key
    primitives = "onerow.backends.redshift.fingerprint:RedshiftPrimitives"
    extends_views = False  # https://docs.aws.amazon.com/redshift/latest/dg/r_CREATE_VIEW.html
    folds_quoted_names = False  # as the session must, on most clusters, to read a table that has a policy

    widest_text = "VARCHAR(65535)"  # TEXT would mean VARCHAR(256)
    types = MappingProxyType(
        {
            "TINYINT|UTINYINT|SMALLINT": "SMALLINT",
            "USMALLINT|INTEGER": "INTEGER",
            "UINTEGER|BIGINT": "BIGINT",
            "UBIGINT": "DECIMAL(20,0)",
            "U?HUGEINT": "DECIMAL(38,0)",
            r"(DECIMAL\(.*\)|BOOLEAN|DATE)": r"\1",
            "FLOAT": "REAL",
            "DOUBLE( PRECISION)?": "DOUBLE PRECISION",
            "TIME(_NS)?": "TIME",
            "TIMESTAMP(_S|_MS|_NS)?": "TIMESTAMP",
            "TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ(_NS)?": "TIMESTAMPTZ",
            "BLOB": "VARBYTE(1024000)",
            NESTED_IN_DUCKDB: "SUPER",
        }
    )

    def rewritten(self, tree: Expr) -> Expr:
        match tree:
            case exp.Identifier() if self.folds_quoted_names and tree.quoted and re.search("[A-Z]", tree.name):
                raise InputError(
                    f"Redshift reads a table that has a policy only while all names fold, so {tree.name!r} cannot be "
                    "named. Put that name in lower case, or make enable_case_sensitive_identifier the user's default."
                )
            case exp.Anonymous() if tree.name.lower() == "replace":  # which wants the text, and compares nothing
                tree.set("expressions", [*map(_opened, tree.expressions)])
            case exp.Anonymous() if tree.name.lower() == "substr":
                # https://docs.aws.amazon.com/redshift/latest/dg/c_SQL_functions_leader_node_only.html
                tree.set("this", "SUBSTRING")
            case exp.Anonymous() if tree.name.lower() == "to_timestamp" and len(tree.expressions) == 2:
                # Or 31 February would be in March: https://docs.aws.amazon.com/redshift/latest/dg/r_TO_TIMESTAMP.html
                tree.append("expressions", exp.true())
            case exp.Alias() if tree.this.is_string:
                # Or its type stays unknown outside its subquery: https://github.com/tuva-health/tuva-core/issues/1165
                tree.set("this", cast(tree.this, self.widest_text))
            case exp.Is() if isinstance(tree.expression, exp.Boolean):
                # Only WHERE takes IS TRUE: https://docs.aws.amazon.com/redshift/latest/dg/r_Boolean_type.html
                holds = sql("coalesce($value = $truth, FALSE)", value=tree.this, truth=tree.expression)
                return sql("NOT $holds", holds=holds) if tree.args.get("negate") else holds
            case exp.Cast():
                return _without_boolean_text(tree)
            case exp.NullSafeEQ():
                return self.same(tree.this, tree.expression)
            case exp.NullSafeNEQ():
                return sql("NOT $same", same=self.same(tree.this, tree.expression))
            case exp.Delete():
                return _without_alias(tree)
            case exp.ArrayAgg():
                raise InputError("Redshift cannot gather values into a list. Drop --collect, or work on a copy.")
        return tree

    def stored_name(self, name: str) -> str:
        """Only ASCII letters fold: https://docs.aws.amazon.com/redshift/latest/dg/r_names.html"""
        return name if self.keep_case or name.startswith(HELPER_PREFIX) else name.encode().lower().decode()

    def retyped(self, table: exp.Table, old: Column, native: str) -> list[Expr]:
        """ALTER COLUMN only lengthens text, and not within a transaction."""
        return retyped_by_copy(table, old, native)

    def laid_out(self, create: Expr, layout: Layout) -> list[Expr]:
        by = [name(part.name) for part in sortable(layout)[:400]]
        return [with_property(create.copy(), exp.SortKeyProperty(this=by, compound=False)) if by else create]

    def text(self, value: Expr) -> Expr:
        """A cast gives NULL for an object or an array, and fails on bytes that are not UTF-8 and on shapes."""
        kind, native = value.meta.get(TYPE, (None, ""))
        if native in ("GEOMETRY", "GEOGRAPHY"):
            return call("ST_AsEWKT", value, 17)
        if kind in (Kind.JSON, Kind.BINARY):
            return call("JSON_SERIALIZE" if kind is Kind.JSON else "TO_HEX", value)
        return super().text(value)

    def scalar_text(self, value: Expr, of: Column) -> Expr:
        if of.kind is Kind.JSON:
            template = "CASE $kind WHEN 'string' THEN $text WHEN 'null' THEN NULL ELSE $json END"
            kind, json = call("JSON_TYPEOF", value), call("JSON_SERIALIZE", value)
            value = sql(template, kind=kind, text=cast(value, self.widest_text), json=json)
        return _case_sensitive(value)

    def exact_text(self, value: Expr) -> Expr:
        """Redshift ignores trailing spaces, so the text is closed with a mark that sorts before all else."""
        if value.meta.get(_CLOSED):
            return node(value)
        closed = exp.Paren(this=exp.DPipe(this=_case_sensitive(value), expression=call("CHR", 1)))
        closed.meta.update({_CLOSED: True, _KIND: Kind.TEXT})
        return closed

    def comparable(self, value: Expr, of: Column) -> Expr:
        if of.kind is Kind.TEXT:
            return self.exact_text(value if of.native.startswith("VARCHAR") else self.text(value))
        if of.kind is Kind.JSON:  # SUPER's equality is lax, and it has no order
            value = _case_sensitive(call("JSON_SERIALIZE", value))
        elif of.native in ("GEOMETRY", "GEOGRAPHY"):
            value = call("ST_AsEWKT", value, 17)
        else:
            value = of.typed(node(value))
        marked = node(value)
        marked.meta[_KIND] = of.kind
        return marked

    def same(self, left: Expr, right: Expr) -> Expr:
        return sql("coalesce($left = $right, $left IS NULL AND $right IS NULL)", left=left, right=right)

    def joins(self, left: Expr, right: Expr, *, nulls: bool) -> Expr:
        """Without a plain equality a join runs as a nested loop, and UPDATE and FULL JOIN are refused."""
        filler = _FILLERS.get(_kind_of(left) or _kind_of(right))
        if not nulls or filler is None:
            return super().joins(left, right, nulls=nulls)
        template = "coalesce($left, $filler) = coalesce($right, $filler) AND ($left IS NULL) = ($right IS NULL)"
        return sql(template, left=left, right=right, filler=filler)

    def hashed(self, values: Sequence[Expr]) -> Expr:
        """FNV_HASH takes one value and a seed."""
        plain = map(_hashable, values)
        hashes = [call("COALESCE", call("FNV_HASH", value, seed), seed) for seed, value in enumerate(plain, 1)]
        while len(hashes) > 1:  # in pairs, so that a wide row is not a deep expression
            pairs = zip(hashes[::2], hashes[1::2], strict=False)
            hashes = [call("FNV_HASH", *pair) for pair in pairs] + hashes[len(hashes) // 2 * 2 :]
        return hashes[0]

    def matches(self, text: Expr, pattern: str) -> Expr:
        return _POSTGRES.matches(text, pattern)

    def replaced(self, text: Expr, pattern: str, replacement: str) -> Expr:
        return call("REGEXP_REPLACE", _case_sensitive(text), pattern, replacement)

    def parsed(self, text: Expr, native: str) -> Expr:
        if native == "BOOLEAN" and TYPE not in text.meta:
            return _as_boolean(text)
        return call("JSON_PARSE", text) if native == "JSON" else cast(text, self.native(native))

    def parsed_time(self, text: Expr, strptime_format: str) -> Expr:
        if "%z" in strptime_format:
            raise InputError("Redshift reads a time's offset only in ISO 8601. Store that column as TIMESTAMPTZ.")
        return _POSTGRES.parsed_time(text, strptime_format)


def _without_boolean_text(change: exp.Cast) -> Expr:
    """Neither type can be cast to the other: https://docs.aws.amazon.com/redshift/latest/dg/r_Type_conversion.html"""
    value, target = change.this, _cast_kind(change)
    source = _cast_kind(value) or value.meta.get(TYPE, (None,))[0]
    if (source, target) == (Kind.BOOLEAN, Kind.TEXT):
        change.set("this", sql("CASE WHEN $value THEN 'true' WHEN NOT $value THEN 'false' END", value=value))
    return _as_boolean(value) if (source, target) == (Kind.TEXT, Kind.BOOLEAN) else change


def _cast_kind(value: Expr) -> Kind | None:
    native = (value.to.text("kind") or value.to.this.name) if isinstance(value, exp.Cast) else ""
    return (
        Kind.BOOLEAN if native == "BOOLEAN" else Kind.TEXT if native.startswith(("VARCHAR", "CHAR", "TEXT")) else None
    )


def _as_boolean(text: Expr) -> Expr:
    template = """CASE WHEN $word IN ('true', 't', 'yes', 'y', '1') THEN TRUE
                       WHEN $word IN ('false', 'f', 'no', 'n', '0') THEN FALSE END"""
    return Column("", Kind.BOOLEAN, "BOOLEAN").typed(sql(template, word=sql("lower(trim($text))", text=text)))


def _case_sensitive(text: Expr) -> Expr:
    is_already = isinstance(text, exp.Anonymous) and text.name == "COLLATE"
    return node(text) if is_already else call("COLLATE", text, "case_sensitive")


def _opened(value: Expr) -> Expr:
    opened: Expr = value.this.this if value.meta.get(_CLOSED) else value
    return opened


def _kind_of(value: Expr) -> Kind | None:
    """Of a comparable value, or of a CASE that gives one."""
    if isinstance(value, exp.Case) and _KIND not in value.meta:
        return _kind_of(value.args["ifs"][0].args["true"])
    return value.meta.get(_KIND)


def _hashable(value: Expr) -> Expr:
    if _kind_of(value) is Kind.FLOAT:  # its bits are hashed, and those of -0 are not those of 0
        return sql("$value + 0", value=value)
    return call("TO_HEX", value) if _kind_of(value) is Kind.BINARY else value


def _without_alias(delete: exp.Delete) -> Expr:
    """DELETE takes no alias for its table, and only plain tables after USING."""
    table, condition = delete.this, delete.args["where"].this
    alias = table.alias
    table.set("alias", None)
    for col in list(condition.walk(prune=lambda part: isinstance(part, exp.Subquery))):
        if isinstance(col, exp.Column) and col.table == alias:
            col.set("db", table.args.get("db") and name(table.db))
            col.set("table", name(table.name))
    if using := delete.args.get("using"):
        condition = exp.Exists(this=exp.select("1").from_(using[0]).where(condition))
    return exp.Delete(this=table, where=exp.Where(this=condition))
