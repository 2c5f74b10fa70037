"""A result as tables, for a notebook."""

from collections.abc import Iterable
from html import escape
from typing import Any

from onerow.core.results import Result
from onerow.core.terminal import inert

_MOST_ROWS = 20
# Notebooks read text between dollar signs as mathematics, except under these classes.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"


def as_html(result: Result) -> str:
    """The report alone. The rows in `data` have a display of their own."""
    report = {name: value for name, value in result.to_dict().items() if value not in (None, [], {})}
    return f'<div class="{_NO_MATHEMATICS}"><b>{type(result).__name__}</b>{_html(report)}</div>'


def _html(value: Any) -> str:
    if isinstance(value, dict):
        return _table(_cells("th", [name]) + _cells("td", [item]) for name, item in value.items())
    if isinstance(value, list | tuple):
        shown = value[:_MOST_ROWS]
        more = f" and {len(value) - _MOST_ROWS:,} more" if len(value) > _MOST_ROWS else ""
        if shown and all(isinstance(item, dict) for item in shown):
            names = list(dict.fromkeys(name for item in shown for name in item))
            return _table([_cells("th", names), *(_cells("td", map(item.get, names)) for item in shown)]) + more
        nested = any(isinstance(item, list | tuple) or " " in str(item) for item in shown)
        return ("<br>" if nested else ", ").join(map(_html, shown)) + more
    return "" if value is None else escape(inert(str(value)))


def _cells(tag: str, values: Iterable[object]) -> str:
    return "".join(f'<{tag} style="text-align:left;vertical-align:top">{_html(value)}</{tag}>' for value in values)


def _table(rows: Iterable[str]) -> str:
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
