import importlib
from pathlib import Path

import numpy as np
import pytest

import zoo_core

EXAMPLE = Path(__file__).parents[2] / "examples" / "flip_heuristic"


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module


def test_a_file_as_people_save_it_reads_like_a_clean_one_and_only_once(tmp_path, load):
    path, read = tmp_path / "messy.cnf", load("formulas").read
    path.write_bytes(b"\xef\xbb\xbfc caf\xe9\r\np cnf 3 3\r\n 1 -2\r\n3 0 2 2 0\r\n1 -1 0\r\n%\r\n0\r\n")
    assert read(path).clauses == [(1, -2, 3), (2,)]
    assert read(path) is read(path)


@pytest.mark.parametrize("text", ["", "1 2 3 4 0", "1 x 0", "1 0 0"])
def test_other_files_are_refused_by_name(tmp_path, load, text):
    (tmp_path / "bad.cnf").write_text(text)
    with pytest.raises(ValueError, match=r"bad\.cnf"):
        load("formulas").read(tmp_path / "bad.cnf")


def test_break_and_make_counts_foretell_what_a_flip_does(load):
    env = load("flips").Flips()
    observation, _ = env.reset(seed=0)
    for step in range(50):
        before, (breaks, _, makes, _) = len(env.unsatisfied), observation[step % 3]
        observation, *_ = env.step(step % 3)
        assert len(env.unsatisfied) == before + breaks - makes


@pytest.mark.slow
def test_the_learnt_heuristic_beats_a_random_one_on_unseen_formulas(tmp_path, load):
    formulas, compare, rng = load("formulas"), load("compare"), np.random.default_rng(1)
    paths = [tmp_path / f"{number:02}.cnf" for number in range(60)]
    for path in paths:
        formulas.write(formulas.planted(rng, variables=20, count=85), path)
    config = {"tasks": paths[:30], "strategy": "snes", "hidden": (), "population": 16}
    run = zoo_core.train(
        "es", f"{EXAMPLE / 'flips.py'}:Flips", out=tmp_path / "run", steps=80_000, config=config, eval_every=0
    )
    learnt, _ = compare.search(compare.learnt(run.run_dir), paths[30:], 1000)
    random, _ = compare.search(compare.random_flip, paths[30:], 1000)
    assert learnt.mean() < random.mean() / 2
