"""What the manual points to exists."""

import re

import pytest
from manual import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def links(page):
    """The file and the anchor of each local link."""
    for target in re.findall(r"\]\(([^)\s:]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page.resolve(), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists()
        assert not anchor or anchor in anchors(file)
    for path in re.findall(r"\b(?:macros|tests|rootpval)/[\w/.]*\w", page.read_text(encoding="utf-8")):
        assert (PROJECT / path).exists()


def test_every_page_and_figure_is_linked():
    linked = {file for page in PAGES for file, _ in links(page)}
    assert not {path.resolve() for path in [*PAGES[1:], *PROJECT.glob("docs/figures/*.png")]} - linked
