"""How GPUs are checked, shared out and given back. The nodes here only declare theirs."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from conftest import backlog, cli

from capsbench.execution.attempt import attempt
from capsbench.execution.cluster import preflight
from capsbench.execution.events import Event
from capsbench.execution.private import private_environment
from capsbench.execution.progress import Progress
from capsbench.execution.ray import worker
from capsbench.execution.resources import Node, Resources, allocate, needs_triton
from capsbench.kernels import devices
from capsbench.store.trials import TrialStore
from clusters import node, run_folders, token_environment, until

ONE_FOLD = "{folds: 2, test: [p0], run_folds: [0]}"
SPY = """\
import os, psutil, torch

class Net(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(1, 3, 1)
        if "RAY_JOB_ID" in os.environ:
            # A link, since a file that a model reads must be part of its trial's id.
            me, link = psutil.Process(), {log!r} + ".first"
            if not os.path.islink(link):
                os.symlink(str(me.pid), link)
            visible = repr(os.environ["CUDA_VISIBLE_DEVICES"])
            first_lives = psutil.pid_exists(int(os.readlink(link)))
            with open({log!r}, "a") as log:
                print(me.cmdline()[0].split()[0], me.pid, visible, first_lives, file=log)
"""


def cards(count, cores=64):
    return [Node("a", {"CPU": cores, "GPU": count, "memory": 1e12})]


@pytest.mark.parametrize(("share", "slots"), [(0.6, 8), (0.5, 16), (0.3, 24), (0.2, 40), (1, 8)])
def test_no_trial_spans_two_cards(share, slots):
    allocation = allocate(Resources(gpus=share), cards(8), 100, 1e12)
    assert (allocation.slots(cards(8)), allocation.cores) == (slots, 64 // slots)


@pytest.mark.parametrize(
    ("share", "cores", "trials", "free", "widened"),
    [
        (0.5, 64, 2, 2, 1),
        (0.25, 64, 4, 2, 0.5),
        (0.25, 64, 6, 2, 0.3333),
        (0.25, 64, 50, 2, 0.25),
        (0.25, 2, 50, 2, 1),
        (0.5, 64, 2, 1, 0.5),
        (0, 64, 2, 2, 0),
    ],
)
def test_few_trials_spread_over_the_free_cards(share, cores, trials, free, widened):
    nodes = cards(2, cores)
    allocation = allocate(Resources(gpus=share, cpus=1), nodes, trials, 1e12)
    assert allocation.spread(nodes, trials, free).gpus == widened


def test_this_machine_keeps_a_gpu_that_torch_cannot_use_so_that_it_is_checked(monkeypatch):
    listed = dict.fromkeys(["NodeID", "NodeManagerHostname", "NodeManagerAddress", "Alive"], "a")
    monkeypatch.setattr(preflight.ray, "nodes", lambda: [listed | {"Resources": {"GPU": 8}}])
    monkeypatch.setattr(preflight, "_has_gpu", devices.has_gpu)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(devices, "nvidia_cards", lambda: [devices.Card("A100", "535.1", 8.0)])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    found = preflight.live_nodes(SimpleNamespace(resources=Resources()))
    assert found["a"].resources["GPU"] == 8


def test_only_fused_capsules_need_triton(study):
    tasks = backlog(study(unet="{model: matwo, shape: [2, 3], kernel: reference}")).tasks
    assert sorted(needs_triton([task]) for task in tasks) == [False, False, True, True]


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_worker_whose_gpu_has_failed_takes_no_further_trial(monkeypatch, is_broken):
    def synchronize():
        if is_broken:
            raise torch.AcceleratorError("CUDA error: device-side assert triggered")

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(worker, "MOST_LEFTOVER_MB", float("inf"))
    monkeypatch.setattr(worker, "_place_name", lambda: "here")
    monkeypatch.setattr(worker.signal, "signal", lambda *_: None)
    monkeypatch.setattr(worker, "attempt", lambda *_: Event("failed", "one"))
    round = MagicMock(**{"check_node.return_value": None})
    actor = worker.TrainingActor(round, 0)
    actor.start("one", None)
    until(lambda: actor._outcome)
    report = actor.poll(False)
    assert (report.ending.kind, report.must_exit) == ("failed", is_broken)


TOO_LARGE = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize(
    ("error", "free_gb", "own_gb", "is_card_full", "lasts"),
    [
        (TOO_LARGE, 1, 78.4, False, True),
        (TOO_LARGE, 1, 40, True, False),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), 0.1, 40, True, False),
        (torch.AcceleratorError("CUDA error: out of memory"), None, 0, True, False),
        (RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"), 0.1, 0, True, False),
        (KeyError("own mistake"), 30, 1, False, False),
        (MemoryError(), 30, 1, False, True),
    ],
)
def test_only_a_trial_that_does_not_fit_on_a_free_card_is_to_blame(
    study, tmp_path, monkeypatch, error, free_gb, own_gb, is_card_full, lasts
):
    task, store = backlog(study()).tasks[0], TrialStore(tmp_path / "runs")
    memory = error if free_gb is None else [(free_gb * 1e9, 80e9)]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", MagicMock(side_effect=memory))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: own_gb * 1e9)
    run = MagicMock(side_effect=error)
    ending = attempt(task, store, None, Progress(place="a, GPU 3"), run, lambda _: False)
    assert ending.is_card_full == ("a, GPU 3 is too full" in ending.text) == is_card_full
    assert store.work.failure(task.trial.id).lasts == lasts


def test_a_single_trial_leaves_cores_for_a_move_to_another_card():
    assert allocate(Resources(), cards(2), 1, 1e12).slots(cards(2)) == 2


def test_tritons_cache_lies_in_the_users_home_whenever_it_is_imported(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    code = "import triton; print(triton.knobs.cache.dir)"
    with private_environment() as environment:
        folder = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert folder.strip() == str(tmp_path / ".triton/cache")


@pytest.mark.parametrize("variable", ["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"])
def test_the_address_option_wins_over_the_environment(monkeypatch, variable):
    from ray.dashboard.utils import get_address_for_submission_client

    monkeypatch.setenv(variable, "http://127.0.0.1:2")
    with private_environment("auto") as environment:
        assert environment[variable] == "http://127.0.0.1:2"
    with private_environment("http://127.0.0.1:1") as environment:
        monkeypatch.setattr(os, "environ", environment)
        assert get_address_for_submission_client("http://127.0.0.1:1") == "http://127.0.0.1:1"


def test_a_node_with_an_unusable_gpu_stops_the_run_and_gpus_0_hides_it(study, tmp_path):
    environment = token_environment(tmp_path) | {"CUDA_VISIBLE_DEVICES": "98,99"}
    (tmp_path / "spy.py").write_text(SPY.format(log=str(log := tmp_path / "seen")))
    log.touch()
    path = study(split=ONE_FOLD, train="{steps: 2, size: 16}", capsnet="{model: 'spy:Net'}")
    path.write_text(path.read_text().partition("  unet")[0])
    with node(environment, "--cpus", 1, "--gpus", 2) as head:
        command = ("run", path, "--address", head.address)
        refused = cli(*command, cwd=tmp_path, env=environment)
        assert refused.returncode == 2, refused.stderr
        assert "the node " in refused.stderr and "cannot use its GPU" in refused.stderr
        assert not log.read_text()
        done = cli(*command, "--gpus", 0, cwd=tmp_path, env=environment)
        assert done.returncode == 0, done.stderr
        assert not run_folders(head.temporary)
    probe, *_, trial = (line.split() for line in log.read_text().splitlines())
    assert "probe" in probe[0] and probe[2] == "''"
    assert "TrainingActor" in trial[0] and trial[2:] == ["''", "False"]
