"""The commands and files of docs/plugins.md, for the tests that follow it."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def blocks():
    """(language, text) of each code block, in order. A block's title becomes a comment on its first line."""
    page = (ROOT / "docs" / "plugins.md").read_text("utf-8")
    found = re.findall(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', page, re.M | re.S)
    return [(language, f"# {title}\n{text}" if title else text) for language, title, text in found]


def write_block(text, folder):
    """A Python block's first line names its file."""
    name, _, continued = text.splitlines()[0].removeprefix("# ").partition(", ")
    with (folder / name).open("a" if continued else "x", encoding="utf-8") as file:
        file.write(text)
