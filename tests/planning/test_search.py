"""A sampled search: its spaces, its early stopping, and what is reported of it."""

import shutil
from collections import Counter
from contextlib import nullcontext

import numpy as np
import polars as pl
import pytest
from conftest import backlog, do_task, report_text, run_in_process, write_dataset, write_study
from hypothesis import given, settings
from hypothesis import strategies as st

from capsbench import InputError
from capsbench.config.reader import read_study
from capsbench.config.tuning import Space
from capsbench.execution.in_process import InProcess
from capsbench.execution.runner import Request, Runner
from capsbench.planning.sampler import next_points
from capsbench.reporting.analysis.importance import importances
from capsbench.store.plan import Comparison, Method, Range, Tried
from capsbench.store.results import Results
from capsbench.store.trials import TrialStore

NET = {"model": "unet_res", "widths": [2, 2]}
TRAIN = {"steps": 8, "size": 16, "batch": 2, "warmup": 0}
TUNE = {"mine": {"lr": {"log": [1e-4, 1e-1]}, "train.batch": [1, 2]}}


def searching(folder, methods=None, **keys):
    keys = {"train": TRAIN, "search": {"trials": 4}, "tune": TUNE} | keys
    return write_study(folder, methods or {"mine": NET}, **keys)


def spaces(path):
    return {row.name: row.tuning.space for row in read_study(path, {}).chains[0][0].methods}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    write_dataset(folder / "data", patients=4, frames=2)
    split = {"folds": 2, "test": ["p0"]}
    methods = {"mine": NET, "base": NET | {"widths": [2, 3]}}
    return run_in_process(searching(folder, methods, split=split, baseline="base"))


def test_every_method_and_fold_gets_the_same_budget_and_chooses_for_itself(results):
    table = pl.read_parquet(results.folder / "search.parquet")
    assert table.filter(method="base")["train.weight_decay"].n_unique() >= 4
    for (method, fold), rows in table.group_by("method", "fold"):
        assert Counter(rows["state"]) == {"chosen": 1, "lost": 2, "stopped early": 1}
        best = rows.filter(steps=8).sort("validation_dice", "state", descending=[True, False])
        reported = results.folds.filter(method=method, fold=fold)
        assert best["state"][0] == "chosen" and set(reported["trial"]) == {best["trial"][0]}
        assert reported["validation_dice"].mean() == pytest.approx(best["validation_dice"][0])
        assert rows.filter(candidate=rows["candidate"][0]).select("lr", "steps").row(0) == (5e-3, 8)
    assert table.group_by("method", "fold").len()["len"].to_list() == [4] * 4


def test_no_loser_has_a_test_score_in_the_results(results):
    winners = set(results.search.filter(state="chosen")["trial"])
    assert set(results.frames["trial"]) == set(results.history["trial"]) == winners
    assert not {"dice", "hd"} & set(results.search.columns)
    assert "mine, fold 1, 4 candidates:" in report_text(results)
    store = TrialStore.beside(results.folder)
    for trial in results.search.filter(state="stopped early")["trial"]:
        assert not list(store[trial].path.glob("masks-*"))


def test_a_search_that_lost_half_its_trials_ends_the_same(results, tmp_path):
    shutil.copytree(results.folder.parents[1], tmp_path, dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "runs/_states")
    for folder in sorted((tmp_path / "runs/_store").iterdir())[::2]:
        shutil.rmtree(folder)
    assert backlog(tmp_path / "study.yaml").plan.later_trials
    assert run_in_process(tmp_path / "study.yaml").search.equals(results.search)


@pytest.mark.parametrize("steps", [8, 20])
def test_a_candidate_that_diverges_early_or_late_only_loses(data, tmp_path, steps):
    (tmp_path / "nets.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Conv2d):\n"
        "    def __init__(self, classes, bad=0):\n"
        "        super().__init__(1, classes, 1)\n"
        "        self.bad, self.steps = bad, 0\n"
        "    def forward(self, x):\n"
        "        self.steps += self.training\n"
        "        return super().forward(x) * (float('nan') if self.bad and self.steps > 3 else 1)\n"
    )
    tune = {"mine": {"args.bad": [0, 1]}}
    methods, train = {"mine": {"model": "nets:Net"}}, TRAIN | {"steps": steps}
    results = run_in_process(searching(tmp_path, methods, tune=tune, train=train))
    assert results.search["steps"][1] == {8: 8, 20: 5}[steps]
    assert results.search.select("args.bad", "state").rows() == [(0, "chosen"), (1, "diverged")]


def test_a_student_waits_for_the_winner_of_its_teachers_search(data, tmp_path):
    split = {"folds": 1, "test": ["p0"], "validation": ["p1"], "images": 3}
    methods = {"mine": NET, "student": NET | {"teacher": "mine"}}
    path = searching(tmp_path, methods, split=split, search={"trials": 2})
    first = backlog(path)
    assert not any(task.trial.teaching for task in first.ready)
    do_task(first.ready[0], TrialStore(tmp_path / "runs"))
    assert not any(task.trial.teaching for task in backlog(path).ready)
    results = run_in_process(path)
    teachers = {
        trial.teaching.trial_id for trial in backlog(path).trials.values() if trial.teaching
    }
    assert teachers == set(results.folds.filter(method="mine")["trial"])


def test_a_ranges_type_follows_its_setting(data, tmp_path):
    ranges = {"train.augment.rotate": [0, 30], "train.batch": [1, 4], "train.augment.gain": [0, 1]}
    tune = {"mine": {key: {"range": ends} for key, ends in ranges.items()}}
    space = spaces(searching(tmp_path, tune=tune))["mine"]
    assert [limits.is_whole for limits in space.settings.values()] == [False, True, False]
    assert space.first == (15, 2, 0.35)
    tune = {"mine": {"train.batch": {"range": [2.0, 8.0]}}}
    assert spaces(searching(tmp_path, tune=tune))["mine"].settings["train.batch"].is_whole


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"search": None}, "lr is a range, which only a search can sample"),
        ({"search": {"trials": 1}}, "search.trials must be from 2"),
        ({"tune": {"mine": {"lr": {"log": [0, 1]}}}}, "must stay above 0"),
        (
            {"tune": {"mine": {"lr": {"range": [2, 1]}}}},
            "two numbers, the lower first",
        ),
        ({"tune": {"mine": {"lr": {"range": [1, 20]}}}}, "lr must be from 0 to 10"),
        ({"tune": {"mine": {"lr": [0.1, "1e-1"]}}}, "the same value twice"),
        ({"tune": {"mine": {"train.seed": [1, 2]}}}, "luckiest seed"),
        ({"tune": {}, "grid": {"methods.mine.lr": [1, 2]}}, "which the search would override"),
    ],
)
def test_a_bad_space_is_refused(data, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        spaces(searching(tmp_path, **keys))


def sampled(space, score):
    told = ()
    while points := next_points(space, told):
        told += tuple((point, score(point)) for point in points)
    return told


@settings(max_examples=10)
@given(st.integers(2, 12), st.integers(0, 2**31), st.floats(1e-6, 1e3), st.floats(1.001, 1e3))
def test_candidates_are_new_in_range_and_repeatable(trials, seed, low, factor):
    kinds = {"a": Range(low, low * factor, True), "b": Range(1, 3, is_whole=True), "c": 2}
    one, other = (sampled(Space(kinds, trials, seed, (low, 1, 0), None), sum) for _ in range(2))
    assert one == other and len(set(one)) == trials
    assert all(low <= a <= low * factor and b in (1, 2, 3) and c in (0, 1) for (a, b, c), _ in one)


def test_later_candidates_close_in_and_the_setting_that_matters_is_found():
    ranges = {key: Range(0, 1) for key in "abc"}
    told = sampled(Space(ranges, 24, 0, (0.5,) * 3, None), lambda point: -((point[1] - 0.8) ** 2))
    scores = [score for _, score in told]
    assert np.median(scores[12:]) > np.median(scores[:12])
    cell = Comparison(
        "", "", {}, "", None, False, "", {"m": Method("m", "m", searched=ranges)}, None
    )
    for point, dice in told:
        values = dict(zip(ranges, point, strict=True))
        cell.tried.append(Tried("m", 0, str(point), values, "lost", 1, "", dice, dice))
    shares = importances(cell, "m")
    assert shares["b"] > 0.9 and shares["a"] + shares["c"] < 0.02


def test_settings_that_do_nothing_are_not_credited_with_the_noise():
    ranges, random, shares = {key: Range(0, 1) for key in "abcd"}, np.random.default_rng(0), []
    method = Method("m", "m", searched=ranges)
    for _ in range(40):
        cell = Comparison("", "", {}, "", None, False, "", {"m": method}, None)
        for *point, dice in random.random((16, 5)):
            values = dict(zip(ranges, point, strict=True))
            cell.tried.append(Tried("m", 0, str(point), values, "lost", 1, "", dice, dice))
        shares += importances(cell, "m").values()
    assert len(shares) == 160 and np.median(shares) < 0.03


def test_the_stored_plan_has_each_rounds_trials_before_they_start(tmp_path):
    write_dataset(tmp_path / "data", patients=4, frames=2)
    rounds = []

    def watch(backlog, tasks, cluster):
        if rounds:
            stored = Results.open(tmp_path / "runs/study").plan.distinct()
            assert all(task.trial.id in stored for task in tasks)
        rounds.append(tasks)
        return nullcontext(lambda event: None)

    Runner(Request.of(searching(tmp_path), {}, tmp_path / "runs")).run(watch, InProcess)
    assert len(rounds) > 2
