"""What an engine's cast drops unsaid. Comparing the result with the original cannot tell, since that casts too."""

import re

from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.trees import Expr, sql

# The --types with which a user asks for it.
ASKED_BY = {"DOUBLE": "float", "TIMESTAMP": "timestamp", "TIMESTAMPTZ": "timestamptz", "TIME": "time"}
_FLOAT_DIGITS = {"FLOAT": 6, "DOUBLE": 15}  # that any number keeps
_RESPELT = "TIME|DATE|INTERVAL|JSON|BLOB|BYTEA|BOOL|INET"  # types that may print an equal value with other digits


def is_rounded(given: Column, kept: Column, value: Expr, dialect: Dialect) -> Expr | None:
    """Whether `value`, the `given` column as the type of `kept`, lacks a part of it. None where it cannot."""
    text, native = dialect.text(given.ref), kept.native.upper()

    def without(pattern: str) -> dict[str, Expr]:
        ours, theirs = (dialect.replaced(side, pattern, "") for side in (text, dialect.text(value)))
        return {"ours": ours, "theirs": theirs}

    if native in _FLOAT_DIGITS and given.kind is not Kind.FLOAT:
        digits = without("^[^1-9]+|[0.,]*([eE].*)? *$|[^0-9]")
        return sql("length($ours) > $safe AND $ours <> $theirs", safe=_FLOAT_DIGITS[native], **digits)
    into_floats = native in ("FLOAT[]", "DOUBLE[]") and given.native not in ("FLOAT[]", "DOUBLE[]")
    keeps_digits = native == "MONEY" or (kept.kind is Kind.NESTED and not re.search(_RESPELT, native))
    if into_floats or (keeps_digits and given.kind is Kind.TEXT):
        return sql("$ours <> $theirs", **without("[eE][-+]?[0-9]+|[^1-9]"))
    patterns = _cut_times(kept.kind, native) if given.kind in (Kind.TEXT, Kind.JSON) else []
    return dialect.matches(text, f"({'|'.join(patterns)})") if patterns else None


def too_fine(native: str, before: str = "[.,]") -> str:
    """A pattern of the text in which a second has more digits than a type of time keeps."""
    return f".*{before}[0-9]{{{9 if '_NS' in native else 6}}}0*[1-9].*"


def _cut_times(kind: Kind, native: str) -> list[str]:
    """Patterns of the text that a type of time cannot hold."""
    finer = too_fine(native)
    has_day, has_offset = ".*[0-9][-/][0-9]+[-/].*", "[^:]*:[0-9:.]+ ?[-+][0-9:]+ *"
    if kind is Kind.NESTED:
        of_lists = {"DATE": [".*[0-9][ T][0-9:.]*[1-9].*"], "TIME": [has_day, ".*:[0-9.]+ ?[-+][0-9].*"]}
        clocks = [too_fine(native, ":[0-9]+[.]")] if re.search("TIME|INTERVAL", native) else []
        return clocks + of_lists.get(native.rstrip("[]").removesuffix(" WITHOUT TIME ZONE"), [])
    if kind in MOMENTS:
        return [finer, r" *[0-9]*\.[0-9]* *", " *[0-9]+:[0-9:.]* *"]  # for these a day would be made up
    if native in ("TIME", "TIME_NS"):
        return [finer, has_day, has_offset]
    if native == "TIME WITH TIME ZONE":
        return [finer, has_day]
    return [finer, has_offset] if native == "INTERVAL" else []
