"""The error for a value that a type cannot hold."""

from onerow.core.errors import InputError


class MisfitError(InputError):
    """Carries its parts, so that a caller with a different way out can word its own message."""

    def __init__(self, message: str, evidence: str = "", value: object = None, accepted_as: str | None = None) -> None:
        super().__init__(message)
        self.evidence = evidence  # the place, the column and the value
        self.value = value
        self.accepted_as = accepted_as  # the type which, given to --types, accepts the loss
