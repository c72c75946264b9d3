"""The real command, with real Ray processes."""

import os
import re
import shutil
import signal
import subprocess
import sys
from ipaddress import ip_address

import numpy as np
import polars as pl
import psutil
import pytest
import torch
from conftest import backlog, cli, report_text, run_in_process, segment
from PIL import Image

import capsbench
from capsbench.cli.pace import Pace
from capsbench.execution.private import start_ray
from capsbench.execution.runner import Request, Runner
from capsbench.models.matwo.settings import Matwo
from capsbench.prediction.ensemble import Member
from capsbench.prediction.postprocess import Evaluate
from capsbench.prediction.trained import TrainedModel
from capsbench.store.trials import TrialFolder, TrialStore
from clusters import run_folders, sockets_of, until, wait_until_ended


def stored(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("runs/_store/*/*")}


def test_a_run_trains_only_what_is_missing(study, data, tmp_path):
    home, long = tmp_path / "home", tmp_path / ("long é" * 25)
    for folder in (home, long):
        folder.mkdir()
    options = {"cwd": tmp_path, "env": os.environ | {"HOME": str(home), "TMPDIR": str(long)}}
    first = cli("run", study(split="{folds: 2, test: [p0], run_folds: [0]}"), **options)
    assert first.returncode == 0, first.stderr
    assert "Trials: 2 of 2 finished, 0 failed." in first.stdout
    assert not re.search(r"\x1b|ray|tune|warn", first.stderr, re.IGNORECASE)
    assert not list(home.iterdir()) and not run_folders(long)

    assert re.search(
        r"Estimate: [\d.]+ \w+, .* [MG]B of memory per trial; .* MB of disk", first.stderr
    )

    before = stored(tmp_path)
    second = cli("run", study(split="{folds: 2, test: [p0]}"), "--no-estimate", **options)
    assert "2 trials to train, 2 already stored" in second.stderr
    assert before.items() < stored(tmp_path).items()

    # The stored weights give the stored masks, and those give the stored scores.
    row = pl.read_parquet(tmp_path / "runs/demo/frames.parquet").row(0, named=True)
    trial = tmp_path / "runs/_store" / row["trial"]
    trained = TrainedModel.load(
        TrialFolder(trial).model(), Matwo(shape=(2, 3)), torch.device("cpu")
    )
    image, truth = (np.array(Image.open(data / kind / "p0_0.png")) for kind in ("images", "masks"))
    mask = np.load(trial / f"masks-{row['evaluation']}.npz")["arr_0"]
    tested = Member(trained, Evaluate(mirror="horizontal"))
    assert np.array_equal(segment([image.astype("f4") / 255], [tested])[0], mask)
    found, true = mask == 1, truth == 1
    assert row["dice"] == pytest.approx(2 * (found & true).sum() / (found.sum() + true.sum()))


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_default_run_listens_and_connects_on_loopback_only(study, tmp_path):
    trace = tmp_path / "trace"
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-s0", "-e", calls, "-o", trace]
    done = cli("run", study(), prefix=strace, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    uses = re.findall(
        r'(\w+)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace.read_text()
    )
    assert {"bind", "connect"} <= {call for call, _ in uses}
    assert all(ip_address(address.removeprefix("::ffff:")).is_loopback for _, address in uses), uses


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_listened_on_loopback(study, tmp_path, stop):
    run_in_process(study())
    path, before = study("grid: {train.steps: [20, 1000000]}"), stored(tmp_path)
    work = TrialStore(tmp_path / "runs").work
    command = [sys.executable, "-m", "capsbench", "run", path, "--no-estimate"]
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as run:
        until(lambda: any(claim.step for claim in work.live_claims().values()))
        children = psutil.Process(run.pid).children(recursive=True)
        sockets = sockets_of(children)
        assert len(run_folders(tmp_path)) == 1
        run.send_signal(stop)
        rest = run.stderr.read()
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    assert all(ip_address(s.laddr.ip.removeprefix("::ffff:")).is_loopback for s in sockets)
    wait_until_ended(children)
    assert stored(tmp_path) == before and not run_folders(tmp_path)
    if stop == signal.SIGINT:
        assert run.returncode == 130 and "Traceback" not in rest
        assert "still to run" in report_text(tmp_path / "runs/demo")
    assert list(tmp_path.glob("runs/_work/*.checkpoint.safetensors"))


def test_a_failed_trial_spares_the_others(study, data, tmp_path):
    path = study()
    runner = Runner(Request.of(path, {}, tmp_path / "runs"))
    run_in_process(study(split="{folds: 2, test: {patients: 2}, run_folds: [0]}"))
    Image.new("L", (30, 24)).save(runner.plan().ready[0].trial.training[0].files.path)
    with pytest.raises(capsbench.TrialsFailedError, match="changed during the run") as failure:
        runner.run()
    assert len(failure.value.causes) == 2
    assert set(failure.value.results.folds["fold"]) == {0}
    assert "2 of 4 finished, 2 failed" in report_text(tmp_path / "runs/demo")


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "missing.yaml"],
        ["run", "study.yaml", "--data", "data"],
        ["run", "study.yaml", "--data", "data=nowhere"],
        ["run", "study.yaml", "--out", "study.yaml"],
        ["run", "study.yaml", "--gpus", "2"],
        ["run", "study.yaml", "--workers", "3"],
        ["run", "study.yaml", "--address", "ray://127.0.0.1:10001"],
        ["run", "study.yaml", "--out", "s3://key:secret@bucket"],
        ["run", "scarsity"],
        ["status", "data"],
        ["report", "data"],
        ["simulate", "--to", "data"],
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(study, tmp_path, arguments):
    study()
    before = set(tmp_path.rglob("*"))
    done = cli(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert set(tmp_path.rglob("*")) == before


def test_simulated_data_stays_labelled_when_it_is_bound(study, tmp_path):
    assert cli("simulate", "ivus40", "--to", tmp_path / "sim", "--seed", 3).returncode == 0
    planned = cli("plan", study(), "--data", "data=sim", cwd=tmp_path).stdout
    assert "demo (simulated)" in planned and "77 simulated frames of 22 patients" in planned


def test_ray_cannot_start_outside_the_recipe():
    with pytest.raises(RuntimeError, match="private_environment"):
        start_ray()


def test_a_gpu_that_is_not_there_is_refused(study, tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = cli("run", study(), "--gpus", 1, cwd=tmp_path, env=hidden)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert re.search(r"needs 1 GPU .* this machine has \d+ core\(s\) and 0 GPU", done.stderr)


def test_time_left_follows_the_measured_pace(study):
    tasks = backlog(study()).tasks[:2]
    estimate, first = Pace(tasks), tasks[0].trial
    for step, now in ((0, 0.0), (1, 50.0), (1, 51.0)):
        estimate.advance(first.id, step, now)
    assert estimate.seconds_left() is None
    estimate.advance(first.id, 5, 58.0)
    assert estimate.seconds_left() == pytest.approx(2 * (15 + 20))
    estimate.slots = 2
    assert estimate.seconds_left() == pytest.approx(2 * 20)
