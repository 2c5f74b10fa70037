"""A shell script that completes commands, options and their choices, with no call back into Python."""

import argparse

import shtab

from onerow.cli.parser import commands, parser_for, summary_of
from onerow.core.errors import InputError

SHELLS = ("bash", "zsh", "fish")


def script(shell: str) -> str:
    if shell not in SHELLS:
        raise InputError(f"--completion needs a shell, one of: {', '.join(SHELLS)}.")
    root = argparse.ArgumentParser(prog="onerow")
    root.add_argument("--version", action="store_true", help="print the version")
    root.add_argument("--completion", choices=SHELLS, help="print a script that completes commands and options")
    subparsers = root.add_subparsers()
    for names in commands().values():
        for name in names:
            command = subparsers.add_parser(name, help=summary_of(name), parents=[parser_for(name)], add_help=False)
            for action in command._actions:
                if "|" in str(action.metavar):
                    action.choices = str(action.metavar).split("|")
                elif action.metavar in ("DEST", "FILE") or not action.option_strings:
                    action.complete = shtab.FILE  # type: ignore[attr-defined]
    return shtab.complete(root, shell)
