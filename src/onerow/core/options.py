"""Options that several commands share. The command line's flags and help are made from these annotations."""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, get_args, get_origin, get_type_hints

from onerow.core.errors import InputError, require_no_password, shown, suggestion

Names: TypeAlias = str | Sequence[str]
Place: TypeAlias = str | os.PathLike[str]
FormatName: TypeAlias = Literal["csv", "tsv", "parquet", "jsonl", "json", "xlsx", "arrow", "arrows", "orc", "avro"]


class SourceOptions(TypedDict, total=False):
    """Reading"""

    where: Annotated[str, "EXPR", "use only the rows that meet this SQL condition"]
    query: Annotated[str, "SELECT", "read this query's rows, from a source that names only a database"]
    types: Annotated[
        str | Mapping[str, str], "COL=TYPE,...", "read columns as these types: 'zip=text,cost=decimal(9,2)'"
    ]
    null_values: Annotated[Names, "VALUES", "text that means NULL, as in '--,n/a'; a target remembers it"]
    rename: Annotated[
        Names | Mapping[str, str], "OLD=NEW,...", "read columns under other names; a target remembers them"
    ]
    date_format: Annotated[str, "FORMAT", "how dates are written in text, as in '%d/%m/%Y'"]
    decimal: Annotated[Literal[".", ","], "", "the decimal mark in text, where 1,234 could mean either"]
    encoding: Annotated[str, "NAME", "the encoding of text files (default: UTF-8)"]
    delimiter: Annotated[str, "CHAR", "the separator in CSV files (default: found from the header)"]
    skip_lines: Annotated[int, "N", "how many lines come before the header of a CSV file or a sheet"]
    extra_rows: Annotated[Literal["skip", "keep"], "", "what to do with a totals row, a units row or a repeated header"]
    sheet: Annotated[str, "NAME", "the sheet to read from an Excel workbook"]
    records: Annotated[str, "PATH", "the list that holds a JSON document's rows, as in data.items"]
    input_format: Annotated[FormatName, "", "the format of a pipe, or of files with another extension"]
    memory_limit: Annotated[str | int, "SIZE", "spill to disk above this much memory, as in 2GB"]
    max_bytes: Annotated[str | int, "SIZE", "on BigQuery, stop rather than read more than this (default: 100GB)"]
    engine: Annotated[str, "URL", "let this Spark cluster read the files and do the work: spark://MASTER or sc://HOST"]
    allow_masked: Annotated[bool, "", "on Snowflake and Redshift, write despite a policy: you see every row, unmasked"]
    connection: Any  # an open database connection, on which plain names are tables


class KeyOptions(TypedDict, total=False):
    """What makes two rows the same"""

    key: Annotated[Names, "COLS", "the columns that say what one row stands for (default: all of them)"]
    ignore: Annotated[Names, "COLS", "columns to leave out when rows are compared; * is a wildcard"]
    normalize: Annotated[Names, "HOW", "compare keys loosely, by any of: case,space,unicode,COL=digits,COL=email"]
    blank_keys: Annotated[
        Literal["keep", "merge", "error"],
        "",
        "rows with an empty key: keep tells them apart by their contents (default), merge makes them one",
    ]
    blank_values: Annotated[Names, "VALUES", "more key values that mean empty, as in 'n/a,none'"]


class BatchOptions(TypedDict, total=False):
    """Batches"""

    batch_col: Annotated[
        str, "COL", "the column that identifies a batch, or :file or :all; repeats within a batch are kept"
    ]


class OrderOptions(TypedDict, total=False):
    """Which row to keep"""

    order_by: Annotated[Names, "COLS", "sort a key's rows by these, ascending; :row is position in the file"]
    keep: Annotated[Literal["last", "first"], "", "the end of that order to keep (default: last, the newest)"]
    on_tie: Annotated[Literal["keep", "error"], "", "if differing rows tie for newest: keep one (default) or stop"]


class PlanOptions(TypedDict, total=False):
    """Previewing"""

    dry_run: Annotated[bool, "", "report the real counts, but write nothing"]
    sql: Annotated[bool, "", "print the statements, and write nothing"]


class OutputOptions(TypedDict, total=False):
    """Writing"""

    output: Annotated[Place, "DEST", "a file, a folder or a table to write, or - for standard output"]
    output_format: Annotated[FormatName, "", "the format of a pipe or a folder"]
    partition_by: Annotated[Names, "COLS", "partition a new folder or table by these columns"]
    overwrite: Annotated[bool, "", "replace a table, or an earlier output in a folder"]


GROUPS = (KeyOptions, OrderOptions, BatchOptions, OutputOptions, PlanOptions, SourceOptions)
ROW_COMMANDS = ("dedupe", "fingerprint", "read")  # their rows are their result, unless these options say otherwise:
DESTINATIONS = ("output", "in_place", "view", "dry_run", "sql")

_MAY_HOLD_URLS = {"engine", "connection", "where", "query", "delete_when", "output", "removed", "map", "rejects"}
_LARGEST_COUNT = 1_000_000_000
_KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Sequence: "a list of names",
    Mapping: "a mapping of names to text",
    os.PathLike: "a path",
    timedelta: "a timedelta, with a unit as in '5s'",
}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_LONGEST = timedelta(days=36_500)


def writes(options: PlanOptions) -> bool:
    return not (options.get("dry_run") or options.get("sql"))


def flag(option: str) -> str:
    return "--" + option.rstrip("_").replace("_", "-")


def options_of(function: Callable[..., Any]) -> type:
    """The TypedDict in `**options: Unpack[...]`."""
    options: type = get_args(function.__annotations__["options"])[0]
    return options


def arguments_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [item for item in inspect.signature(function).parameters.values() if item.kind is not item.VAR_KEYWORD]


@cache
def declared(options: type) -> dict[str, Any]:
    return get_type_hints(options, include_extras=True)


def kind_of(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def validated(given: Mapping[str, object], options: type) -> Any:
    """`given` less its None values, once each name and each value is seen to suit `options`."""
    known = declared(options)
    for name in given:
        if name not in known:
            raise InputError(f"There is no option {name!r}. {suggestion(name, known, 'options')}")
    for name in given.keys() - _MAY_HOLD_URLS:
        require_no_password(given[name], flag(name))
    return {name: suited(value, known[name], flag(name)) for name, value in given.items() if value is not None}


def suited(value: Any, hint: Any, option: str) -> Any:
    """A value of the hinted type, with any collection of names made a list."""
    kind = kind_of(hint)
    if kind is Any:
        return value
    if get_origin(kind) is Literal:
        if not isinstance(value, str) or value not in get_args(kind):
            raise InputError(f"{option} cannot be {_quoted(value)}. Use one of: {', '.join(get_args(kind))}.")
        return value
    choices = [get_origin(part) or part for part in (get_args(kind) if isinstance(kind, UnionType) else [kind])]
    if Sequence in choices and isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set):
        value = [str(item) if _fits(item, int) else item for item in value]
    if not any(_fits(value, choice) for choice in choices):
        wanted = " or ".join(_KINDS.get(choice, f"a {choice.__name__}") for choice in choices)
        raise InputError(f"{option} cannot be {_quoted(value)}. Give {wanted}.")
    if kind is int and not 0 <= value <= _LARGEST_COUNT:
        raise InputError(f"{option} cannot be {shown(value)}. Give a number from 0 to {_LARGEST_COUNT:,}.")
    return value


def _fits(value: Any, kind: type) -> bool:
    if isinstance(value, bool):
        return kind is bool
    if kind in (int, float):
        return hasattr(value, "__index__") or isinstance(value, kind)
    if kind is Sequence:
        return isinstance(value, list) and all(_fits(item, str) for item in value)
    if kind is Mapping:
        return isinstance(value, Mapping) and all(_fits(text, str) for pair in value.items() for text in pair)
    if kind is os.PathLike:
        return isinstance(value, str | os.PathLike) and "\0" not in str(value)
    if kind is str:  # No engine takes a NUL, or the lone surrogates that stand for bytes that did not decode.
        return isinstance(value, str) and "\0" not in value and value == value.encode(errors="replace").decode()
    return isinstance(value, kind)


def _quoted(value: object) -> str:
    # A list or a mapping in the wrong place may hold a URL with its password.
    return shown(value) if "://" not in str(value) else f"this {type(value).__name__}"


def words(value: Names | None) -> list[str]:
    if isinstance(value, str):
        return [word.strip() for word in value.split(",")]
    return [word for item in value or () for word in words(str(item))]


def byte_size(value: str | int, option: str) -> int:
    match = re.fullmatch(r"(\d{1,19}(?:\.\d+)?) ?(?:([kmgtp])(i?))?b?", str(value).strip().lower())
    if not match:
        raise InputError(f"{option} cannot be {value!r}. Give a size such as 500MB or 2GB.")
    power = " kmgtp".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def duration(value: str | timedelta, option: str) -> timedelta:
    """A length of time given as '5s' or as a timedelta."""
    match = re.fullmatch(rf"([0-9]{{1,9}}(?:\.[0-9]{{1,6}})?) ?({'|'.join(_SECONDS)})", str(value).strip())
    length = float(match[1]) * timedelta(seconds=_SECONDS[match[2]]) if match else value
    if not (isinstance(length, timedelta) and timedelta(0) <= length <= _LONGEST):
        raise InputError(
            f"{option} cannot be {shown(str(value))}. Give a number and a unit (ms, s, min, h or d), as in 5s, "
            f"from 0s to {_LONGEST.days}d."
        )
    return length


def share(value: str | float, option: str) -> float:
    """A share given as '0.1%' or as 0.001."""
    text = str(value).strip()
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = -1
    if not 0 <= fraction <= 1:
        raise InputError(f"{option} cannot be {value!r}. Give a share between 0% and 100%, as in 0.1%.")
    return fraction
