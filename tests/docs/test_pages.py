"""The manual's examples work. `pytest tests/docs -k training.md` runs one page; manual_examples.py has the rules."""

from pathlib import Path

import pytest

from manual_examples import examples_in, run_page
from small_budgets import small_budgets

ROOT = Path(__file__).parents[2]
RUN_BY_OTHER_TESTS = {
    "docs/platforms.md",  # training/test_slurm_script.py
}
PAGES = [page.relative_to(ROOT).as_posix() for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]]


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if p not in RUN_BY_OTHER_TESTS and examples_in(ROOT / p)])
def test_page(page, tmp_path):
    with small_budgets():
        run_page(ROOT / page, tmp_path)
