"""The encoding's primitives on PostgreSQL. None depends on a setting of the session."""

import re
from collections.abc import Callable, Sequence

from onerow.backends.postgres.dialect import kind_of
from onerow.rules.fingerprint import floats
from onerow.rules.fingerprint.primitives import (
    JsonEntry,
    JsonStep,
    Primitives,
    UnencodableError,
    chained,
    interval_text,
)
from onerow.sqlgen.schema import Column, Kind
from onerow.sqlgen.trees import Expr, Part, array, call, cast, column, sql

# How these print depends on the locale, the time zone or extra_float_digits.
_UNSTABLE = r"money|time.* with time zone|(ts|tstz|date)(multi)?range|point|line|lseg|box|path|polygon|circle|record"


class PostgresPrimitives(Primitives):
    def md5(self, text: Expr) -> Expr:
        return call("md5", call("convert_to", text, "UTF8"))

    def hex(self, binary: Expr) -> Expr:
        return call("encode", binary, "hex")

    def joined(self, texts: Sequence[Part]) -> Expr:
        return call("array_to_string", array(texts), "")  # concat takes at most 100 arguments

    def decimal(self, value: Expr, of: Column) -> Expr:
        return self.dialect.text(call("trim_scale", value))

    def short_decimal(self, size: Expr) -> Expr:
        # The cast to numeric keeps 15 significant digits.
        decimal = call("round", call("pg_catalog.numeric", size), floats.DIGITS)
        template = "CASE WHEN CAST($decimal AS DOUBLE) = $size THEN CAST(trim_scale($decimal) AS TEXT) END"
        return sql(template, decimal=decimal, size=size)

    def date(self, value: Expr) -> Expr:
        return _moment(sql("CAST($value AS TIMESTAMP)", value=value), "")

    def timestamp(self, value: Expr) -> Expr:
        return _moment(value, chained(" ", self.time(sql("CAST($value AS TIME)", value=value))))

    def other(self, value: Expr, of: Column) -> Expr:
        if of.native.startswith("interval"):
            return interval_text(value)
        if re.fullmatch(_UNSTABLE, of.native):
            raise UnencodableError
        return self.dialect.comparable(value, of)

    def item_of(self, nested: Column) -> Column | None:
        native = nested.native.removesuffix("[]")
        return Column(nested.name, kind_of(native), native)

    def each(self, items: Expr, of: Column, encode: Callable[[Expr], Expr]) -> Expr:
        # The type does not tell how many dimensions an array has, and a failed cast is SQL's only way to refuse.
        template = """CASE WHEN array_ndims($items) > 1 THEN CAST(CAST($refusal || array_dims($items) AS INT) AS TEXT)
            WHEN $items IS NOT NULL THEN (
                SELECT coalesce(string_agg($text, '' ORDER BY _onerow_place), '')
                FROM (SELECT $unnested AS _onerow_item, generate_subscripts($items, 1) AS _onerow_place) AS i) END"""
        refusal = f"{of.name} cannot be fingerprinted. Leave it out with --ignore: it holds an array of dimensions "
        text = encode(column("_onerow_item"))
        return sql(template, items=items, unnested=call("unnest", items), text=text, refusal=refusal)

    def each_node(self, document: Expr, step: JsonStep, encode: JsonEntry) -> Expr:
        template = """CASE WHEN $document IS NOT NULL THEN (
            WITH RECURSIVE _onerow_nodes(_onerow_path, _onerow_node) AS (
                SELECT CAST('' AS TEXT) COLLATE "C", $root
                UNION ALL
                SELECT _onerow_path || $step, child FROM _onerow_nodes, LATERAL (
                    SELECT * FROM jsonb_each(CASE WHEN $kind = 'object' THEN _onerow_node END)
                    UNION ALL
                    SELECT CAST(place - 1 AS TEXT), item
                    FROM jsonb_array_elements(CASE WHEN $kind = 'array' THEN _onerow_node END)
                    WITH ORDINALITY AS i(item, place)) AS c(label, child))
            SELECT string_agg(entry, '' ORDER BY entry COLLATE "C")
            FROM (SELECT $entry AS entry FROM _onerow_nodes) AS e) END"""
        node = column("_onerow_node")
        kind, text = call("jsonb_typeof", node), self.dialect.scalar_text(node, Column("", Kind.JSON, "jsonb"))
        parts = {"step": step(kind, column("label")), "entry": encode(column("_onerow_path"), kind, text)}
        return sql(template, document=document, root=cast(document, "jsonb"), kind=kind, **parts)


def _moment(value: Expr, clock: Part) -> Expr:
    template = """CASE WHEN isfinite($value)
        THEN $day || CASE WHEN $value < CAST('0001-01-01' AS TIMESTAMP) THEN ' (BC)' ELSE '' END || $clock
        ELSE CAST($value AS TEXT) END"""
    return sql(template, value=value, day=call("to_char", value, "YYYY-MM-DD"), clock=clock)
