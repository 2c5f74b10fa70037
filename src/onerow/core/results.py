"""What every command returns."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from importlib import import_module
from typing import Any


@dataclass(kw_only=True)
class Result:
    """A command's report. `data` holds the rows, in the caller's own frame type, if no destination was named."""

    warnings: list[str] = field(default_factory=list)
    statements: list[str] = field(default_factory=list, repr=False)  # filled under `sql=True`
    data: Any = field(default=None, repr=False, compare=False)

    @property
    def exit_code(self) -> int:
        return 0

    def __bool__(self) -> bool:
        """False where the command line would fail: a check that does not pass, or a diff that finds a difference."""
        return self.exit_code == 0

    def lines(self) -> Iterable[str]:
        """The report for a terminal. A result overrides this, or has a long report in report.py beside it."""
        report: Iterable[str] = import_module(type(self).__module__.rpartition(".")[0] + ".report").lines(self)
        return report

    def __str__(self) -> str:
        """What the command line would print."""
        from onerow.core.terminal import inert_block, render, script

        return (inert_block(script(self)) + render(self)).rstrip("\n")

    def _repr_html_(self) -> str:
        from onerow.core.notebook import as_html

        return as_html(self)

    def to_dict(self) -> dict[str, Any]:
        """The report as `--json` prints it."""
        fields = asdict(replace(self, data=None))
        shared = {name: fields.pop(name) for name in ("warnings", "statements")}
        del fields["data"]
        return fields | shared


@dataclass(frozen=True)
class Group:
    """An identity that repeats. Its key's values are given as text."""

    key: dict[str, str | None]
    rows: int
