"""The one question that an unsure verdict asks, and what follows from each answer."""

from dataclasses import dataclass

from onerow.commands.scan.case import Case
from onerow.commands.scan.examine import Examination
from onerow.commands.scan.fixes import Fixes
from onerow.commands.scan.validity import Overlaps
from onerow.core.errors import listed
from onerow.profiling.explanation import Explanation, names


@dataclass(frozen=True)
class Answer:
    meaning: str
    key: list[str]
    rows: int  # that are real
    totals: dict[str, float]
    command: str | None


def question_of(examined: Examination) -> tuple[str, list[Answer]]:
    """The answer "yes" removes more rows."""
    case, rival = examined.case, examined.reading.rival
    other = examined.count(rival) if rival.duplicates else None
    yes, no = (other, None) if other and not case.duplicates else (case, other)
    if no:
        otherwise = _removing(no, f"No: only {_what_goes(no.explanation)} go")
    else:
        real = rival if yes is case else case.explanation
        meaning = "No: every row is real" + (f", one for each {_joined(real)}" if real.key and real.is_unique else "")
        otherwise = _keeping(case, meaning, names(real.key), Fixes(case).confirmation(real))
    return _question(yes), [_removing(yes, f"Yes: {_what_goes(yes.explanation)} go"), otherwise]


def overlap_question(case: Case, overlaps: Overlaps) -> tuple[str, list[Answer]]:
    thing, key = " + ".join(names(overlaps.thing)), names(case.explanation.key)
    repair = f"Yes: no row goes, but each {overlaps.end.name} should be at most the next {overlaps.start.name}"
    return f"Should each {thing} have only one version at a time?", [
        _keeping(case, repair, key, None),
        _keeping(case, "No: the table is clean", key, Fixes(case).confirmation(case.explanation)),
    ]


def _question(case: Case) -> str:
    explanation = case.explanation
    if explanation.row_ids and case.copies.are_replayed:
        return f"Are rows that are equal but for {listed(names(explanation.row_ids))} copies?"
    key, stamp, differing = _joined(explanation), explanation.stamp, explanation.conflicts.varying()
    if explanation.within and stamp:
        return f"Is a row that repeats another within {explanation.within} seconds by {stamp.name} a double submission?"
    if explanation.multivalued:
        return f"Should each {key} have one row, with all its values of {listed(names(differing))} in a list?"
    if differing:
        return f"Should each {key} have only one row, although its rows differ in {listed(names(differing), 3)}?"
    if stamp and explanation.key:
        by = stamp.name.removeprefix(":")
        return f"Are the rows of one {key} versions of one thing, so that only the newest by {by} counts?"
    if stamp:
        return f"Does {stamp.name} only say when a row was loaded, so that rows equal in all else are copies?"
    if explanation.loose:
        return f"Are values of {key} the same if they differ only in case or spaces?"
    return "Are identical rows copies, rather than real repeats such as several units on one order?"


def _what_goes(explanation: Explanation) -> str:
    if explanation.within:
        return "the later submissions"
    if explanation.multivalued:
        return "the values are gathered, and the extra rows"
    if explanation.conflicts.varying():
        return f"all rows but one of each {_joined(explanation)}"
    return f"the older rows of each {_joined(explanation)}" if explanation.versions.varying() else "the copies"


def _removing(case: Case, meaning: str) -> Answer:
    totals = {name: total.deduplicated for name, total in case.inflation.items()}
    return Answer(meaning, names(case.explanation.key), case.tally.rows() - case.duplicates, totals, Fixes(case).fix())


def _keeping(case: Case, meaning: str, key: list[str], command: str | None) -> Answer:
    return Answer(meaning, key, case.tally.rows(), {name: t.stored for name, t in case.inflation.items()}, command)


def _joined(explanation: Explanation) -> str:
    return " + ".join(names(explanation.key))
