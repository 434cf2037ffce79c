"""The manual builds as a site with a whole reference, and a fault in it fails the build."""

import html
import re
from pathlib import Path

import pytest
import typer

from docs_site import reference
from docs_site.building import build
from zoo_core.cli.app import app
from zoo_core.registry import references
from zoo_core.registry.discovery import installed

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    out = tmp_path_factory.mktemp("manual")
    return out / "site", build(ROOT, out)


@pytest.mark.slow
def test_the_manual_builds_with_no_fault(built):
    assert built[1] == []


def words_by_heading(page):
    pieces = re.split(r'<h\d id="([^"]+)"', page)
    words = [set(re.findall(r"\w+", html.unescape(re.sub(r"<[^>]+>", " ", piece)))) for piece in pieces[2::2]]
    return dict(zip(pieces[1::2], words, strict=True))


@pytest.mark.slow
def test_the_reference_shows_every_public_name_with_its_fields_and_arguments(built):
    page = (built[0] / "reference/python.html").read_text("utf-8")
    entries = words_by_heading(page)
    for piece in page.split('<h3 id="')[1:]:  # a config's fields are in a table
        owner = piece.partition('"')[0]
        entries |= {f"{owner}.{field}": set() for field in re.findall(r"<tr>\s*<td><code>(\w+)</code>", piece)}
    pinned = re.findall(r"(?m)^(zoo_(?:core|es\.strategies)\.[\w.]+)(?:\((\w+)|$)", reference.PINNED_API.read_text())
    assert len(pinned) > 1000
    assert [path for path in entries if re.search(r"\._(?!_call__)|\.model_config", path)] == []
    assert {path for path, _ in pinned} - entries.keys() == set()
    arguments = [(path, name) for path, name in pinned if name and f"{path}.{name}" not in entries]  # or else fields
    assert [(path, name) for path, name in arguments if name not in entries[path]] == []


def test_the_reference_has_every_command_and_algorithm():
    sections = dict(re.findall(r"(?ms)^## (.+?)$(.*?)(?=^## |\Z)", reference.commands() + reference.algorithms()))
    for name, command in typer.main.get_command(app).commands.items():
        flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")]
        assert [flag for flag in flags if f"`{flag}" not in sections[f"zoo {name}"]] == []
    for entry in installed().entries("algorithm"):
        fields = references.load(entry.spec.config).model_fields
        assert [field for field in fields if f"| `{field}` |" not in sections[entry.spec.name]] == []
    assert "| `gamma` | `0.99` |" in sections["ppo"]
    assert "| `cartpole` | `CartPole-v*` | `steps=" in sections["ppo"]


def test_everything_in_the_tables_of_the_reference_has_a_meaning():
    text = "".join(part() for part in (reference.commands, reference.settings, reference.algorithms, reference.python))
    rows = [line.removesuffix("|").split(" | ") for line in text.splitlines() if line.startswith("| `")]
    assert len(rows) > 500
    assert [row[0] for row in rows if re.match(r" *($|\*Allowed|It can be repeated|It is required)", row[-1])] == []


FAULTY = """# Home

[Good](other.md#there), [a file](../code/a.py),
[no page](gone.md), [no heading](other.md#gone), [no file](../code/b.py).

<img src="http://127.0.0.1/picture.png">

A list:
- with no blank line before it
"""


@pytest.mark.slow
def test_each_kind_of_fault_is_found(tmp_path):
    files = {"mkdocs.yml": "site_name: x\nuse_directory_urls: false\ntheme: {font: false}\nnav: [index.md]\n"}
    files |= {"docs/index.md": FAULTY, "docs/other.md": "# Other\n## There\n", "code/a.py": "print(12345)\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    faults = build(tmp_path, tmp_path / "out")
    expected = [
        "`nav`",
        "blank line",
        "no gone.",
        "other.html#gone",
        "code/b.py",
        "from the network",
        "Zensical failed",
    ]
    assert len(faults) == len(expected)
    assert [word for word, fault in zip(expected, faults, strict=True) if word not in fault] == []
    assert "12345" in (tmp_path / "out/site/repository/code/a.py.html").read_text()
