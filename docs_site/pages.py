"""Gathers the site's Markdown: the manual, with its reference filled in, and whatever else it links to.

The manual is written to be read on a git host too, where a link can lead to any file. Here such a file gets a page.
"""

import os
import re
import shutil
from pathlib import Path

from docs_site import reference

_GENERATED = re.compile(r"(?s)<!-- generated: (\w+) -->.*")
_CODE_OR_LINK = re.compile(r"(?ms)^ *(`{3,}).*?^ *\1 *$|`[^`\n]+`|\]\((?P<path>[^)#:\s]+)(?P<anchor>#[^)\s]*)?\)")
_SOURCES = (".py", ".toml", ".yaml", ".json")
_IMAGES = (".svg", ".png")


def gather_pages(root: Path, out: Path) -> None:
    shutil.copytree(root / "docs", out)
    waiting, done = set((root / "docs").rglob("*.md")), set()
    while waiting:
        done.add(source := waiting.pop())
        (page := out / _place(source, root)).parent.mkdir(parents=True, exist_ok=True)
        if source.suffix in _IMAGES:
            shutil.copy(source, page)
            continue
        text, linked = _relinked(_markdown(source, root), source, root)
        page.write_text(text, "utf-8")
        waiting |= linked - done


def _place(source: Path, root: Path) -> Path:
    if source.is_relative_to(root / "docs"):
        return source.relative_to(root / "docs")
    place = "repository" / source.relative_to(root)
    if source.is_dir():
        return place / "README.md"
    return place if source.suffix in (".md", *_IMAGES) else place.with_name(f"{place.name}.md")


def _markdown(source: Path, root: Path) -> str:
    name = source.relative_to(root).as_posix()
    if source.is_dir():
        readme = source / "README.md"
        text = readme.read_text("utf-8") if readme.exists() else f"# {name}\n"
        files = sorted(path.relative_to(source).as_posix() for path in source.rglob("*") if path.suffix in _SOURCES)
        listed = "".join(f"- [{file}]({file})\n" for file in files if "runs" not in file.split("/"))
        return f"{text}\n## Files\n\nThese are in `{name}` in the repository.\n\n{listed}"
    text = source.read_text("utf-8")
    if source.suffix != ".md":
        return f"---\nsearch:\n  exclude: true\n---\n# `{name}`\n\n````{source.suffix[1:]}\n{text}````\n"
    return _GENERATED.sub(lambda marker: getattr(reference, marker[1])(), text)


def _relinked(text: str, source: Path, root: Path) -> tuple[str, set[Path]]:
    """The text with its links leading to places in the site, and the files that they lead to."""
    linked = set()

    def relink(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        target = Path(os.path.normpath((source if source.is_dir() else source.parent) / match["path"]))
        if not target.exists() or not target.is_relative_to(root):
            return match[0]  # and the build reports it
        in_manual = target.is_relative_to(root / "docs")
        if in_manual and target.is_dir():
            target /= "README.md"
        elif not in_manual:
            linked.add(target := target.parent if target.name == "README.md" and target.parent != root else target)
        path = Path(os.path.relpath(_place(target, root), _place(source, root).parent))
        return f"]({path.as_posix()}{match['anchor'] or ''})"

    return _CODE_OR_LINK.sub(relink, text), linked
