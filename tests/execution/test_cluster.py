"""Several real Ray nodes on loopback. Their GPUs are only declared, so the trials use the CPU."""

import shutil
import signal
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
import torch
from conftest import cli, run_in_process
from polars.testing import assert_frame_equal
from safetensors.torch import load_file

import capsbench
from capsbench.store.location import locate
from capsbench.store.provenance import code_version
from capsbench.store.results import Results
from capsbench.store.trials import TrialStore
from clusters import (
    HANG_SECONDS,
    descendants,
    free_port,
    kill,
    node,
    run_folders,
    sockets_of,
    started,
    token_environment,
    until,
    wait_until_ended,
)

ONE_FOLD = "{folds: 2, test: [p0], run_folds: [0]}"
QUICK = ("--no-estimate", "--gpus", 0)
# An augmentation that holds each training still after some steps, for as long as a file exists.
GATE = """\
import itertools, os, time

calls = itertools.count()

def wait(image, mask, gate):
    if next(calls) > 25:
        while os.path.exists(f"{gate}.closed"):
            time.sleep(0.1)
    return image, mask
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
    gpus = {"CUDA_VISIBLE_DEVICES": "8,9", "CAPSBENCH_FAKE_GPUS": "1"}
    return token_environment(tmp_path_factory.mktemp("token")) | keys | gpus


@pytest.fixture(scope="module")
def head(environment):
    port = free_port()
    with node(environment, "--cpus", 2, "--gpus", 2, "--jobs-port", port) as process:
        process.jobs = f"http://127.0.0.1:{port}"
        yield process
        family = process.children(recursive=True)
        sockets = sockets_of(family)
        assert all(ip_address(s.laddr.ip.removeprefix("::ffff:")).is_loopback for s in sockets)
        token = Path(environment["RAY_AUTH_TOKEN_PATH"]).read_bytes()
        logs = list(Path(family[0].cwd()).rglob("*.[loe][our][gtr]"))
        assert logs and not any(token in log.read_bytes() for log in logs)
    wait_until_ended(family)


def test_four_gpus_on_two_nodes_and_kills_of_a_worker_a_node_and_the_driver(
    study, tmp_path, head, environment
):
    (tmp_path / "gate.py").write_text(GATE)
    (gate := tmp_path / "gate.closed").touch()
    augment = f"{{custom: gate:wait, custom_args: {{gate: '{tmp_path}/gate'}}}}"
    saving = "checkpoint_seconds: 0, stall_seconds: 9999"
    path = study(train=f"{{steps: 300, size: 16, {saving}, augment: {augment}}}")
    store, options = TrialStore(tmp_path / "runs"), {"cwd": tmp_path, "env": environment}
    command = ("run", path, "--address", head.address, "--no-estimate")

    def validated(count):
        claims = store.work.live_claims()
        return sum(claim.dice is not None for claim in claims.values()) == count and claims

    with started(*command, **options) as run:
        first = until(lambda: validated(2))
        with node(environment, "--join", head.address, "--cpus", 2, "--gpus", 2) as second:
            claims = until(lambda: validated(4))
            assert len({claim.place for claim in claims.values()}) == 4
            assert (
                sorted(claim.place[-5:] for claim in claims.values())
                == ["GPU 8"] * 2 + ["GPU 9"] * 2
            )
            devices = {psutil.Process(claim.pid).pid for claim in claims.values()}
            assert len(devices) == 4
            status = cli("status", "runs/demo", **options).stdout
            assert "4 running" in status and ", validation Dice " in status
            kill(second.children(recursive=True))
        psutil.Process(next(iter(first.values())).pid).kill()
        until(lambda: any(c.pid not in devices for c in store.work.live_claims().values()))
        descendants(run, "capsbench.execution.ray.driver")[0].kill()
        assert any("the scheduler was lost" in line for line in run.stderr)
        assert any("resumed at step" in line for line in run.stderr)
        kill([run, *run.children(recursive=True)])
    assert len(run_folders(head.temporary)) == 1
    until(lambda: not store.work.live_claims())
    gate.unlink()
    done = cli(*command, **options)
    assert done.returncode == 0, done.stderr
    assert not run_folders(head.temporary)
    results = Results.open(tmp_path / "runs/demo")
    undisturbed = run_in_process(path, tmp_path / "undisturbed")
    assert_frame_equal(results.frames, undisturbed.frames, check_exact=True)
    assert_frame_equal(results.history, undisturbed.history, check_exact=True)
    assert results.folds["resumed"].min() >= 1


FULL_CARD = """\
import os, torch

def net(classes):
    if "RAY_JOB_ID" in os.environ and os.environ["CUDA_VISIBLE_DEVICES"] == "8":
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB")
    return torch.nn.Conv2d(1, classes, 1)
"""


def test_with_one_of_two_cards_full_all_trials_finish_on_the_other(
    study, tmp_path, head, environment
):
    (tmp_path / "crowded.py").write_text(FULL_CARD)
    path = study(capsnet="{model: crowded:net}")
    path.write_text(path.read_text().partition("  unet")[0] + "seeds: [0, 1, 2, 3, 4]")
    command = ("run", path, "--address", head.address, "--no-estimate")
    done = cli(*command, cwd=tmp_path, env=environment)
    assert done.returncode == 0 and "GPU 8 is too full" in done.stderr, done.stderr
    store = TrialStore(tmp_path / "runs")
    records = [store[folder.name].record() for folder in store.path.iterdir()]
    assert [record["hardware"]["place"][-5:] for record in records] == ["GPU 9"] * 10
    assert done.stderr.count("paused") == 1 and not store.work.failures()


def test_a_node_that_is_told_to_stop_checkpoints_first(study, tmp_path, head, environment):
    path = study(split=ONE_FOLD, train="{steps: 1000000, size: 16, checkpoint_seconds: 9999}")
    work, command = TrialStore(tmp_path / "runs").work, ("run", path, "--address", head.address)
    with (
        node(environment, "--join", head.address, "--cpus", 3) as only_fit,
        started(*command, "--cpus", 3, *QUICK, cwd=tmp_path, env=environment) as run,
    ):
        until(lambda: any(claim.step for claim in work.live_claims().values()))
        only_fit.terminate()
        assert any("told to stop, and saved its state" in line for line in run.stderr)
        assert len(work.checkpointed()) == 1 and not work.failures()
        only_fit.wait(HANG_SECONDS)
        assert not run_folders(only_fit.temporary)


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_checkpoints_and_leaves_no_scans_on_a_node(
    study, tmp_path, head, environment, workers
):
    path = study(split=ONE_FOLD, train="{steps: 1000000, size: 16, batch: 2}")
    path.write_text(path.read_text().partition("  unet")[0])
    work, command = TrialStore(tmp_path / "runs").work, ("run", path, "--address", head.address)
    with started(*command, "--workers", workers, *QUICK, cwd=tmp_path, env=environment) as run:
        until(lambda: any(claim.step for claim in work.live_claims().values()))
        assert len(run_folders(head.temporary)) == 1
        run.send_signal(signal.SIGINT)
        assert run.wait(HANG_SECONDS) == 130
    assert len(work.checkpointed()) == 1 and not work.live_claims()
    assert not run_folders(head.temporary)


def test_ctrl_c_ends_a_wait_and_a_lost_head_ends_a_run(study, tmp_path, environment):
    path = study(split=ONE_FOLD, train="{steps: 1000000, size: 16}")
    with node(environment, "--cpus", 1) as own:
        command, options = (
            ("run", path, "--address", own.address, *QUICK),
            {"cwd": tmp_path, "env": environment},
        )
        with started(*command, "--cpus", 8, "--wait", 600, **options) as run:
            until(lambda: descendants(run, "capsbench.execution.ray.driver"))
            run.send_signal(signal.SIGINT)
            assert run.wait(HANG_SECONDS) == 130
        with started(*command, **options) as run:
            until(TrialStore(tmp_path / "runs").work.live_claims)
            family = own.children(recursive=True)
            own.kill()
            assert (
                "is the cluster's head up?" in run.communicate(timeout=HANG_SECONDS)[1]
                and run.returncode == 1
            )
    wait_until_ended(family)


def test_a_job_stores_its_results_in_s3(study, data, tmp_path, head, environment, monkeypatch):
    from moto.server import ThreadedMotoServer
    from pyarrow.fs import S3FileSystem

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "{}:{}".format(*server.get_host_and_port())
    for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(key, "test")
    options = f"?endpoint_override={endpoint}&scheme=http&region=us-east-1"
    try:
        S3FileSystem(
            endpoint_override=endpoint, scheme="http", allow_bucket_creation=True
        ).create_dir("lab")
        path = study(split=ONE_FOLD, train="{steps: 20, size: 16, checkpoint_seconds: 0}")
        command = ("run", path, "--address", head.jobs, "--out", f"s3://lab/runs{options}")
        done = cli(*command, "--gpus", 0, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Estimate: " in done.stdout and "2 of 2 finished" in done.stdout
        folder = f"s3://lab/runs/demo{options}"
        assert "2 of 2 trials finished" in cli("status", folder).stdout
        assert_frame_equal(
            Results.open(locate(folder)).frames, run_in_process(path).frames, check_exact=True
        )
        assert not list(locate(f"s3://lab/runs/_work{options}").glob("*"))
    finally:
        server.stop()
    uploaded = Path(head.children()[0].cwd()).glob(
        "session_latest/runtime_resources/working_dir_files/*/*"
    )
    assert [file.name for file in uploaded] == ["study.yaml"]


def test_status_follows_a_detached_job_and_not_the_run_before(study, tmp_path, head, environment):
    run_in_process(study(split=ONE_FOLD))
    options = {"cwd": tmp_path, "env": environment}
    done = cli("run", study(), "--address", head.jobs, "--detach", *QUICK, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr.endswith(f"capsbench status {tmp_path}/runs/demo --follow\n")
    followed = cli("status", "runs/demo", "--follow", **options)
    assert followed.returncode == 0 and "4 of 4 trials finished" in followed.stdout
    assert "2 of 2" not in followed.stdout and "Nothing is training" not in followed.stdout


def test_a_submitted_run_gets_the_variables_that_own_code_reads(study, tmp_path, head, environment):
    (tmp_path / "own.py").write_text(
        "import os, torch\n"
        "def net(classes): return torch.nn.Conv2d(1, classes, len(os.environ['WORD']) // 12)"
    )
    path = study(
        split=ONE_FOLD, capsnet="{model: own:net}", unet="{model: unet_res, widths: [2, 2]}"
    )
    command = ("run", path, "--address", head.jobs, "--gpus", 0, "--no-estimate")
    done = cli(*command, cwd=tmp_path, env=environment | {"WORD": "s3cr3t-value"})
    assert "2 of 2 finished" in done.stdout, done.stdout + done.stderr
    stored = [file.read_bytes() for file in (tmp_path / "runs").rglob("*") if file.is_file()]
    assert stored and not any(b"s3cr3t" in each for each in [*stored, done.stdout.encode()])


def test_two_workers_take_the_steps_that_one_would(study, tmp_path, head, environment):
    # Seven frames in threes: the last batch of each pass leaves one worker without a frame.
    split = "{folds: 2, test: [p0], images: 14, patients: 5, run_folds: [0]}"
    path = study(
        split=split,
        train="{steps: 6, size: 16, batch: 3}",
        capsnet="{model: matwo, shape: [2, 3], loss: generalized_dice, "
        "reconstruction: all_classes}",
    )
    path.write_text(path.read_text().partition("  unet")[0])
    done = cli(
        "run",
        path,
        "--address",
        head.address,
        "--workers",
        2,
        *QUICK,
        cwd=tmp_path,
        env=environment,
    )
    assert done.returncode == 0, done.stderr
    team, alone = Results.open(tmp_path / "runs/demo"), run_in_process(path, tmp_path / "alone")
    assert set(team.folds["workers"]) == {2}
    assert team.history["loss"].to_list() == pytest.approx(
        alone.history["loss"].to_list(), rel=1e-4
    )
    weights = [
        load_file(next(tmp_path.glob(f"{out}/_store/*/weights.*"))) for out in ("runs", "alone")
    ]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


# In a trial's second worker, the first attempt loses its process, and the next one raises.
FAULTY_FOLLOWER = """\
import os, torch

def fail(image, mask, mark):
    if torch.distributed.is_initialized() and torch.distributed.get_rank() == 1:
        if not os.path.isdir(f"{mark}.lost"):
            os.mkdir(f"{mark}.lost")
            os._exit(1)
        raise KeyError("gone")
    return image, mask
"""


def test_a_lost_second_worker_is_retried_and_its_error_fails_the_trial(
    study, tmp_path, head, environment
):
    (tmp_path / "faulty.py").write_text(FAULTY_FOLLOWER)
    augment = f"{{custom: faulty:fail, custom_args: {{mark: '{tmp_path}/mark'}}}}"
    path = study(split=ONE_FOLD, train=f"{{steps: 6, size: 16, batch: 2, augment: {augment}}}")
    path.write_text(path.read_text().partition("  unet")[0])
    command = ("run", path, "--address", head.address, "--workers", 2, *QUICK)
    done = cli(*command, cwd=tmp_path, env=environment)
    assert done.returncode == 1 and "paused (its worker" in done.stderr, done.stderr
    assert "failed (KeyError: 'gone'" in done.stderr
    assert not list(tmp_path.glob("runs/_work/*.claim.json"))


def test_two_runs_that_share_a_store_train_each_trial_once(study, tmp_path, head, environment):
    path = study(train="{steps: 400, size: 16}")
    command = ("run", path, "--address", head.address, *QUICK)
    options = {"cwd": tmp_path, "env": environment}
    with started(*command, **options) as one, started(*command, **options) as other:
        said = "".join(run.communicate(timeout=HANG_SECONDS)[1] for run in (one, other))
    assert (one.returncode, other.returncode) == (0, 0), said
    assert said.count("finished in") == 4 == len(list(tmp_path.glob("runs/_store/*")))


def test_preflight_names_the_node_and_the_remedy(study, tmp_path, head, environment):
    def refusal(*options, env=environment):
        done = cli("run", study(), "--address", head.address, *options, cwd=tmp_path, env=env)
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
        return done.stderr

    assert "has 2 core(s) and 2 GPU(s); ask for less" in refusal("--cpus", 3)
    assert "RAY_AUTH_TOKEN_PATH" in refusal(env=environment | {"RAY_AUTH_TOKEN": "wrong"})
    # Each process has its own folder under this name, so the nodes do not see the driver's.
    assert "give --out a path or bucket that every node reaches" in refusal(
        "--out", "/proc/self/cwd/out"
    )
    other = shutil.copytree(
        Path(capsbench.__file__).parent,
        tmp_path / "other/capsbench",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (other / "errors.py").write_text((other / "errors.py").read_text() + "\n")
    told = refusal(env=environment | {"PYTHONPATH": str(other.parent)})
    assert "the node " in told and f"has capsbench {code_version()}; install capsbench" in told
