import csv
import json

import numpy as np
import pandas as pd
import pytest

import zoo_core
from saved_policy_worlds import Sampled, short_run
from zoo_core.api import InputError, RunInfo
from zoo_core.training.observers.csv_file import Csv


def written(folder, *lines, tail=""):
    folder.mkdir(parents=True)
    (folder / "run.json").write_text("{}")
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + tail)
    return folder


@pytest.fixture
def runs(tmp_path):
    first = written(tmp_path / "a" / "0", {"step": 1, "loss": 3}, {"step": 2, "eval/return": 5}, tail='{"step": 3, "lo')
    return first, written(tmp_path / "_$b$" / "0", {"step": 4, "eval/return": 7})


def test_a_runs_metrics_are_a_table_that_pandas_takes(runs):
    expected = pd.DataFrame({"step": [1, 2], "eval/return": [np.nan, 5], "loss": [3, np.nan]})
    pd.testing.assert_frame_equal(pd.DataFrame(zoo_core.read_metrics(runs[0])), expected)


def test_several_runs_are_told_apart(runs, tmp_path):
    assert zoo_core.read_metrics(runs)["run"].tolist() == ["a/0", "a/0", "_$b$/0"]
    assert zoo_core.read_metrics(tmp_path)["step"].tolist() == [4, 1, 2]
    assert zoo_core.read_metrics({"new": runs[1]})["run"].tolist() == ["new"]
    with pytest.raises(InputError, match="no run in"):
        zoo_core.read_metrics(tmp_path / "gone")


def test_a_plot_has_a_line_for_each_run(runs, tmp_path):
    figure = zoo_core.plot(runs, out=tmp_path / "plot.png")
    (axes,) = figure.axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[2, 5]], [[4, 7]]]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["a/0", "_$b$/0"]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="Did you mean 'eval/return'"):
        zoo_core.plot(runs, "eval/returns")


def test_the_csv_holds_the_whole_run_after_a_resume(tmp_path):
    run = short_run(tmp_path, observers=["csv"], eval_every=32, eval_episodes=1)
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 40, "lost": 1}\n')  # as if it had been killed after its checkpoint
    result = zoo_core.resume(run, steps=64, env=Sampled)
    table = pd.read_csv(run / "metrics.csv")
    pd.testing.assert_frame_equal(
        table, pd.DataFrame(zoo_core.read_metrics(result)), check_like=True, check_dtype=False
    )
    assert table["step"].tolist() == [16, 32, 48, 64]
    settings = dict(csv.reader((run / "settings.csv").read_text().splitlines()))
    assert (settings["steps"], settings["config.num_envs"]) == ("64", "2")


def test_a_spreadsheet_takes_a_users_text_as_text(tmp_path):
    observer = Csv()
    observer.start(RunInfo(tmp_path, {"env_args": {"name": "=1+1", "low": -1}}, 0, 1))
    observer.record(1, {"=a,b/c": -2.0})
    observer.close()
    assert (tmp_path / "metrics.csv").read_text() == 'step,"\'=a,b/c"\n1,-2.0\n'
    assert (tmp_path / "settings.csv").read_text() == "setting,value\nenv_args.name,'=1+1\nenv_args.low,-1\n"


def test_results_show_as_tables_with_their_text_escaped(tmp_path):
    run = short_run(tmp_path / "<b>")
    shown = zoo_core.resume(run, env=Sampled)._repr_html_()
    assert "&lt;b&gt;" in shown
    assert ">32<" in shown
    assert ">12<" in zoo_core.evaluate(run, Sampled, episodes=1)._repr_html_()
