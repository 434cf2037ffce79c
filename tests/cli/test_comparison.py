"""Run this file to write the table in docs/algorithms/README.md again."""

import json
from pathlib import Path

from typer.testing import CliRunner

from zoo_core.cli.app import app

PAGE = Path(__file__).parents[2] / "docs" / "algorithms" / "README.md"


def described():
    result = CliRunner().invoke(app, ["describe", "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["algorithms"]


def page_with_current_table():
    rows = described()
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return PAGE.read_text().partition("| Algorithm |")[0] + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def test_the_table_follows_the_declarations():
    rows = {row["Algorithm"]: row for row in described()}
    assert [rows[name]["Replay and HER"] for name in ("rainbow", "pqn")] == ["yes", "no"]
    assert [rows[name]["Memory"] for name in ("ppo", "dqn")] == ["yes", "no"]
    assert "bounded continuous" in rows["sac"]["Actions"]
    assert rows["a3c"]["Repeats exactly"] == "with one worker"


def test_the_docs_have_the_current_table():
    assert PAGE.read_text() == page_with_current_table(), "Run python tests/cli/test_comparison.py"


if __name__ == "__main__":
    PAGE.write_text(page_with_current_table())
