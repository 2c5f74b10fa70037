"""A progress bar for work that outlasts a moment, shown only on a terminal that no log is written to."""

import logging
import sys
import threading
from collections.abc import Callable
from time import perf_counter

from onerow.core.logs import LOGGER

QUIET_SECONDS = 0.7


class Progress:
    """Follows one step at a time, from a thread of its own so that it moves while an engine works."""

    def __init__(self) -> None:
        self._label, self._start = "Reading", perf_counter()
        self._fraction: Callable[[], float | None] = lambda: None
        self._has_items = False
        self._finished = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True)
        self.visible = sys.stderr is not None and sys.stderr.isatty() and not LOGGER.isEnabledFor(logging.INFO)
        if self.visible:
            self._painter.start()

    def step(self, label: str, fraction: Callable[[], float | None] = lambda: None) -> None:
        if self._has_items:
            return
        if label != self._label:
            LOGGER.info("%s (at %.2f s)", label, perf_counter() - self._start)
        self._label, self._fraction = label, fraction

    def item(self, name: str, done: int, total: int) -> None:
        """Start on one of many tables. The bar then follows those, and not the steps within each."""
        self._has_items = False
        self.step(f"{done + 1} of {total}: {name}", lambda: done / total)
        self._has_items = True

    def close(self) -> None:
        LOGGER.info("Ended after %.2f s", perf_counter() - self._start)
        self._finished.set()
        if self._painter.is_alive():
            self._painter.join()

    def _paint(self) -> None:
        if self._finished.wait(QUIET_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        from onerow.core.terminal import inert

        # A label may hold a file's name.
        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
        )
        with progress.Progress(
            *columns,
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(inert(self._label), total=None)
            while not self._finished.wait(0.1):
                fraction = self._fraction()
                bar.tasks[0].total = None if fraction is None else 100
                # Rich stops the clock of a task that reaches its total.
                bar.update(task, description=inert(self._label), completed=min(100 * (fraction or 0), 99))
