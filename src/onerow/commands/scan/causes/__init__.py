"""One detector a cause. Each module has `detect(case)`, which gives a finding or None."""

from onerow.commands.scan.case import Case, Finding
from onerow.commands.scan.causes import (
    blank_keys,
    exact_copies,
    fan_out,
    full_snapshots,
    key_spelling,
    overlapping_window,
    possible_line_items,
    replayed_batch,
    unstable_key,
    updated_rows,
)

# The more particular a cause, the earlier it claims its rows.
DETECTORS = (
    unstable_key,
    key_spelling,
    full_snapshots,
    replayed_batch,
    overlapping_window,
    fan_out,
    updated_rows,
    possible_line_items,
    exact_copies,
    blank_keys,
)


def findings_of(case: Case) -> list[Finding]:
    """Most rows first, but a wrong key before all."""
    found = [finding for detector in DETECTORS if (finding := detector.detect(case))]
    return sorted(found, key=lambda finding: (finding.cause != "unstable_key", -finding.rows))
