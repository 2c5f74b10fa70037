"""--rename and --null-values, which apply to any source before anything else reads it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from onerow.core.errors import InputError, shown
from onerow.core.options import Names, words
from onerow.sqlgen.schema import Column, Kind, require_usable_names
from onerow.sqlgen.trees import Expr, call, sql

if TYPE_CHECKING:
    from onerow.io.sources import Source

EARLIER_RENAMES = "earlier_renames"  # the option that holds those which a target remembers
_PAIR = r"([^=]+)=([^=]+$|(?:\([^()=]*\)|[^,=(])+,)"  # a header may hold commas: 'CPM (per 1,000)=cpm,a=b'


def parse_renames(given: Names | Mapping[str, str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        return dict(given)
    renames: dict[str, str] = {}
    for text in [given] if isinstance(given, str) else given:
        if re.sub(_PAIR, "", text) or not text:
            raise InputError(f"--rename cannot be {shown(text)}. Write OLD=NEW, as in 'Amount spent=spend'.")
        renames |= {old.strip(): new.removesuffix(",").strip() for old, new in re.findall(_PAIR, text)}
    return renames


def cleaned(source: "Source", options: Mapping[str, Any]) -> "Source":
    if options.get("rename") or options.get(EARLIER_RENAMES):
        source = _renamed(source, parse_renames(options.get("rename", {})), options.get(EARLIER_RENAMES, {}))
    if nulls := words(options.get("null_values")):
        source = _with_nulls(source, nulls)
    return source


def _renamed(source: "Source", given: Mapping[str, str], remembered: Mapping[str, str]) -> "Source":
    from onerow.io.files.parquet.reader import require_portable

    schema = source.schema
    for old, new in given.items():
        if not schema.get(new):  # or the header has been corrected since
            schema.find(old, "--rename")
    names = {col.name: new for old, new in {**remembered, **given}.items() if (col := schema.get(old))}
    require_portable(source.files, [col for col in schema if col.name in names])
    parts: dict[str, list[Column]] = {}
    for col in schema:
        parts.setdefault(names.get(col.name, col.name), []).append(col)
    require_usable_names([*parts], f"{source.label} under --rename")
    values = {replace(cols[0], name=new): _merged(source, new, cols) for new, cols in parts.items()}
    renamed = source.with_values(values)
    renamed.new_names = names
    return renamed


def _merged(source: "Source", name: str, columns: list[Column]) -> Expr | None:
    """A folder may hold files from before and after a header changed."""
    if len(columns) == 1:
        return None if columns[0].name == name else columns[0].ref
    names = {col.name for col in columns}
    is_apart = source.files and all(len(names & source.columns_of(at)) < 2 for at in range(len(source.files.files)))
    if not is_apart or len({col.native for col in columns}) > 1:
        one, other = (col.name for col in columns[:2])
        raise InputError(
            f"{source.label}: under --rename, both {one!r} and {other!r} would be {name!r}. Give one of them "
            "another name, or read files with different headers in separate runs."
        )
    return call("coalesce", *(col.ref for col in columns))


def _with_nulls(source: "Source", nulls: list[str]) -> "Source":
    def value(col: Column) -> Expr:
        template = "CASE WHEN trim($text) IN ($nulls) THEN NULL ELSE $value END"
        return sql(template, text=source.formats.text(col), nulls=nulls, value=col.ref)

    texts = [col for col in source.schema if col.kind in (Kind.TEXT, Kind.JSON)]
    return source.with_values({col: value(col) if col in texts else None for col in source.schema})
