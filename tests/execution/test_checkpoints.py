"""Stopping, resuming and failing, without Ray."""

import errno
import os
import time

import pytest
import torch
from conftest import backlog, content, do_task, run_in_process, stop_at
from hypothesis import given, settings
from hypothesis import strategies as st

from capsbench import InputError, TrialsFailedError
from capsbench.errors import DiskFullError
from capsbench.execution.progress import Progress
from capsbench.execution.resources import Node, Resources, allocate
from capsbench.execution.runner import Request, Runner
from capsbench.planning.forecast import Cost, forecast, samples
from capsbench.reporting.status import read_status
from capsbench.store.results import Results
from capsbench.store.trials import TrialStore
from capsbench.store.work import Claim, Failure


def warnings_of(progress):
    return [event.text for event in progress.events if event.kind == "warning"]


@pytest.mark.parametrize("setting", ["recipe: standard", "recipe: paper", "optimiser: sgd"])
@settings(max_examples=3)
@given(stops=st.sets(st.integers(1, 90), min_size=1, max_size=3), which=st.sampled_from([0, 2]))
def test_a_resumed_trial_ends_bit_for_bit(study, tmp_path_factory, setting, stops, which):
    task = backlog(study(train=f"{{steps: 90, size: 16, batch: 4, {setting}}}")).tasks[which]
    straight, stopped = (TrialStore(tmp_path_factory.mktemp("store")) for _ in range(2))
    do_task(task, straight)
    for step in sorted(stops):
        stop_at(step, task, stopped)
    torch.set_num_threads(2)
    do_task(task, stopped)
    torch.set_num_threads(1)
    assert content(stopped, task) == content(straight, task)
    assert stopped[task.trial.id].outcome()["resumed"] == len(stops)
    assert not stopped.work.checkpointed()


@pytest.mark.parametrize(("budget", "start"), [("steps", 60), ("epochs", 120)])
@pytest.mark.parametrize(
    "model", ["{model: matwo, shape: [2, 3]}", "{model: unet_fast, widths: [2, 2]}"]
)
def test_longer_training_goes_on_and_ends_as_a_fresh_one(study, tmp_path, model, budget, start):
    def task(length):
        train = f"{{{budget}: {length}, size: 16, batch: 4, weights: best}}"
        return backlog(study(train=train, capsnet=model, unet=model)).tasks[0]

    continued, fresh, progress = TrialStore(tmp_path / "a"), TrialStore(tmp_path / "b"), Progress()
    for length in (40, 80):
        do_task(task(length), continued)
    do_task(longer := task(110), continued, progress)
    do_task(longer, fresh)
    assert progress.events[0].number == start
    assert content(continued, longer) == content(fresh, longer)


def test_a_training_that_depends_on_its_length_starts_afresh(study):
    for changes in (
        {"train": "{size: 16, schedule: cosine}"},
        {"capsnet": "{model: matwo, shape: [2, 3], loss: spread}"},
    ):
        assert backlog(study(**changes)).tasks[0].trial.lineage is None


def test_the_interval_is_no_part_of_an_id(study):
    usual = backlog(study()).trials
    hasty = backlog(study(train="{steps: 20, size: 16, checkpoint_seconds: 0.5}")).trials
    assert hasty.keys() == usual.keys()
    assert {trial.train.checkpoint_seconds for trial in hasty.values()} == {0.5}


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-2000] + bytes(2000)]
)
def test_a_damaged_checkpoint_is_named_and_the_trial_starts_over(study, tmp_path, damage):
    task, store, progress = backlog(study()).tasks[2], TrialStore(tmp_path / "a"), Progress()
    stop_at(7, task, store)
    checkpoint = store.work.checkpoint(task.trial.id)
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    do_task(task, store, progress)
    do_task(task, straight := TrialStore(tmp_path / "b"))
    assert warnings_of(progress) == [f"{checkpoint} is damaged, so its trial starts over"]
    assert content(store, task) == content(straight, task)


def test_a_full_disk_keeps_the_last_checkpoint_and_stores_no_half_trial(
    study, tmp_path, monkeypatch
):
    task = backlog(study(train="{steps: 20, size: 16, checkpoint_seconds: 0}")).tasks[2]
    store, progress = TrialStore(tmp_path / "runs"), Progress()
    stop_at(7, task, store)
    before = {path: path.read_bytes() for path in tmp_path.glob("runs/**/*.*")}

    def full(descriptor):
        raise OSError(errno.ENOSPC, "")

    with (
        monkeypatch.context() as patch,
        pytest.raises(DiskFullError, match="No space left on device"),
    ):
        patch.setattr(os, "fsync", full)
        do_task(task, store, progress)
    assert "a checkpoint was not saved" in warnings_of(progress)[0]
    assert {path: path.read_bytes() for path in tmp_path.glob("runs/**/*.*")} == before
    do_task(task, store)
    assert store[task.trial.id].outcome()["resumed"] == 1


def test_a_trial_records_where_it_came_from(study, tmp_path):
    task, store = backlog(study()).tasks[2], TrialStore(tmp_path / "runs")
    do_task(task, store)
    record = store[task.trial.id].record()
    assert record["seed"] == task.trial.seed
    assert record["data"]["train"] == task.trial.data_digests["train"]
    assert torch.__version__.startswith(record["versions"]["torch"]) and record["hardware"]["cores"]
    assert "+" in record["versions"]["capsbench"]


def test_a_claim_holds_only_while_its_process_lives_and_renews_it(tmp_path, monkeypatch):
    work, (ours, theirs) = (
        TrialStore(tmp_path).work,
        (Claim.of_this_process(r, "t", r) for r in "ab"),
    )
    assert work.claim("x", theirs) is None and work.claim("x", ours).place == "b"
    work.release("x", ours)
    assert set(work.live_claims()) == {"x"}
    work.claim("dead", theirs._replace(pid=2**22 + 1))
    assert work.claim("dead", ours) is None
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert work.claim("x", ours) is None


def test_a_diverged_candidate_loses_but_one_short_of_memory_leaves_the_choice_open(study, tmp_path):
    path = study("tune: {capsnet: {lr: [1e-3, 1]}, unet: {lr: [1e-3, 1]}}")
    store = TrialStore(tmp_path / "runs")
    for trial in backlog(path).trials.values():
        if trial.lr == 1:
            store.work.fail(trial.id, Failure(["diverged", "memory"][trial.fold], "why"))
    with pytest.raises(TrialsFailedError) as failure:
        run_in_process(path)
    assert set(failure.value.results.folds.select("fold", "candidate").rows()) == {(0, "lr 0.001")}
    status = read_status(tmp_path / "runs/demo")
    assert "4 of 8 trials finished; 0 running, 4 failed, 0 waiting." in status.lines
    assert len(Runner(Request(path, tmp_path / "runs", retry_failed=True)).plan().ready) == 4


def test_tables_of_different_runs_are_never_mixed(study, monkeypatch):
    results = run_in_process(study())
    older = (results.folder / "folds.parquet").read_bytes()
    results.write()
    (results.folder / "folds.parquet").write_bytes(older)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with pytest.raises(InputError, match="different runs"):
        Results.open(results.folder)


@pytest.mark.parametrize(
    ("wanted", "cores", "gpus", "ram", "count", "share", "slots"),
    [
        ({}, 32, 4, 1e11, 90, (8, 1), 4),
        ({"gpus": 0.25}, 32, 4, 1e11, 90, (2, 0.25), 16),
        ({"workers": 2}, 32, 4, 1e11, 90, (8, 1), 2),
        ({"gpus": 0}, 32, 4, 1e11, 90, (1, 0), 32),
        ({}, 16, 0, 1e11, 3, (5, 0), 3),
        ({}, 16, 0, 6e9, 90, (4, 0), 4),
        ({"address": "head:1"}, 16, 0, 1e11, 3, (1, 0), 16),
    ],
)
def test_resources_are_shared_out(wanted, cores, gpus, ram, count, share, slots):
    nodes = [Node("a", {"CPU": cores, "GPU": gpus, "memory": ram})]
    found = allocate(Resources(**wanted), nodes, count, ram)
    assert (found[:2], found.slots(nodes)) == (share, slots)


def test_a_forecast_follows_the_measured_trials(study):
    planned = backlog(study("grid: {train.size: [16, 24, 32, 48, 64]}")).tasks
    costs = {t.trial.id: Cost(t.trial.step_work / 1e8, 0, 0, 0, 500, 100) for t in samples(planned)}
    assert len(costs) == 6
    alone, paired = (forecast(planned, costs, slots).seconds for slots in (1, 2))
    assert alone == pytest.approx(sum(t.work for t in planned) / 1e8, rel=0.03)
    assert paired == pytest.approx(alone / 2, rel=0.05)
