"""Finds what is wrong with a built site, from the HTML that a reader gets."""

import os
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit

_UNRENDERED = re.compile(r"\n *(?:[-*] |\d+\. |\|)|^\|")


class _Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors: set[str] = set()
        self.links: list[str] = []
        self.resources: list[str] = []
        self.unrendered: list[str] = []
        """Lists and tables that a git host shows as such, and that Python-Markdown took for prose."""
        self._in_prose = False
        self._in_code = 0
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value for name, value in attrs if value}
        self._in_prose |= tag == "article"
        self._in_code += tag == "code"
        self.anchors |= {values["id"]} if "id" in values else set()
        if address := values.get("src") or values.get("href"):
            (self.links if tag == "a" else self.resources).append(address)

    def handle_endtag(self, tag: str) -> None:
        self._in_prose &= tag != "article"
        self._in_code -= tag == "code"

    def handle_data(self, data: str) -> None:
        if self._in_prose and not self._in_code and (found := _UNRENDERED.search(data)):
            self.unrendered.append(data[found.start() :].strip().splitlines()[0])


def faults_in_site(site: Path) -> Iterator[str]:
    # A server may show 404.html at any depth, so its links begin at the server's root.
    pages = {path: _Page(path) for path in sorted(site.rglob("*.html")) if path.name != "404.html"}
    for path, page in pages.items():
        name = path.relative_to(site).as_posix()
        for text in page.unrendered[:1]:
            yield f"{name}: a list or table needs a blank line before it, or an indent of 4: {text}"
        for address in dict.fromkeys((*page.links, *page.resources)):
            url = urlsplit(address)
            target = Path(os.path.normpath(path.parent / unquote(url.path))) if url.path else path
            if url.scheme or url.netloc:
                if address in page.resources:
                    yield f"{name}: it fetches {address} from the network"
            elif not target.exists() or not target.is_relative_to(site):
                yield f"{name}: there is no {address}"
            elif url.fragment and target in pages and unquote(url.fragment) not in pages[target].anchors:
                yield f"{name}: there is no heading for {address}"


def pages_not_in_navigation(root: Path) -> Iterator[str]:
    listed = re.findall(r"[\w/-]+\.md", (root / "mkdocs.yml").read_text("utf-8"))
    for page in sorted((root / "docs").rglob("*.md")):
        if (name := page.relative_to(root / "docs").as_posix()) not in listed:
            yield f"{name}: it is not under `nav` in mkdocs.yml"
