"""What a cast drops without an error. Comparing its result with the original cannot tell, since that casts too."""

import re

from onerow.sqlgen.dialect import Dialect
from onerow.sqlgen.json_numbers import INSIGNIFICANT
from onerow.sqlgen.schema import MOMENTS, Column, Kind
from onerow.sqlgen.trees import Expr, sql

_FLOAT_DIGITS = {"FLOAT": 6, "DOUBLE": 15}  # that a float keeps of any number within its range
_REFORMATTED = "TIME|DATE|INTERVAL|JSON|BLOB|BYTEA|BOOL|INET"  # types that may print an equal value with other digits


def is_rounded(given: Column, target: Column, value: Expr, dialect: Dialect) -> Expr | None:
    """Whether `value`, the `given` column cast to the type of `target`, has lost a part. None if it never can."""
    text, native = dialect.text(given.ref), target.native.upper()

    def without(pattern: str) -> dict[str, Expr]:
        before, after = (dialect.replaced(side, pattern, "") for side in (text, dialect.text(value)))
        return {"before": before, "after": after}

    if native in _FLOAT_DIGITS and given.kind is not Kind.FLOAT:
        # A number that is out of range becomes 0 or infinity, and neither has a significant digit.
        template = "(length($before) > $safe OR $after = '') AND $before <> $after"
        return sql(template, safe=_FLOAT_DIGITS[native], **without(INSIGNIFICANT))
    into_floats = native in ("FLOAT[]", "DOUBLE[]") and given.native not in ("FLOAT[]", "DOUBLE[]")
    keeps_digits = native == "MONEY" or (target.kind is Kind.NESTED and not re.search(_REFORMATTED, native))
    if into_floats or (keeps_digits and given.kind is Kind.TEXT):
        return sql("$before <> $after", **without("[eE][-+]?[0-9]+|[^1-9]"))
    patterns = _cut_times(target.kind, native) if given.kind in (Kind.TEXT, Kind.JSON) else []
    return dialect.matches(text, f"({'|'.join(patterns)})") if patterns else None


def too_fine(native: str, before: str = "[.,]") -> str:
    """A pattern for text in which the seconds have more decimal places than a time type keeps."""
    return f".*{before}[0-9]{{{9 if '_NS' in native else 6}}}0*[1-9].*"


def _cut_times(kind: Kind, native: str) -> list[str]:
    """Patterns for text that a date or time type would cut short."""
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
