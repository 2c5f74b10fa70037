"""Lets Ctrl-C stop a query. DuckDB notices the signal, but then waits for its other threads to finish their work."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial


@contextmanager
def on_signal(cancel: Callable[[], object]) -> Iterator[None]:
    """Within the block, call `cancel` whenever the handler of SIGINT or SIGTERM raises."""

    def handle(usual: Callable[..., object], *arguments: object) -> None:
        try:
            usual(*arguments)
        except BaseException:
            cancel()
            raise

    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            if threading.current_thread() is threading.main_thread() and callable(usual := signal.getsignal(number)):
                restore.callback(signal.signal, number, usual)
                signal.signal(number, partial(handle, usual))
        yield
