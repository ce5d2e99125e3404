"""Links in the docs, and the sources' mentions of the docs, lead somewhere."""

import re

from selftests.rig import build
from selftests.rig.manual import PAGES

SOURCES = ["nsutil", "policy", "proto", "scripts", "selftests", "supervisor", ".ci"]
# Copies of a release's files name that release's pages.
RELEASED = build.TOP / "selftests/e2e/data/released"


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them from headings."""
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}


def links(page):
    """The file and the anchor of each relative link."""
    return [((page.parent / path).resolve() if path else page, anchor)
            for path, anchor in re.findall(r"\]\(([^:#)]*)(?:#([^)]*))?\)", prose(page))]


def test_every_link_resolves():
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert found
    assert [(page, file, anchor) for page, file, anchor in found
            if not file.exists() or (anchor and anchor not in anchors(file))] == []


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links(build.TOP / "README.md")}
    assert set(build.TOP.glob("docs/**/*.md")) - listed == set()


def test_every_page_that_the_sources_name_exists():
    files = [path for folder in SOURCES for path in (build.TOP / folder).rglob("*")
             if path.is_file() and "__pycache__" not in path.parts and RELEASED not in path.parents]
    named = [(path, name) for path in [build.TOP / "Makefile", *files]
             for name in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(errors="replace"))]
    assert named
    assert [(path, name) for path, name in named if not (build.TOP / name).exists()] == []
