import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest

from zoo_core.api import InputError
from zoo_core.experiments import report
from zoo_core.experiments.analysis.records import find_runs
from zoo_core.experiments.analysis.regression import compare
from zoo_core.experiments.analysis.trials import sort_into_trials
from zoo_core.experiments.reporting.charts import Axis, LogAxis


def names(result):
    return sorted(trial["name"] for trial in result.data["trials"])


def test_the_figures_of_a_small_case(tmp_path, write_run):
    for seed, (good, poor) in enumerate([(10, 4), (12, 6), (14, 8)]):
        write_run("a", "good", seed, [2, good], random_return=2)
        write_run("b", "poor", seed, [10, poor], random_return=2)
    result = report(tmp_path)
    good, poor = result.data["trials"]
    assert (good["final_return"], good["score"], good["strength"], good["stability"]) == (12, 1, 5, 1)
    assert good["final_return_high"] == pytest.approx(12 + 4.30265 * 2 / 3**0.5, abs=1e-4)
    assert (poor["score"], poor["efficiency"]) == pytest.approx((0.4, (8 / 100 + 4 / 200) / (1 / 100 + 1 / 200)))
    assert (poor["stability"], poor["consistency"]) == pytest.approx((1 - 12 / 36, 1 - 2 * 2 / 12))
    assert result.data["curves"][0]["seconds"] == [0.5, 1]
    assert (result.data["pairs"][0]["probability"]["value"], result.data["pairs"][0]["winner"]) == (1, None)
    assert "Too few seeds to name a winner: 3" in result.text
    assert json.loads(result.files["json"].read_text()) == result.data
    assert len(result.files["runs_csv"].read_text().splitlines()) == 7


@pytest.mark.parametrize(("lead", "winner"), [(10, "a"), (0.5, None)])
def test_a_winner_takes_enough_seeds_and_a_clear_lead(tmp_path, write_run, lead, winner):
    for seed in range(5):
        write_run("a", "a", seed, [seed + lead])
        write_run("b", "b", seed, [seed])
    assert report(tmp_path).data["rankings"][0]["winner"] == winner


def test_algorithms_are_ranked_only_over_environments_they_share(tmp_path, write_run):
    for algorithm, env in [("a", "One-v0"), ("a", "Two-v0"), ("b", "One-v0"), ("b", "Two-v0"), ("c", "One-v0")]:
        write_run(algorithm + env, algorithm, 0, [1], env=env)
    rankings = [(ranking["envs"], sorted(ranking["iqm"])) for ranking in report(tmp_path).data["rankings"]]
    assert rankings == [(["One-v0", "Two-v0"], ["a", "b"]), (["One-v0"], ["a", "b", "c"])]


def test_unlike_runs_are_never_pooled_and_copies_count_once(tmp_path, write_run):
    write_run("old/x", "ppo", 0, [1], config={"gamma": 0.9, "epochs": 2})
    write_run("old/y", "ppo", 1, [2], config={"gamma": 0.5, "epochs": 2})
    write_run("new/x", "ppo", 0, [3], config={"gamma": 0.9, "epochs": 2})
    together = report(tmp_path, tmp_path / "old", out=tmp_path / "r.html")
    assert (names(together), len(together.data["runs"])) == (["ppo gamma=0.5", "ppo gamma=0.9"], 2)
    apart = report(tmp_path / "old/x", tmp_path / "new/x", out=tmp_path / "r.html")
    assert names(apart) == [f"ppo ({tmp_path / 'new/x'})", f"ppo ({tmp_path / 'old/x'})"]


def test_unfinished_and_damaged_runs_are_named_and_left_out(tmp_path, write_run):
    with (write_run("a", "ppo", 0, [1, 2]) / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 300, "eval/return": 9')
    write_run("a", "ppo", 1, [1], steps=200)
    (write_run("a", "ppo", 2, [1, 2]) / "run.json").write_text("{")
    data = report(tmp_path).data
    assert [run["final_return"] for run in data["runs"]] == [2]
    assert ["unfinished" in data["left_out"][0], "damaged" in data["left_out"][1]] == [True, True]
    with pytest.raises(InputError, match=r"no finished run.*unfinished"):
        report(tmp_path / "a/seed-1")


def test_random_play_is_measured_for_runs_outside_an_experiment(tmp_path, write_run):
    write_run("a", "ppo", 0, [100], env="CartPole-v1", random_return=None)
    write_run("b", "ppo", 0, [100], env="Gone-v0", random_return=None)
    (write_run("c", "ppo", 0, [100], env="strange.py:make", random_return=None) / "DOWNLOADED").touch()
    result = report(tmp_path)
    assert 19 < result.data["scales"]["CartPole-v1"]["random"] < 26
    assert [trial["strength"] for trial in result.data["trials"][1:]] == [None, None]
    assert "--trust-code" in result.data["left_out"][1]
    assert "undefined" in result.text


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, value in attributes if not (name == "href" and value.startswith("#"))}

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_and_the_page_fetches_nothing(tmp_path, write_run):
    name, env = '=1+1"><script>{{ 7*7 }}[red]é', "@SUM(A1)<img src=x>"
    for seed in range(2):
        write_run("a", name, seed, [-1, seed - 2], env=env, random_return=-5, config={"<iframe>": "<iframe>"})
        write_run("b", "ppo", seed, [-1, -3], env=env, random_return=-5)
    result = report(tmp_path)
    page = Page(result.files["html"])
    assert name in page.text
    assert name in result.text
    assert not page.tags & {"script", "img", "iframe", "link"}
    assert not page.attributes & {"src", "href"}
    row = next(csv.DictReader(result.files["csv"].read_text("utf-8-sig").splitlines()))
    assert (row["name"], row["env"], row["final_return"]) == (f"'{name}", f"'{env}", "-1.5")


def test_a_report_overwrites_only_a_report(tmp_path, write_run, zoo):
    write_run("a", "ppo", 0, [1])
    (tmp_path / "study.json").write_text('{"algorithm": "ppo"}')
    assert [zoo("report", tmp_path, "--out", tmp_path / name)[0] for name in ("r.html", "r.html", "study.html")] == [
        0,
        0,
        2,
    ]
    assert zoo("report", tmp_path / "nowhere")[0] == 2


@pytest.mark.parametrize("name", ["report.html", "report.csv", "report-runs.csv"])
def test_a_file_of_the_users_own_is_not_taken_for_part_of_a_report(tmp_path, write_run, zoo, name):
    write_run("a", "ppo", 0, [1])
    (tmp_path / name).write_text("mine")
    assert (zoo("report", tmp_path)[0], (tmp_path / name).read_text()) == (2, "mine")


def test_runs_that_were_evaluated_by_sampling_are_not_pooled_with_others(tmp_path, write_run):
    for seed, settings in enumerate([{}, {"eval_stochastic": False}, {"eval_stochastic": True}]):
        write_run("a", "ppo", seed, [1], **settings)
    assert sorted(trial["seeds"] for trial in report(tmp_path).data["trials"]) == [1, 2]


def test_only_the_trial_that_dropped_is_a_regression(tmp_path, write_run):
    rng = np.random.default_rng(100)
    for side, means in {"old": [50, 50, 50], "new": [50, 20, 80]}.items():
        for name, mean in zip("abc", means, strict=True):
            for seed in range(3):
                write_run(f"{side}/{name}", name, seed, [rng.normal(mean, 3)])
    old, new = (sort_into_trials(find_runs([tmp_path / side]).records) for side in ("old", "new"))
    assert [row.regressed for row in compare(old, new)] == [False, True, False]


def test_ticks_are_round_and_in_place():
    assert LogAxis(1, 100).ticks[::2] == [(0, "1"), (50, "10"), (100, "100")]
    assert Axis(0, 20_000).ticks == [(0, "0"), (25, "5k"), (50, "10k"), (75, "15k"), (100, "20k")]
    assert [text for _, text in Axis.around(np.array([-200.0, -200.0])).ticks] == [
        "-220",
        "-210",
        "-200",
        "-190",
        "-180",
    ]


def test_wide_intervals_fit_their_axis_and_a_band_that_is_cut_shows_it(tmp_path, write_run):
    for seed, (good, poor) in enumerate([(10, 1), (30, 9)]):
        write_run("a", "good", seed, [5, 5, good, good])
        write_run("b", "poor", seed, [5, 5, 5, poor])
    page = report(tmp_path).files["html"].read_text()
    margins = [float(side) for bar in re.findall(r'<u style="left:(.*?)%;right:(.*?)%', page) for side in bar]
    assert margins
    assert min(margins) >= 0
    paths = set(re.findall(r'class="cut [^"]*" d="(.*?)"', page))
    assert paths == {"M75 0H100M75 100H100", "M100 0H100M100 100H100"}
    assert "the band goes on" in page
