import re

import pytest

from tests.helpers import ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, ROOT / "templates/README.md", ROOT / "benchmarks/README.md"]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", re.sub("`[^`\n]*`", "", prose(page))):
        linked = page.parent / name if name else page
        assert linked.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(linked))
            assert anchor in [re.sub(r"[^\w\s-]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_leads_to_every_page():
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in (ROOT / "README.md").read_text()] == []
