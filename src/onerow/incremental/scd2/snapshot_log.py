"""The record of the snapshots that a history covers, and the checks that a new one must pass to join it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise

from onerow.backends.state import SNAPSHOT, State
from onerow.core.errors import InputError, listed
from onerow.incremental.batch_load import BatchLoad


@dataclass(frozen=True)
class SnapshotRecord:
    """The state document of one snapshot."""

    rows: int
    columns: Sequence[str]
    partial: Sequence[str] = ()  # of those, the ones that only some of its files have
    folder: str | None = None  # the date of the folder that its files are in, if that has one


@dataclass(frozen=True)
class SnapshotFiles:
    folder: str | None
    columns: list[set[str]] = field(default_factory=list)  # the history's columns in each file that has a header


def stored_snapshots(state: State) -> dict[datetime, SnapshotRecord]:
    return {datetime.fromisoformat(name): SnapshotRecord(**document) for name, document in state.all(SNAPSHOT).items()}


class SnapshotLog:
    def __init__(self, load: BatchLoad, files: Mapping[datetime, SnapshotFiles]) -> None:
        self._load, self._files, self._label = load, files, load.source.label
        self.stored = stored_snapshots(load.plan.state)
        self._arriving: dict[datetime, SnapshotRecord] = {}
        if self.stored:
            load.settings.require_intact(load.batch.columns, self.stored[max(self.stored)].columns)

    def refuse_future(self, times: Iterable[datetime]) -> None:
        """A day is allowed for time zones. One that is loaded already may come again."""
        limit = self._load.plan.started.replace(tzinfo=None) + timedelta(days=1)
        if future := [time for time in times if time > limit and time not in self.stored]:
            raise InputError(
                f"{self._label}: a snapshot is dated {max(future)}, over a day in the future, so it would stay current "
                "and hide every real one until then. Correct the date."
            )

    def add(self, sizes: Mapping[datetime, int]) -> None:
        """Check each snapshot against the one before it, and enter it in the state."""
        previous = None
        for time in sorted({*self.stored, *sizes}):
            if time in sizes:
                # A restated first snapshot is checked against the one that it replaces.
                self._arriving[time] = self._checked(time, sizes[time], previous or self.stored.get(time))
                self._load.plan.state.put(SNAPSHOT, asdict(self._arriving[time]), time.isoformat())
            previous = self._arriving.get(time) or self.stored[time]

    def _checked(self, time: datetime, rows: int, previous: SnapshotRecord | None) -> SnapshotRecord:
        self._load.guard_shrinking(previous.rows if previous else 0, rows, f"as of {time}")
        if previous and not rows:  # an empty file says nothing of the columns
            return SnapshotRecord(0, previous.columns, previous.partial)
        files = self._files.get(time)
        parts = files.columns if files and files.columns else [{col.name for col in self._load.batch.columns}]
        anywhere, everywhere = set.union(*parts), set.intersection(*parts)
        if previous and not self._load.settings.options.get("allow_missing_columns"):
            vanished = [
                name for name in previous.columns if name not in (anywhere if name in previous.partial else everywhere)
            ]
            if vanished:
                raise InputError(
                    f"{self._label} as of {time}: it lacks {listed(vanished)}, which the snapshot before it has. "
                    "If a header changed, pass --rename 'NEW=OLD'. Or pass --allow-missing-columns to store NULL there."
                )
        return SnapshotRecord(rows, sorted(anywhere), sorted(anywhere - everywhere), files.folder if files else None)

    def refuse_split_snapshots(self, new_keys: Callable[[list[datetime]], Mapping[datetime, int]]) -> None:
        """Refuse snapshots that are close together and share no key: they are really the parts of one.

        `new_keys` counts, for each time, the keys that the snapshot before it lacks.
        """
        records = sorted((self.stored | self._arriving).items())
        close = {
            time: (earlier, record.rows)
            for (earlier, before), (time, record) in pairwise(records)
            if (time in self._arriving or earlier in self._arriving) and before.rows and record.rows
            if time - earlier < timedelta(hours=24 if record.folder and record.folder == before.folder else 1)
        }
        if not close or self._load.max_shrink == 1:
            return
        for time, count in sorted(new_keys(list(close)).items()):
            if count == close[time][1]:
                raise InputError(
                    f"{self._label}: the snapshots as of {close[time][0]} and {time} share no key, so they look like "
                    "the parts of one. Give them one time, with --as-of or with --snapshot-col on a column such as "
                    "a dt= partition. If every key really did change, pass --max-shrink 100%."
                )
