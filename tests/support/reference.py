"""Writes docs/commands.md from the command line's own parsers: python -m tests.support.reference"""

import argparse
from textwrap import dedent

from onerow.cli.parser import commands, parser_for
from onerow.core.options import GROUPS
from tests.support.guides import ROOT

PAGE = ROOT / "docs" / "commands.md"
SHARED = [group.__doc__.lower() for group in GROUPS]
OPENING = """\
<!-- Generated from the code: python -m tests.support.reference -->
# Commands

Rows go to standard output, and reports and progress to standard error. Every command takes `--json`, which prints its
report as one object on standard output, and `-v`, which [logs](python.md#logging) each step and statement.
The options have the same names in [Python](python.md) and in [jobs](jobs.md).

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | `check` or `diff` found something |
| 2 | A bad request or bad data |
| 3 | The engine, the connection or the disk failed |

| Shell | To complete commands and options |
|---|---|
| bash | `eval "$(onerow --completion bash)"` in `~/.bashrc` |
| zsh | `onerow --completion zsh > _onerow`, in a folder of `$fpath` |
| fish | `onerow --completion fish > ~/.config/fish/completions/onerow.fish` |
"""


def page():
    shared = {title: {} for title in SHARED}
    index = [(title.capitalize(), ", ".join(f"[`{n}`](#{n})" for n in names)) for title, names in commands().items()]
    parts = [OPENING, _table(("To", "Use"), index)]
    for names in commands().values():
        for name in names:
            parts += _command(name, shared)
    parts.append("## Shared options\n")
    for title, rows in shared.items():
        parts += [f"### {title.capitalize()}\n", _table(("Option", "Meaning"), rows.values())]
    return "\n".join(parts)


def _command(name, shared):
    """Its section. The shared options that it takes are added to `shared`."""
    parser, own, links = parser_for(name), [], []
    for group in parser._action_groups:
        rows = {
            action.option_strings[-1] if action.option_strings else action.dest: _row(action)
            for action in group._group_actions
            if action.help != argparse.SUPPRESS and action.dest not in ("help", "json", "verbose")
        }
        if group.title in shared:
            shared[group.title] |= rows
            flags = " ".join(f"`{flag}`" for flag in rows)
            links.append(f"- [{group.title.capitalize()}](#{group.title.replace(' ', '-')}): {flags}\n")
        else:
            own += rows.values()
    example = dedent(parser.epilog.removeprefix("example:")).strip()
    return [
        f"## {name}\n\n`{parser.usage}`\n\n{parser.description.strip()}\n\n```sh\n{example}\n```\n",
        _table(("Argument", "Meaning"), own),
        "".join(links),
    ]


def _row(action):
    typed = " ".join(filter(None, [", ".join(action.option_strings), action.metavar]))
    return f"`{typed}`", action.help.replace("%%", "%").replace("*", r"\*")


def _table(header, rows):
    lines = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in [header, *rows])
    return next(lines) + "|---|---|\n" + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
