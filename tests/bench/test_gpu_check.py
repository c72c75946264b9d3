"""The GPU check's own workings, on the CPU."""

import json
import os
import subprocess
import sys
import time
from importlib.metadata import version

import pytest
import torch

from capsbench.bench import gpu, gpu_checks
from capsbench.bench.figures import Figure
from capsbench.models.matwo.settings import Matwo
from capsbench.models.unet_res.settings import UNetRes
from capsbench.training.step import Step
from clusters import HANG_SECONDS

NET = UNetRes((8, 8))
SETUPS = (
    gpu_checks.Setup("self-taught", NET, {"size": 16}, is_self_taught=True),
    gpu_checks.on_patches("3D", NET, (12, 12, 12)),
)
SCOPE = gpu_checks.Scope("cpu", SETUPS, 120, SETUPS[0], 120, (Matwo((2, 3)),), 8, 0.01)
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(
    "ray polars pydantic typer rich yaml platformdirs scipy PIL safetensors psutil".split()
))
runpy.run_module("capsbench.bench.gpu", run_name="__main__", alter_sys=True)
"""


@pytest.mark.parametrize("check", gpu_checks.CHECKS[1:])
def test_each_check_passes_on_the_cpu(check):
    figures = list(check(SCOPE))
    torch.set_flush_denormal(False)
    assert figures and [figure for figure in figures if figure.fault] == []


def test_a_resumed_training_that_forgets_its_optimiser_is_found(monkeypatch):
    monkeypatch.setattr(Step, "restore", lambda *_: None)
    assert "the weights differ" in next(gpu_checks.resuming(SCOPE)).fault


def crashes(scope):
    yield Figure("Before", "", "the crash", 1, "")
    os._exit(139)


def hangs(scope):
    time.sleep(600)


@pytest.mark.parametrize(
    ("check", "seconds", "fault"),
    [(crashes, HANG_SECONDS, "code 139"), (hangs, 0.2, "time was up")],
)
def test_a_crash_or_a_hang_is_in_the_file(tmp_path, check, seconds, fault):
    assert not gpu.check_gpu(tmp_path / "gpu.json", SCOPE, [check], seconds)
    *before, last = json.loads((tmp_path / "gpu.json").read_text())["figures"]
    assert fault in last["fault"] and len(before) == (check is crashes)


def test_the_command_needs_only_torch_and_says_why_there_is_no_gpu(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-c", BARE], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1 and "attach gpu-check.json" in done.stderr, done.stderr
    report = json.loads((tmp_path / "gpu-check.json").read_text())
    assert report["libraries"]["torch"] == version("torch")
    assert ["cannot use its GPU" in figure["fault"] for figure in report["figures"]] == [True]
