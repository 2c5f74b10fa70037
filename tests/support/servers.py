import socket
import subprocess
import time
from contextlib import contextmanager


@contextmanager
def serving(*command, **options):
    """Runs a server whose last argument is a free port on the loopback address, and yields that port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, str(port)], **options) as server:
        try:
            while not _listens(port):
                assert server.poll() is None
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
