"""Runs the command line in a process of its own, and lets something real go wrong in it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from functools import cache
from itertools import count

# A step is a statement that changes a stored table, the start of a commit, or a rename or removal of a file.
_CHILD = """
import os, resource, signal, sys, tempfile
from contextlib import contextmanager
from sqlglot import exp
from onerow.cli.main import main
from onerow.backends.base import Engine

fault, amount, steps = sys.argv[1], int(sys.argv[2]), 0
scratch = os.path.join(tempfile.gettempdir(), "onerow-")

def step():
    global steps
    steps += 1
    if steps == amount and fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if steps == amount and fault == "pause":
        print("paused", flush=True)
        sys.stdin.readline()

def watch(engine):
    execute, transaction = engine.execute, engine.transaction
    changed = []
    def stepped(self, statement):
        if not statement.find(exp.TemporaryProperty) and not isinstance(statement, exp.Use):
            changed.append(step())
        return execute(self, statement)
    @contextmanager
    def committed(self):
        with transaction(self):
            yield
            if changed:
                step()
        if changed:
            step()
    engine.execute, engine.transaction = stepped, committed
    if together := getattr(engine, "changed", None):  # Snowflake sends a commit's changes as one
        engine.changed = lambda self, statements: (changed.append(step()), together(self, statements))[1]

def on_event(event, arguments):
    if event in ("os.rename", "os.link", "os.remove"):
        path = str(arguments[0])
        if os.sep in path and not path.startswith(scratch) and "__pycache__" not in path:
            step()

import onerow.backends.duckdb.client, onerow.backends.sqlite.client
for name in ("postgres", "mysql", "bigquery", "redshift", "snowflake"):
    if any(argument.startswith(name) for argument in sys.argv):
        __import__(f"onerow.backends.{name}.client")
for engine in Engine.__subclasses__():
    for concrete in engine.__subclasses__() if engine.__abstractmethods__ else [engine]:
        watch(concrete)
sys.addaudithook(on_event)
if fault == "disk":
    resource.setrlimit(resource.RLIMIT_FSIZE, (amount, amount))
sys.exit(main(sys.argv[3:]))
"""

# Loading the libraries is most of a short run, so the runs that are killed are forked from a process that has them.
_FORKER = """
import importlib, json, os, sys, traceback
import pyarrow.compute, pyarrow.parquet, onerow
for command in ("cdc", "dedupe", "erase", "load", "snapshot", "undo"):
    getattr(onerow, command)
for line in sys.stdin:
    code, arguments, environment, folder, log = json.loads(line)
    for name in ("postgres", "mysql", "iceberg", "bigquery", "redshift", "snowflake"):
        if any(argument.startswith(name) for argument in arguments):
            importlib.import_module(f"onerow.backends.{name}.client")
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    os.environ.clear(), os.environ.update(environment), os.chdir(folder)
    os.dup2(os.open(log, os.O_WRONLY), 1), os.dup2(1, 2)
    if catalogs := sys.modules.get("pyiceberg.catalog"):  # which read the environment when it was imported
        catalogs._ENV_CONFIG = catalogs.Config()
    sys.argv, status = ["onerow", *arguments], 1
    try:
        exec(code, {})
    except SystemExit as stop:
        status = stop.code
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush(), sys.stderr.flush()
    os._exit(status)
"""


@cache
def _forker():
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen([sys.executable, "-c", _FORKER], text=True, env=environment, **pipes)


def _command(fault, amount, arguments):
    return [sys.executable, "-c", _CHILD, fault, str(amount), *map(str, arguments)]


def killed_at(step, *arguments):
    """`kill -9` just before the numbered step, counting from 1. False if the run had fewer steps, and finished."""
    with tempfile.NamedTemporaryFile("r") as log:
        request = [_CHILD, ["kill", str(step), *map(str, arguments)], dict(os.environ), os.getcwd(), log.name]
        print(json.dumps(request), file=_forker().stdin, flush=True)
        code = int(_forker().stdout.readline())
        assert code in (0, -signal.SIGKILL), log.read()
    return code != 0


def every_kill(prepare):
    """Kill a run at each step in turn, and yield its arguments. `prepare()` makes a fresh target and gives them."""
    for step in count(1):
        arguments = prepare()
        if not killed_at(step, *arguments):
            assert step > 1, "the run changed nothing"
            return
        yield arguments


def on_full_disk(most_bytes, *arguments):
    """The finished process, in which no file could grow past a size."""
    return subprocess.run(_command("disk", most_bytes, arguments), capture_output=True, text=True)


def started(*arguments):
    """A running process; `communicate()` waits for it."""
    return _started("none", 0, arguments)


def paused_at(step, *arguments):
    """A process that waits just before a step, holding its locks. `communicate()` lets it go on to its end."""
    process = _started("pause", step, arguments)
    assert process.stdout.readline() == "paused\n", process.communicate()
    return process


def drop_connections(postgres):
    """End onerow's connections to a test's database, from the server's side."""
    ended = postgres.sql(
        """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
           WHERE application_name = 'onerow' AND datname = current_database()"""
    )
    assert ended


def _started(fault, amount, arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(_command(fault, amount, arguments), text=True, **pipes)
