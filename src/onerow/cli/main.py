"""The `onerow` command."""

import gc
import json
import os
import signal
import sys
from typing import Any, NoReturn

import onerow
from onerow.core.errors import InputError, OnerowError

_stopped_by: int = signal.SIGINT


def _terminate(number: int, _: object) -> None:
    """Unwind as Ctrl-C does, so that drafts and scratch files are removed."""
    global _stopped_by
    if _stopped_by == signal.SIGINT:  # a hang-up often comes twice, and the second must not stop the clean-up
        _stopped_by = number
        raise KeyboardInterrupt


def run() -> NoReturn:
    # Start-up is part of every run, and collecting while modules load is a fifth of it.
    gc.set_threshold(200_000, 50, 100)
    # NumPy's linear algebra is not used, and its threads spin when they start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _terminate)
    try:
        code = main(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        code = 141
    except KeyboardInterrupt:
        code = 128 + _stopped_by
    sys.stderr.flush()
    os._exit(code)  # every file is closed by now, and a normal shutdown is slow


def main(arguments: list[str]) -> int:
    from onerow.cli import parser

    if arguments[:1] == ["--version"]:
        print(f"onerow {onerow.__version__}")
        return 0
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(parser.overview(), end="")
        return 0
    try:
        if arguments[0] == "--completion":
            from onerow.cli.completion import script

            print(script(" ".join(arguments[1:])))
            return 0
        return _run_command(arguments[0], *parser.parse(arguments[0], arguments[1:]))
    except SystemExit as stop:  # after --help
        return int(stop.code or 0)
    except OnerowError as error:
        return _fail(error, arguments)


def _fail(error: OnerowError, arguments: list[str]) -> int:
    from onerow.core.locations import redacted
    from onerow.core.terminal import inert, render

    message = str(error)
    for argument in arguments:  # a whole argument shows where its password ends, which a message may not
        if "@" in argument or "password=" in argument or "://" in argument:
            message = message.replace(argument, redacted(argument))
    partial = getattr(error, "result", None)  # of `onerow run`, whose earlier jobs stay done
    if "--json" in arguments:
        report = partial.to_dict() if partial is not None else {}
        print(json.dumps(report | {"error": message, "exit_code": error.exit_code}, default=str))
    elif partial is not None:
        sys.stderr.write(render(partial))
    print(f"onerow: {inert(message)}", file=sys.stderr)
    return error.exit_code


def _log_to_standard_error() -> None:
    import logging

    from onerow.core.logs import LOGGER
    from onerow.core.terminal import inert_block

    class Formatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return inert_block(super().format(record))

    handler = logging.StreamHandler()
    handler.setFormatter(Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    LOGGER.handlers = [handler]
    LOGGER.setLevel(logging.DEBUG)


def _run_command(name: str, places: list[Any], options: dict[str, Any]) -> int:
    from onerow.core.options import DESTINATIONS, ROW_COMMANDS
    from onerow.core.terminal import inert_block, render, script
    from onerow.jobs.lookup import command_named

    if options.pop("verbose", False):
        _log_to_standard_error()
    as_json = options.pop("json", False)
    if as_json and "-" in options.values():
        raise InputError("--json and the rows cannot both go to standard output. Write the rows to a file.")
    has_no_destination = name in ROW_COMMANDS and not any(option in options for option in DESTINATIONS)
    if has_no_destination:
        options["output"] = os.devnull if as_json else "-"
    if name == "diff" and "output" not in options:
        options["dry_run"] = True  # otherwise the differing rows would be collected and never used
    result = command_named(name)(*places, **options)
    if has_no_destination and as_json:
        result.output = None
        result.warnings.append("The rows were not written, since --json has standard output. Add -o DEST.")
    if as_json:
        print(json.dumps(result.to_dict(), default=str))
    else:
        print(inert_block(script(result)) if sys.stdout.isatty() else script(result), end="")
        sys.stderr.write(render(result))
    return int(result.exit_code)
