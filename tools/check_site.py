"""Fail if the built site has a dead link, a formula left as TeX, or a page that nothing lists."""

import sys
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

SITE = Path(__file__).resolve().parent.parent / "_docs"


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors: set[str | None] = {""}
        self.links: set[str] = set()
        self.raw_formulas = 0
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        self.anchors.add(given.get("id"))
        self.links.add(given.get("href") or given.get("src") or "")
        # Pandoc leaves a formula that it cannot turn into MathML in such a span.
        self.raw_formulas += tag == "span" and "math" in (given.get("class") or "").split()


def problems(pages: dict[Path, Page]) -> list[str]:
    found, listed = [], set()
    for path, page in pages.items():
        name = path.relative_to(SITE)
        if page.raw_formulas:
            found.append(f"{name}: {page.raw_formulas} formulas are left as TeX")
        for link in sorted(page.links):
            url = urlsplit(link)
            if url.scheme or url.netloc:
                continue
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            if path == SITE / "index.html":
                listed.add(target)
            lost = target in pages and unquote(url.fragment) not in pages[target].anchors
            if lost or not target.exists() or target.suffix in (".ipynb", ".qmd"):
                found.append(f"{name}: dead link to {link}")
    return found + [f"{p.relative_to(SITE)}: not in the sidebar" for p in pages.keys() - listed]


def main() -> None:
    pages = {path: Page(path) for path in sorted(SITE.rglob("*.html"))}
    if not pages:
        sys.exit("There is no site in _docs. Build it with make docs.")
    if found := problems(pages):
        sys.exit("\n".join(found))
    print(f"{len(pages)} pages, no dead link. To read them: python -m http.server -d _docs")


if __name__ == "__main__":
    main()
