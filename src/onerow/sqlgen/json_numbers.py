"""DuckDB's JSON functions round fractions to doubles. Longer numbers pass through whole as marked strings."""

from onerow.sqlgen.trees import HELPER_PREFIX, Expr, call, cast, sql

_MARK = HELPER_PREFIX + "number:"
# Removing this from a number's text leaves its significant digits.
INSIGNIFICANT = "^[^1-9]+|[0.,]*([eE].*)? *$|[^0-9]"
LONG = r"(^|[:,\[])\s*-?([0-9.]{16}|[0-9.]+[eE][-+]?[0-9]{3})"
_TOKEN = r'"(?:\\.|[^"\\])*"|[0-9-][0-9.eE+-]*|[^"0-9-]+'


def is_long(json: Expr) -> Expr:
    """Whether it may hold a number of over 15 digits, or one with a huge exponent."""
    return call("regexp_matches", json, LONG)


def fits_a_float(number: Expr) -> Expr:
    """Whether the nearest float prints with the same digits, wherever each puts its point. Never NULL."""
    rounded = cast(cast(number, "DOUBLE", or_null=True), "TEXT")
    return sql("$written IS NOT DISTINCT FROM $rounded", written=_digits(number), rounded=_digits(rounded))


def has_long_fraction(text: Expr) -> Expr:
    """Whether JSON, or text with JSON in it, has a number that a double would change."""
    template = "CASE WHEN $is_long THEN list_contains(list_transform($tokens, lambda token: $is_rounded), TRUE) END"
    return sql(template, **_tokens(text))


def has_wide_integer(text: Expr) -> Expr:
    """Whether JSON has a whole number that 64 bits cannot hold."""
    template = """CASE WHEN $is_long THEN list_contains(list_transform($tokens, lambda token:
                    regexp_matches(token, '^-?[0-9]+$') AND TRY_CAST(token AS BIGINT) IS NULL
                    AND TRY_CAST(token AS UBIGINT) IS NULL), TRUE) END"""
    return sql(template, **_tokens(text))


def guarded(json: Expr, mark: str = _MARK) -> Expr:
    """JSON in which each number that a double would change is a marked string.

    A string that already starts with the mark gets a second one, so that it never equals a number. To restore the
    numbers afterwards, pass a random mark.
    """
    template = """CASE WHEN $is_long THEN CAST(array_to_string(list_transform($tokens, lambda token:
                    CASE WHEN $is_rounded THEN '"' || $mark || token || '"'
                         WHEN starts_with(token, '"' || $mark) THEN '"' || $mark || substr(token, 2)
                         ELSE token END), '') AS JSON) ELSE $json END"""
    return sql(template, json=json, mark=mark, **_tokens(json))


def restored(json: Expr, mark: str) -> Expr:
    """Guarded JSON, or a part of it, with its numbers as they were written."""
    return cast(call("regexp_replace", json, f'"{mark}([0-9.eE+-]+)"', r"\1", "g"), "JSON")


def scalar_text(json: Expr) -> Expr:
    """A JSON value as plain text: a string without its quotes, anything else as it was written."""
    template = "CASE WHEN $kind IN ('VARCHAR', 'NULL') THEN $string ELSE trim(CAST($json AS TEXT)) END"
    return sql(template, kind=call("json_type", json), string=call("json_extract_string", json, "$"), json=json)


def _tokens(json: Expr) -> dict[str, Expr]:
    token = sql("token")
    is_fraction = call("regexp_matches", token, "^-?[0-9]+[.eE]")
    return {
        "is_long": is_long(json),
        "tokens": call("regexp_extract_all", json, _TOKEN),
        "is_rounded": sql("$is_fraction AND NOT $is_float", is_fraction=is_fraction, is_float=fits_a_float(token)),
    }


def _digits(number: Expr) -> Expr:
    return call("regexp_replace", number, INSIGNIFICANT, "", "g")
