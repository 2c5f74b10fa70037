"""Whether the rows of a version of a Delta table were later thrown away, going by the table's history."""

import re
from collections.abc import Callable, Mapping
from typing import Any

_REPLACING = re.compile("TRUNCATE|CLONE|(CREATE|REPLACE|CREATE OR REPLACE) TABLE.*")


def descends_from(version: int, current: int, commit_info: Callable[[int], Mapping[str, Any] | None]) -> bool:
    """False if the table was emptied, overwritten or restored to an earlier version since.

    `commit_info` gives None for a commit that log clean-up has removed.
    """
    while current > version and (info := commit_info(current)) is not None:
        operation, parameters = info.get("operation", ""), info.get("operationParameters") or {}
        is_filtered = parameters.get("predicate") not in (None, "[]", '["true"]')
        removes_rows = operation == "DELETE" or parameters.get("mode") == "Overwrite"
        if _REPLACING.fullmatch(operation) or (removes_rows and not is_filtered):
            return False
        current = int(parameters.get("version") or -1) if operation == "RESTORE" else current - 1
    return current >= version
