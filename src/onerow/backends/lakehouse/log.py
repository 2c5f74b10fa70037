"""What the shared code asks of a table format's metadata."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any

from onerow.backends.lakehouse.dialect import Field
from onerow.backends.lakehouse.store import OWN_FOLDER, Store


class TableLog(ABC):
    """One version of a table, which need not exist."""

    label: str
    exists: bool
    version: Any  # as JSON
    fields: list[Field]
    partition_by: list[str]
    store: Store
    own_folder = OWN_FOLDER  # holds the side tables
    may_still_commit: bool  # whether a commit that failed may yet arrive, as one that timed out may

    @abstractmethod
    def run(self) -> int | None:
        """The latest run's id."""

    @abstractmethod
    def is_outdated(self) -> bool: ...

    @abstractmethod
    def has_committed(self, run: int) -> bool:
        """Whether a run that started from this version made the next."""

    @abstractmethod
    def descends_from(self, version: Any) -> bool:
        """False if the rows of that version were since thrown away, as by emptying the table or by a rollback."""

    @abstractmethod
    def translated(self) -> AbstractContextManager[None]:
        """Turns the library's errors into onerow's."""
