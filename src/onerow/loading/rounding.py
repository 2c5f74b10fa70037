"""What an engine's cast drops unsaid. Comparing the result with the original cannot tell, since that casts too."""

from onerow.dialects.base import Dialect
from onerow.schema import MOMENTS, Column, Kind
from onerow.trees import Expr, sql

# The --types with which a user asks for it.
ASKED_BY = {"DOUBLE": "float", "TIMESTAMP": "timestamp", "TIMESTAMPTZ": "timestamptz", "TIME": "time"}
_FLOAT_DIGITS = {"FLOAT": 6, "DOUBLE": 15}  # that any number keeps


def is_rounded(given: Column, kept: Column, value: Expr, dialect: Dialect) -> Expr | None:
    """Whether `value`, the `given` column as the type of `kept`, lacks a part of it. None where it cannot."""
    is_text, text = given.kind in (Kind.TEXT, Kind.JSON), dialect.text(given.ref)

    def without(pattern: str) -> dict[str, Expr]:
        return {
            "ours": dialect.replaced(text, pattern, ""),
            "theirs": dialect.replaced(dialect.text(value), pattern, ""),
        }

    if kept.kind is Kind.FLOAT and given.kind is not Kind.FLOAT:
        digits = without("^[^1-9]+|[0.,]*([eE].*)? *$|[^0-9]")
        return sql("length($ours) > $safe AND $ours <> $theirs", safe=_FLOAT_DIGITS[kept.native], **digits)
    into_floats = kept.native in ("FLOAT[]", "DOUBLE[]") and given.native not in ("FLOAT[]", "DOUBLE[]")
    if into_floats or (kept.kind is Kind.NESTED and given.kind is Kind.TEXT):
        return sql("$ours <> $theirs", **without("[eE][-+]?[0-9]+|[^1-9]"))
    if not (is_text and (kept.kind in MOMENTS or kept.kind is Kind.TIME or kept.native == "INTERVAL")):
        return None
    places = 9 if kept.native.endswith("_NS") else 6
    too_fine = f".*[.,][0-9]{{{places}}}0*[1-9].*"
    has_day_or_zone = ["[^-+/]*[-+/].*"] * (kept.native in ("TIME", "TIME_NS"))
    lacks_a_day = [r" *[0-9]*\.[0-9]* *", " *[0-9]+:[0-9:.]* *"] * (kept.kind in MOMENTS)  # one would be made up
    return dialect.matches(text, f"({'|'.join([too_fine, *has_day_or_zone, *lacks_a_day])})")
