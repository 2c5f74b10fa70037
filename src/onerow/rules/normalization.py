"""--normalize: the looser forms in which keys are compared."""

from collections.abc import Collection

from onerow.core.errors import InputError
from onerow.core.options import Names, words
from onerow.sqlgen.dialect import SPACES, Dialect
from onerow.sqlgen.schema import NUMBERS, Kind, Schema
from onerow.sqlgen.trees import Expr, sql

NORMALIZATIONS = ("unicode", "case", "space")  # for every text column, or for one
EXTRACTIONS = ("digits", "email")  # for one column; they leave nothing of a value that has no such part

# Applied in turn. Each means the same to POSIX, RE2 and Java, in text that has no line break.
_ADDRESS_STEPS = (
    ("^[^<>]*<([^<>]*@[^<>]*)>[^<>]*$", r"\1"),  # Bob <bob@x.com>
    ("^ *(mailto:)?([^ (@]*@[^ (]*) *([(][^()]*[)] *)?$", r"\2"),  # mailto:bob@x.com, or bob@x.com (Bob)
    ("^[^@]*$", ""),
)


def parse_normalize(schema: Schema, given: Names | None) -> frozenset[str]:
    """Words such as `case` and `phone=digits`, with each column under its exact name."""
    parsed = set()
    for word in words(given):
        name, has_column, how = word.rpartition("=")
        if (how := how.strip()) not in NORMALIZATIONS + (EXTRACTIONS if has_column else ()):
            raise InputError(
                f"--normalize cannot be {word!r}. Use any of: case, space, unicode, COL=digits, COL=email."
            )
        col = schema.find(name, "--normalize") if has_column else None
        if col and col.kind not in (Kind.TEXT, *NUMBERS):
            raise InputError(
                f"{schema.label}: --normalize {word} needs text, and {col.name} is {col.native}. "
                f"Read it as text with --types, or leave {col.name} out of --normalize."
            )
        parsed.add(f"{col.name}={how}" if col else how)
    return frozenset(parsed)


def normalizations_of(name: str, normalize: Collection[str]) -> set[str]:
    """Those that apply to one column."""
    return {how for how in NORMALIZATIONS + EXTRACTIONS if how in normalize or f"{name}={how}" in normalize}


def normalized(dialect: Dialect, text: Expr, how: Collection[str]) -> Expr:
    if "unicode" in how:
        text = dialect.composed(text)
    if "case" in how:
        text = dialect.lowered(text)
    if "space" in how:
        text = _single_spaced(dialect, text)
    if "email" in how:
        text = _address(dialect, dialect.lowered(text))
    if "digits" in how:
        text = dialect.replaced(text, "[^0-9]+", "")
    return text


def is_empty(dialect: Dialect, text: Expr, how: Collection[str]) -> Expr:
    """Whether `normalized` leaves nothing but spaces of the text."""
    if "digits" in how:
        return sql("$digits = ''", digits=normalized(dialect, text, how))
    return sql("NOT $text LIKE '%@%'", text=text) if "email" in how else dialect.is_spaces(text)


def _single_spaced(dialect: Dialect, text: Expr) -> Expr:
    return dialect.trimmed(dialect.replaced(text, f"[{SPACES}]+", " "))


def _address(dialect: Dialect, text: Expr) -> Expr:
    address = _single_spaced(dialect, text)
    for pattern, replacement in _ADDRESS_STEPS:
        address = dialect.replaced(address, pattern, replacement)
    is_bare = dialect.matches(text, "[a-z0-9._+-]+@[a-z0-9.-]+")  # as most are, and one match is far quicker
    return sql("CASE WHEN $is_bare THEN $text ELSE $address END", is_bare=is_bare, text=text, address=address)
