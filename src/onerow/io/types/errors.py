"""The error for a value that a type cannot hold."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from onerow.core.errors import InputError, shown
from onerow.rules.numbers import is_placeholder
from onerow.sqlgen.schema import Column
from onerow.sqlgen.trees import Expr

if TYPE_CHECKING:
    from onerow.io.sources import Source


@dataclass(frozen=True)
class Misfits:
    """All the rows that fail one check, for --rejects."""

    source: "Source"
    column: Column
    condition: Expr
    cause: str

    def reason(self, value: object) -> str:
        return f"{self.column.name} {shown(value)} {self.cause}"


class MisfitError(InputError):
    """Carries its parts, so that a caller with a different way out can word its own message."""

    def __init__(
        self,
        message: str,
        evidence: str = "",
        value: object = None,
        accepted_as: str | None = None,
        misfits: Misfits | None = None,
    ) -> None:
        super().__init__(message)
        self.evidence = evidence  # the place, the column and the value
        self.value = value
        self.accepted_as = accepted_as  # the type which, given to --types, accepts the loss
        self.misfits = misfits


def null_values_hint(value: object) -> str:
    """A sentence to end a refusal with, if the value looks like a way to write NULL."""
    if not (isinstance(value, str) and is_placeholder(value)):
        return ""
    return f" If it means that there is no value, pass --null-values '{value.strip()}'."
