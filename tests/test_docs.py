"""The manual says what the code does."""

import re
from pathlib import Path

import pytest

from docs.generate import TABLES, current

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_generated_tables_are_current(page):
    written = page.read_text("utf-8")
    assert current(written) == written, "run `make docs`"


def test_each_generated_table_stands_once():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert sorted(re.findall(r"<!-- generated: (\w+) -->", manual)) == sorted(TABLES)


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text("utf-8")))
    assert listed == {page.name for page in PAGES[1:]}
