"""A throwaway MariaDB on the loopback address."""

import getpass
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

import pymysql

from tests.support.postgres_server import PASSWORD
from tests.support.servers import serving

# Nothing is synced, and no table gets a file of its own.
QUICK = (
    "--debug-no-sync",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-doublewrite=0",
    "--innodb-stats-persistent=0",
)
# Defaults that onerow must not rely on.
AWKWARD = ("--sql-mode=", "--default-time-zone=+05:30", "--character-set-server=latin1", "--join-cache-level=4")


def program(name):
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))


@contextmanager
def running(*settings, folder=None):
    """Yields the server's URL, without a database."""
    with tempfile.TemporaryDirectory(prefix="mariadb-", dir=folder) as home:
        common = ["--no-defaults", f"--datadir={home}/data", f"--tmpdir={home}", f"--user={getpass.getuser()}"]
        install = [program("mariadb-install-db"), *common, "--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True)
        server = [program("mariadbd"), *common, "--bind-address=127.0.0.1", f"--socket={home}/socket", *settings]
        with serving(*server, f"--log-error={home}/log", "--port", stderr=subprocess.DEVNULL) as port:
            with pymysql.connect(host="127.0.0.1", port=port, user="root", ssl_disabled=True) as connection:
                connection.cursor().execute(f"SET PASSWORD = PASSWORD('{PASSWORD}')")
            yield f"mysql://root:{PASSWORD}@127.0.0.1:{port}"
