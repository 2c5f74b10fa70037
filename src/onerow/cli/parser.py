"""The command line, made from the library: a command's parameters are its arguments, and its options its flags."""

import argparse
import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NoReturn, get_args, get_origin

import onerow
from onerow.core.errors import InputError, counted, suggestion
from onerow.core.options import GROUPS, arguments_of, declared, flag, options_of
from onerow.jobs.lookup import command_named

_SECTIONS = {
    "find and explain": ("scan", "keys", "check", "diff"),
    "remove": ("dedupe", "undo", "runs", "erase"),
    "prevent": ("load", "snapshot", "cdc", "read", "enforce", "fingerprint"),
    "automate": ("run", "sql"),
}
_FOOTER = """\
onerow COMMAND --help               a command's options, with an example
onerow --completion bash|zsh|fish   a script that completes commands and options
onerow --version
"""
_TWO_DASHES = "\0--"  # stands in for the value --. No real argument can hold a NUL.
_SHORT_FLAGS = {"output": "-o", "key": "-k"}
# Shared options that a command takes with their group, but that its help leaves out, since they do nothing there.
_UNLISTED = {
    "enforce": ("ignore",),  # rows with a blank key, the only ones compared whole, are exempt from the index
    "read": (
        "decimal",
        "delimiter",
        "encoding",
        "extra_rows",
        "input_format",
        "records",
        "sheet",
        "skip_lines",
    ),  # for files
    "sql": ("on_tie",),  # a view cannot stop
}
_PLACES = {
    "source": "a file, a folder, a quoted glob, a table such as wh.duckdb::orders, or - for standard input",
    "target": "a table, such as wh.duckdb::orders or postgresql://host/db::sales.orders",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def commands() -> dict[str, list[str]]:
    """Every command, under the heading of its job."""
    placed = {name for names in _SECTIONS.values() for name in names}
    sections = {title: list(names) for title, names in _SECTIONS.items()}
    sections["automate"] += [name for name in onerow.COMMANDS if name not in placed]
    return sections


def summary_of(name: str) -> str:
    return (inspect.getdoc(command_named(name)) or "").splitlines()[0]


def overview() -> str:
    lines = ["usage: onerow COMMAND ...", "", str(onerow.__doc__), "Start with: onerow scan FILE"]
    for title, names in commands().items():
        lines += ["", f"{title}:", *(f"  {name:<12} {summary_of(name)}" for name in names)]
    return "\n".join([*lines, "", _FOOTER])


def parser_for(name: str) -> argparse.ArgumentParser:
    function = command_named(name)
    summary, _, example = (inspect.getdoc(function) or "").partition("Example:")
    places = arguments_of(function)
    usage = " ".join(map(_usage, places))
    parser = _Parser(
        prog=f"onerow {name}",
        usage=f"onerow {name} {usage} [options]",
        description=summary,
        epilog=f"example:{example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for item in places:
        help = get_args(item.annotation)[1] if get_origin(item.annotation) is Annotated else _PLACES[item.name]
        optional: dict[str, Any] = {} if item.default is item.empty else {"nargs": "?", "default": item.default}
        if item.kind is item.VAR_POSITIONAL:
            optional = {"nargs": "*", "default": []}
        parser.add_argument(item.name, metavar=_usage(item).strip("[.]"), help=help, **optional)
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")
    parser.add_argument("-v", "--verbose", action="store_true", help="log each step and statement, with its time")
    for title, options in _groups(options_of(function)):
        group = parser.add_argument_group(title.lower())
        for option, hint in options.items():
            flags = [_SHORT_FLAGS[option]] if option in _SHORT_FLAGS else []
            unlisted: dict[str, Any] = {"help": argparse.SUPPRESS} if option in _UNLISTED.get(name, ()) else {}
            group.add_argument(*flags, flag(option), dest=option, **_settings(*get_args(hint)) | unlisted)
    return parser


def parse(name: str, arguments: list[str]) -> tuple[list[Any], dict[str, Any]]:
    """A command's positional arguments and its options, with `json` and `verbose` among them if given."""
    parser = parser_for(name)
    namespace, extras = parser.parse_known_intermixed_args(list(_with_values_attached(parser, arguments)))
    for extra in extras:
        if re.match("--|-[A-Za-z]$", extra):
            known = [flag(option) for _, group in _groups(options_of(command_named(name))) for option in group]
            wrong = extra.partition("=")[0]
            raise InputError(
                f"{name} has no option {wrong}. {suggestion(wrong, [*known, '--json', '--verbose'], 'options')}"
            )
    if extras:
        raise InputError(
            f"{name} was given {counted(len(extras), 'more argument')} than it takes. Put quotes "
            "around a pattern such as 'exports/*.csv', and join columns with commas, as in --key a,b."
        )
    given = vars(namespace)
    places: list[Any] = []
    for item in arguments_of(command_named(name)):
        places += given.pop(item.name) if item.kind is item.VAR_POSITIONAL else [given.pop(item.name)]
    return places, given


def _with_values_attached(parser: argparse.ArgumentParser, arguments: list[str]) -> Iterator[str]:
    """Protect values such as -- and -,n/a, which argparse would drop or take for options."""
    takes_value = {name for action in parser._actions if action.nargs is None for name in action.option_strings}
    rest = arguments[::-1]
    while rest:
        word = rest.pop()
        if word in takes_value and rest and re.match("-(?!-?[A-Za-z])", rest[-1]):
            word += "=" + rest.pop()
        name, _, value = word.partition("=")
        yield f"{name}={_TWO_DASHES}" if name in takes_value and value == "--" else word


def _text(value: str) -> str:
    return "--" if value == _TWO_DASHES else value


def _usage(item: inspect.Parameter) -> str:
    name = item.name.upper()
    if item.kind is item.VAR_POSITIONAL:
        return f"[{name.removesuffix('S')}...]"
    return name if item.default is item.empty else f"[{name}]"


def _groups(options: type) -> Iterator[tuple[str, dict[str, Any]]]:
    """A command's own flags, and then those of each shared group, under the group's docstring."""
    flags = {name: hint for name, hint in declared(options).items() if get_origin(hint) is Annotated}
    shared = {
        group: {name: flags.pop(name) for name, hint in declared(group).items() if flags.get(name) == hint}
        for group in GROUPS
    }
    for group, members in ({options: flags} | shared).items():
        if members:
            yield group.__doc__ or "", members


def _settings(kind: Any, metavar: str, help: str) -> dict[str, Any]:
    settings: dict[str, Any] = {"help": help.replace("%", "%%")}
    if kind is bool:
        return settings | {"action": "store_true"}
    if get_origin(kind) is Literal:
        return settings | {"metavar": "|".join(get_args(kind))}
    if Sequence[str] in get_args(kind):  # so that a repeated --key adds to the key, rather than replacing it
        return settings | {"metavar": metavar, "action": "append", "type": _text}
    return settings | {"metavar": metavar, "type": kind if kind in (int, float) else _text}
