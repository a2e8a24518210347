from urllib.parse import unquote, urlsplit

from testbed.manual import CONTRIBUTING, PAGES, README, ROOT, anchors, links


def test_every_relative_link_and_anchor_resolves():
    broken, known = [], {page: anchors(page) for page in PAGES}
    for page in (*PAGES, CONTRIBUTING, ROOT / "AGENTS.md", ROOT / "CHANGELOG.md"):
        for link in links(page):
            if (parts := urlsplit(link)).scheme:
                continue
            target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
            if not target.exists() or (parts.fragment and parts.fragment not in known.get(target, ())):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert not broken


def test_the_index_has_every_page():
    rows = [line for line in README.read_text().splitlines() if line.startswith("|")]
    assert [
        page.name for page in PAGES[1:] if sum(f"({page.relative_to(ROOT)})" in row for row in rows) != 1
    ] == []
