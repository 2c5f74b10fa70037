"""The report of `scan`, which fits one screen."""

import textwrap
from collections.abc import Iterator

from onerow.commands.scan.case import Inflation, JoinFinding
from onerow.commands.scan.command import ScanResult
from onerow.commands.scan.question import Answer
from onerow.core.errors import counted, listed
from onerow.core.terminal import percent

WIDTH = 100
MOST_MEASURES = 4
TITLES = {
    "replayed_batch": "A batch was loaded again",
    "overlapping_window": "Syncs overlap",
    "full_snapshots": "Every load is a full copy",
    "updated_rows": "Updates were appended",
    "unstable_key": "The key is unstable",
    "fan_out": "One field multiplies rows",
    "join_fan_out": "A join repeats rows",
    "double_submitted": "Rows were submitted twice",
    "overlapping_versions": "Versions overlap in time",
    "possible_line_items": "Repeats that are probably real",
    "exact_copies": "Exact copies",
    "key_spelling": "Keys are spelt in several ways",
    "blank_keys": "Rows without a key",
}


def lines(result: ScanResult) -> Iterator[str]:
    yield f"{result.source}: {verdict(result)}"
    yield identity(result)
    yield from textwrap.wrap(followed(result), WIDTH)
    if result.findings:
        yield from ("", "Why")
    for finding in result.findings:
        yield f"  {TITLES[finding.cause]} ({finding.cause}, {counted(finding.rows, 'row')})"
        yield from textwrap.wrap(finding.evidence, WIDTH, initial_indent="    ", subsequent_indent="    ")
    if result.arrived:
        yield f"  {arrival(result)}"
    if result.fix and result.inflation:
        yield from ("", "What it costs", *_costs(result.inflation))
    if result.question:
        yield from ("", *textwrap.wrap(result.question, WIDTH))
    for answer in result.answers:
        yield from (
            f"  {answer.meaning}.",
            f"    {outcome(answer)}",
            *([f"    {answer.command}"] if answer.command else []),
        )
    if commands := steps(result):
        yield ""
    for title, command in commands:
        yield from (title, *(f"  {line}" for line in command.split("\n")))
    yield from (f"Wrote {path}." for path in (result.html, result.jobs) if path)


def verdict(result: ScanResult) -> str:
    if result.verdict == "clean":
        return f"clean. There are no duplicates in {counted(result.rows, 'row')}."
    if relations := _repeating_relations(result):
        return f"{'' if result.fix else 'unsure. '}Rows are counted more than once, through {relations}."
    if not result.duplicates:
        return f"unsure. No duplicates are certain in {counted(result.rows, 'row')}."
    doubt = "may be" if result.question else "is" if result.duplicates == 1 else "are"
    noun = "a duplicate" if result.duplicates == 1 else "duplicates"
    share = f"{result.duplicates:,} of {result.rows:,} rows ({percent(result.duplicates, result.rows)})"
    return f"{'unsure. ' if result.question else ''}{share} {doubt} {noun}."


def _repeating_relations(result: ScanResult) -> str:
    return listed(dict.fromkeys(finding.relation for finding in result.findings if isinstance(finding, JoinFinding)))


def followed(result: ScanResult) -> str:
    if result.not_followed:
        return f"Its SQL could not be followed, so a join may still inflate its totals: {result.not_followed}."
    if result.joins and not _repeating_relations(result):
        return f"Its SQL repeats no measure ({counted(result.joins, 'join or union', 'joins or unions')} followed)."
    return ""


def identity(result: ScanResult) -> str:
    if _repeating_relations(result):
        return f"{counted(result.joins, 'join or union was', 'joins or unions were')} followed."
    if not result.key:
        return "No key was found, so whole rows were compared."
    order = listed(name.removeprefix(":") for name in result.order_by)
    newest = f"; the newest is the last by {order}" if order and result.fix else ""
    basis = result.basis or ("That key is unique in all rows" if result.verdict == "clean" else "")
    stands = "may stand" if result.question and not result.basis else "stands"
    return f"One row {stands} for one {' + '.join(result.key)}{newest}." + (f" {basis}." if basis else "")


def arrival(result: ScanResult) -> str:
    if not (arrived := result.arrived):
        return ""
    when = f"with {arrived.first}" if arrived.first == arrived.last else f"from {arrived.first} to {arrived.last}"
    return f"The repeats arrived {when} (by {arrived.by.removeprefix(':')})."


def outcome(answer: Answer) -> str:
    totals = list(answer.totals.items())[:MOST_MEASURES]
    shown = (f"{name} {_amount(total, Inflation(total, total))}" for name, total in totals)
    return "; ".join([counted(answer.rows, "row"), *shown])


def steps(result: ScanResult) -> list[tuple[str, str]]:
    """What to run, under headings."""
    action = "Use this query instead" if _repeating_relations(result) else "Fix it"
    commands = [(action, result.fix), ("From now on, load like this", result.prevention)]
    return [(title, command) for title, command in commands if command and result.fix]


def amounts(total: Inflation) -> list[str]:
    return [_amount(value, total) for value in (total.stored, total.deduplicated)]


def overstatement(total: Inflation) -> str:
    return _amount(total.stored - total.deduplicated, total)


def _amount(value: float, like: Inflation) -> str:
    if isinstance(like.stored, int) and isinstance(like.deduplicated, int):
        return f"{value:,}"
    return f"{value:,.2f}" if abs(like.stored) >= 1 else f"{value:.3g}"


def excess(total: Inflation) -> str:
    if total.deduplicated <= 0 or total.stored == total.deduplicated:
        return ""
    ratio = total.stored / total.deduplicated
    return f"{ratio:.1f}x" if ratio >= 2 else f"{ratio - 1:+.1%}"


def _costs(inflation: dict[str, Inflation]) -> Iterator[str]:
    rows = [(name, *amounts(total), excess(total)) for name, total in list(inflation.items())[:MOST_MEASURES]]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for name, stored, true, by in rows:
        yield f"  {name:<{widths[0]}}  {stored:>{widths[1]}}, should be {true:>{widths[2]}}" + (
            f"  ({by})" if by else ""
        )
    if len(inflation) > MOST_MEASURES:
        yield f"  and {len(inflation) - MOST_MEASURES} more, in --json and --html"
