"""The result of `check` as JUnit XML, which CI services show as a list of tests."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree import ElementTree as xml

from onerow.commands.check.command import CheckResult
from onerow.commands.check.many import TableCheck
from onerow.core import atomic
from onerow.core.terminal import inert, render

_COUNTERS = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def write_junit(target: Path, result: CheckResult, sources: Iterable[Path]) -> None:
    root = xml.Element("testsuites")
    suite = xml.SubElement(root, "testsuite", name=_text(f"onerow check {result.source}"))
    tables: Sequence[CheckResult] = result.tables or [result]
    for table in tables:
        name = table.name if isinstance(table, TableCheck) else table.source
        case = xml.SubElement(suite, "testcase", classname=_text(result.source), name=_text(name))
        if isinstance(table, TableCheck) and table.reason:
            xml.SubElement(case, table.status, message=_text(table.reason))
        elif not table.passed:
            xml.SubElement(case, "failure", message=_text(next(table.lines()))).text = _text(render(table))
    suite.set("tests", str(len(suite)))
    for tag, counter in _COUNTERS.items():
        suite.set(counter, str(len(suite.findall(f"testcase/{tag}"))))
    xml.indent(root)
    with atomic.replacing(target, sources) as draft:
        xml.ElementTree(root).write(draft, encoding="utf-8", xml_declaration=True)


def _text(text: str) -> str:
    """XML has no way to write control characters, or these."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", inert(text))
