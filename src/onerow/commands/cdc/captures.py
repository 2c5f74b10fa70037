"""Logs whose events are wrapped by the tool that saved them. Each is rewritten line for line, so errors keep lines."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from onerow.backends.session import Session
from onerow.commands.cdc.formats import kcat, mongodb
from onerow.commands.cdc.formats.envelope import FAULT
from onerow.commands.cdc.formats.exact_json import Number, UnusableEventError, dumps, loads
from onerow.commands.cdc.request import Request
from onerow.io.files.file_set import DataFile
from onerow.io.files.spool import plain_file

_AIRBYTE = "_airbyte_data"
_START = 1 << 20  # bytes in which to look for a sign of a wrapper
_KCAT = rb'\A\W*topic"\s*:[^\n]*"offset"\s*:'
_SPANS_LINES = re.compile(rb"(\xef\xbb\xbf)?\s*(\[|\{\s*\n)")
_SIGNS = {
    "airbyte": rb'"_airbyte_data"\s*:',
    "debezium": _KCAT + rb'|"connector"\s*:\s*"mongodb"',
}
_DECODER, _TEXT = json.JSONDecoder(parse_float=Number), re.compile(r"\S")


def unwrapped(files: list[DataFile], request: Request, session: Session) -> list[DataFile]:
    """The files, each with a plain copy in which the events stand bare."""
    topics = kcat.Topics(request)

    def event_of(record: Any) -> Any:
        if request.format == "airbyte":
            data = record.pop(_AIRBYTE, {})
            return (loads(data) if isinstance(data, str) else data) | record
        message = record if kcat.is_message(record) else None
        record = topics.event(message) if message else record
        if mongodb.is_event(event := kcat.without_schema(record)):
            return mongodb.plain_event(event, message and kcat.key_of(message))
        return record

    copies = []
    for file in files:
        path = plain_file(file, session)
        with path.open("rb") as opened:
            start = opened.read(_START)
        if re.search(_SIGNS.get(request.format, _KCAT), start) and not _SPANS_LINES.match(start):
            path = _rewritten(path, session.scratch_file(), event_of)
        copies.append(replace(file, copy=path))
    return copies


def _rewritten(path: Path, copy: Path, event_of: Callable[[Any], Any]) -> Path:
    with (
        path.open(encoding="utf-8-sig", errors="surrogateescape", newline="\n") as lines,
        copy.open("w", encoding="utf-8", errors="surrogateescape", newline="\n") as target,
    ):
        target.writelines("".join(_events(line.strip(), event_of)) + "\n" for line in lines)
    return copy


def _events(line: str, event_of: Callable[[Any], Any]) -> Iterator[str]:
    """What is not JSON stays as it is, for the reader to reject."""
    start = 0
    while text := _TEXT.search(line, start):
        start = text.start()
        try:
            record, end = _DECODER.raw_decode(line, start)
        except (ValueError, RecursionError):
            yield line[start:]
            return
        try:
            yield dumps(event_of(record))
        except UnusableEventError as error:
            yield json.dumps({FAULT: str(error), "record": line[start:end]})
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):  # it lacks its tool's shape
            yield json.dumps({FAULT: "the record holds no event in JSON", "record": line[start:end]})
        start = end
