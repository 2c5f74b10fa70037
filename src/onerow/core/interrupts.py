"""Ctrl-C, termination and hang-up: passed on to a running query, or put off until a step is complete."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def on_signal(cancel: Callable[[], object]) -> Iterator[None]:
    """Call `cancel` whenever a signal's handler raises. DuckDB would otherwise wait for its other threads."""

    def handle(usual: Callable[..., object], *arguments: object) -> None:
        try:
            usual(*arguments)
        except BaseException:
            cancel()
            raise

    with _handled_by(handle):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put a signal off until the block ends. A second Ctrl-C acts at once, in case the block hangs."""
    waiting: list[Callable[[], object]] = []

    def handle(usual: Callable[..., object], number: int, frame: object) -> None:
        waiting.append(partial(usual, number, frame))
        if number == signal.SIGINT and len(waiting) > 1:
            waiting.pop()()

    with _handled_by(handle):
        yield
    for usual in waiting:
        usual()


@contextmanager
def _handled_by(handle: Callable[..., Any]) -> Iterator[None]:
    """`handle` takes the usual handler, and then that handler's arguments."""
    with ExitStack() as restore:
        for number in STOP_SIGNALS:
            if threading.current_thread() is threading.main_thread() and callable(usual := signal.getsignal(number)):
                restore.callback(signal.signal, number, usual)
                signal.signal(number, partial(handle, usual))
        yield
