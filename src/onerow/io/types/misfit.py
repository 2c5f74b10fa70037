"""The error for a value that a type cannot hold."""

from onerow.core.errors import InputError


class MisfitError(InputError):
    """`evidence` gives the place, the column and the value, so that a caller can offer another way out."""

    def __init__(self, message: str, evidence: str = "") -> None:
        super().__init__(message)
        self.evidence = evidence
