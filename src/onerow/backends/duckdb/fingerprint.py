"""The encoding's primitives on DuckDB."""

from collections.abc import Callable, Sequence

import duckdb
from sqlglot import exp

from onerow.backends.duckdb.dialect import kind_of
from onerow.rules.fingerprint import floats
from onerow.rules.fingerprint.primitives import (
    JsonEntry,
    JsonStep,
    Primitives,
    UnencodableError,
    chained,
    interval_text,
)
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr, Part, array, call, cast, column, name, sql, struct

DEEPEST_JSON = 64
_NODE = ("path", "value", "is_open")


class DuckDBPrimitives(Primitives):
    def md5(self, text: Expr) -> Expr:
        return call("md5", text)

    def hex(self, binary: Expr) -> Expr:
        return call("lower", call("hex", binary))

    def joined(self, texts: Sequence[Part]) -> Expr:
        return call("concat", *texts)

    def decimal(self, value: Expr, of: Column) -> Expr:
        width, scale = (int(size) for _, size in _children(of))
        text = self.dialect.text(value)
        if width == scale:  # printed as .5
            text = call("replace", text, ".", "0.")
        return floats.without_zeros(text) if scale else text

    def short_decimal(self, size: Expr) -> Expr:
        # DuckDB prints the shortest text that reads back, with no exponent from 0.0001 up. This is far less SQL.
        template = """CASE WHEN $size < 0.001 THEN $tiny
            WHEN strlen($text) <= CASE WHEN $size < 1 THEN 17 ELSE 16 END THEN $text END"""
        tiny = floats.scaled_decimal(size, 10**floats.DIGITS)
        return sql(template, size=size, tiny=tiny, text=self.dialect.text(size))

    def timestamp(self, value: Expr) -> Expr:
        return self.dialect.text(value)

    def instant(self, value: Expr, of: Column) -> Expr:
        # AT TIME ZONE goes through a calendar library, which is many times slower.
        make, epoch = ("make_timestamp_ns", "epoch_ns") if "_NS" in of.native else ("make_timestamp", "epoch_us")
        template = "coalesce(CAST($utc AS TEXT), CAST($value AS TEXT))"  # infinity has no epoch
        return sql(template, value=value, utc=call(make, call(epoch, value)))

    def other(self, value: Expr, of: Column) -> Expr:
        if of.native == "INTERVAL":
            return interval_text(value)
        if of.native in ("BIT", "BIGNUM"):
            return self.dialect.text(value)
        raise UnencodableError

    def item_of(self, nested: Column) -> Column | None:
        if nested.native.endswith("]"):
            return _column("", _children(nested)[0][1])
        if nested.native.startswith("MAP"):
            key, value = (native for _, native in _children(nested))
            return _column("", f'STRUCT("key" {key}, "value" {value})')
        return None

    def each(self, items: Expr, of: Column, encode: Callable[[Expr], Expr]) -> Expr:
        is_list, item = of.native.endswith("]"), "_onerow_item"
        texts = _mapped(items if is_list else call("map_entries", items), item, encode(column(item)))
        return call("array_to_string", texts if is_list else call("list_sort", texts), "")

    def fields_of(self, nested: Column, value: Expr) -> list[tuple[Column, Expr]]:
        if not nested.native.startswith("STRUCT"):
            raise UnencodableError
        return [(_column(field, native), call("struct_extract", value, field)) for field, native in _children(nested)]

    def each_node(self, document: Expr, step: JsonStep, encode: JsonEntry) -> Expr:
        # A recursive subquery would disturb the order of the rows, so each round of a fold opens one more level.
        path, value, is_open = (call("struct_extract", column("_onerow_node"), part) for part in _NODE)
        kind = sql("CASE json_type($value) WHEN 'VARCHAR' THEN 'string' ELSE lower(json_type($value)) END", value=value)
        key, child = (call("struct_extract", column("_onerow_pair"), place) for place in (1, 2))
        pairs = sql(
            "CASE WHEN $kind = 'object' THEN $members ELSE $items END",
            kind=kind,
            members=call("list_zip", call("json_keys", value), call("json_extract", value, "$.*")),
            items=call(
                "list_zip",
                cast(call("range", cast(call("json_array_length", value), "BIGINT")), "VARCHAR[]"),
                call("json_extract", value, "$[*]"),
            ),
        )
        children = _mapped(pairs, "_onerow_pair", _node(chained(path, step(kind, key)), child))
        closed = array([struct(dict(zip(_NODE, (path, value, False), strict=True)))])
        template = "CASE WHEN $is_open THEN $opened ELSE $closed END"
        opened = sql(template, is_open=is_open, opened=call("list_concat", closed, children), closed=closed)
        level = call("flatten", _mapped(column("_onerow_nodes"), "_onerow_node", opened))
        nodes = call(
            "list_reduce",
            _mapped(call("range", _most_levels(document)), "_onerow_round", array([_node("", cast("0", "JSON"))])),
            _function(level, "_onerow_nodes", "_onerow_unused"),
            array([_node("", document)]),
        )
        entry = sql(
            "CASE WHEN $is_open THEN error($refusal) ELSE $entry END",
            is_open=is_open,
            refusal=f"JSON nested over {DEEPEST_JSON} levels deep cannot be fingerprinted. Leave it out with --ignore.",
            entry=encode(path, kind, call("json_extract_string", value, "$")),
        )
        text = call("array_to_string", call("list_sort", _mapped(nodes, "_onerow_node", entry)), "")
        return sql("CASE WHEN $document IS NOT NULL THEN $text END", document=document, text=text)


def _node(path: Part, value: Expr) -> Expr:
    has_children = sql("json_type($value) IN ('OBJECT', 'ARRAY')", value=value)
    return struct(dict(zip(_NODE, (path, value, has_children), strict=True)))


def _most_levels(document: Expr) -> Expr:
    brackets = call("regexp_replace", cast(document, "VARCHAR"), r"[^\[{]+", "", "g")
    return call("least", call("length", brackets), DEEPEST_JSON)


def _function(body: Expr, *parameters: str) -> Expr:
    return exp.Lambda(this=body, expressions=[*map(name, parameters)], colon=True)


def _mapped(items: Expr, item: str, body: Expr) -> Expr:
    return call("list_transform", items, _function(body, item))


def _children(of: Column) -> list[tuple[str, str]]:
    return [(child, str(native)) for child, native in duckdb.sqltype(of.native).children]


def _column(field: str, native: str) -> Column:
    return Column(field, kind_of(native), native)
