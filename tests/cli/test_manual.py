"""The manual says what the program does."""

import re
import shutil

import pytest

from tests.support import reference
from tests.support.guides import ROOT, follow

needs_bash = pytest.mark.skipif(not shutil.which("bash"), reason="the pages' commands are written for a POSIX shell")
PAGES = sorted((ROOT / "docs").rglob("*.md"))


@pytest.mark.slow
@needs_bash
@pytest.mark.parametrize(
    "page",
    [
        "guides/inflated-ads.md",
        "guides/excel-export.md",
        "guides/revenue-too-high.md",
        "jobs.md",
        "joins.md",
        "undo.md",
        "erase.md",
    ],
)
def test_a_page_can_be_followed(page, tmp_path):
    follow(page, tmp_path)


@pytest.mark.slow
@needs_bash
def test_the_postgres_guide_can_be_followed(postgres, tmp_path):
    follow("guides/postgres-customers.md", tmp_path, SHOP_URL=postgres.address)


def test_the_command_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "run python -m tests.support.reference"


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
