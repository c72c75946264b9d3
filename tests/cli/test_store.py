"""Nothing stored is lost, mislabelled or trained twice.

Trials train in this process where Ray adds nothing, and the command then finds them stored.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
import pytest
import torch
from conftest import cli, run_in_process, write_dataset
from PIL import Image

from capsbench.execution.runner import Request, Runner
from capsbench.store.results import Results
from clusters import descendants, kill, started, until, wait_until_ended

ONE_FOLD = "{folds: 2, test: [p0], run_folds: [0]}"
SMALL_UNET = "{model: unet_res, widths: [2, 2]}"
NETS = """\
import os, pathlib, signal, time
import torch
from torch import nn

class Net(nn.Conv2d):
    def __init__(self, classes, drop=0.2, hangs="", stops=False, leaks=False):
        super().__init__(1, classes, 3, padding=1)
        self.drop, self.hangs, self.stops, self.leaks = drop, hangs, stops, leaks
        self.calls = 0

    def forward(self, images):
        self.calls += 1
        if self.calls == 10 and self.hangs and not pathlib.Path(self.hangs).exists():
            pathlib.Path(self.hangs).write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP) if self.stops else time.sleep(9999)
        if self.calls == 10 and self.leaks:
            torch.leaked = torch.ones(100_000_000)
        return nn.functional.dropout(super().forward(images), self.drop or 0, self.training)
"""


@pytest.fixture(autouse=True)
def in_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nets.py").write_text(NETS)


def trained_files():
    return {path: path.stat().st_mtime_ns for path in Path("runs").glob("_store/*/weights.*")}


def test_two_studies_of_one_name_keep_their_tables(study, tmp_path):
    first = run_in_process(study())
    write_dataset(tmp_path / "other/data", patients=7)
    other = shutil.copy(tmp_path / "study.yaml", tmp_path / "other")
    run_in_process(Path(other), tmp_path / "runs")
    done = cli("run", other)
    assert "runs/demo holds other results" in done.stderr and "Tables: runs/demo-2" in done.stderr
    assert Results.open(first.folder).frames.equals(first.frames)
    assert cli("run", "study.yaml").stderr.endswith("Tables: runs/demo\n")


@pytest.mark.parametrize("order", [("full", "preview"), ("preview", "full")])
def test_a_preview_and_a_full_run_keep_their_tables(study, order):
    path = study("preview: {train: {steps: 2}}")
    for profile in order:
        run_in_process(path, profile=profile)
        assert cli("run", path, "--profile", profile).returncode == 0
    for name, steps in (("demo", 20), ("demo-preview", 2)):
        assert set(pl.read_parquet(f"runs/{name}/folds.parquet")["steps"]) == {steps}


@pytest.mark.parametrize(
    ("args", "values", "rows"),
    [
        ("{drop: 0.5}", "[null, 0.1, 0.5]", {"null": None, "0.1": 0.1, "0.5 (base)": 0.5}),
        ("{}", "[0.1, 0.5]", {"0.1": 0.1, "0.5": 0.5, "default (base)": "left out"}),
    ],
)
def test_each_variant_is_what_its_label_says(data, args, values, rows):
    Path("study.yaml").write_text(
        f"data: data\nsplit: {ONE_FOLD}\ntrain: {{steps: 2, size: 16}}\n"
        f"methods: {{net: {{model: nets:Net, args: {args}}}}}\n"
        f"groups: {{dropout: {{vary: {{args.drop: {values}}}}}}}"
    )
    (cell,) = run_in_process(Path("study.yaml")).plan.cells
    drops = {t.method: t.settings["method"]["args"].get("drop", "left out") for t in cell.trials}
    assert {cell.label(method): drop for method, drop in drops.items()} == rows
    report = cli("report", "runs/study").stdout
    assert all(f"\n{label} " in report for label in rows)


def test_a_corrected_test_mask_is_only_scored_again(study, data):
    before, files = run_in_process(study(split=ONE_FOLD)).frames, trained_files()
    Image.new("L", (30, 24), 1).save(data / "masks/p0_0.png")
    done = cli("run", "study.yaml")
    assert done.returncode == 0 and "to train" not in done.stderr and trained_files() == files
    after = pl.read_parquet("runs/demo/frames.parquet")
    assert set(after.filter(after["hd"] != before["hd"])["frame"]) == {"p0_0"}


def test_a_new_test_set_costs_only_inference(study):
    split = "{folds: 2, patients: [p2, p3], test: [%s]}"
    run_in_process(study(split=split % "p0"))
    files, done = trained_files(), cli("run", study(split=split % "p0, p1"))
    assert "0 trials to train, 4 already stored (4 to test on new frames)" in done.stderr
    assert set(pl.read_parquet("runs/demo/frames.parquet")["patient"]) == {"p0", "p1"}
    assert trained_files() == files


def test_predict_prefers_a_complete_method_to_one_with_a_lucky_fold(study, tmp_path):
    path = study(capsnet="{model: unet_res, widths: [4, 4], lr: 3e-2}", unet=SMALL_UNET)
    trial = run_in_process(path).folds.filter(method="capsnet")["trial"][0]
    assert "2 networks of capsnet" in cli("predict", "runs/demo", "data", "--to", "a").stdout
    shutil.rmtree(f"runs/_store/{trial}")
    runner = Runner(Request(path, tmp_path / "runs"))
    runner.publish(runner.plan())
    assert "2 networks of unet" in cli("predict", "runs/demo", "data", "--to", "b").stdout


def test_sizes_are_tuned_against_the_full_size_labels(study):
    sizes = "{train.size: [4, 24]}"
    path = study(
        f"tune: {{capsnet: {sizes}, unet: {sizes}}}\n"
        "evaluate: {mirror: false, largest_component: false}",
        split=ONE_FOLD,
        capsnet="{model: unet_res, widths: [3, 3], lr: 3e-2}",
        unet=SMALL_UNET,
    )
    plan = run_in_process(path).plan
    choice = plan.cells[0].choices[0]
    cli("predict", "runs/demo", "data", "--method", choice.method, "--to", "new")
    cli("score", "new", "--data", "data", "--to", "scores.parquet")
    validating = pl.col("frame").is_in(list(plan.splits[0].validation))
    scores = pl.read_parquet("scores.parquet").filter(validating, pl.col("class") != "vessel")
    assert choice.validation_dice[choice.chosen] == pytest.approx(scores["dice"].mean())


def overwrite_middle(path, count):
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + count] = bytes(byte ^ 1 for byte in content[middle : middle + count])
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("pattern", "damage", "told"),
    [
        ("weights.*", lambda path: overwrite_middle(path, 4096), "damaged, so its trial trains"),
        ("scores-*", lambda path: overwrite_middle(path, 1), "damaged, so it is made again"),
        ("masks-*", lambda path: overwrite_middle(path, 1), "damaged, so it is made again"),
        ("trial.json", Path.unlink, "missing, so its trial trains again"),
    ],
)
def test_damage_is_named_and_repaired(study, pattern, damage, told):
    before = run_in_process(study(split=ONE_FOLD))
    file = next(Path("runs/_store", before.folds["trial"][0]).glob(pattern))
    damage(file)
    if pattern == "weights.*":
        refused = cli("predict", "runs/demo", "data", "--method", "capsnet", "--to", "new")
        assert refused.returncode == 2 and f"{file}: the file is damaged" in refused.stderr
    done = cli("run", "study.yaml", "--no-estimate", "--cpus", 1)
    assert done.returncode == 0 and f"{file} is {told}" in done.stderr
    assert pl.read_parquet("runs/demo/frames.parquet").equals(before.frames)


# Python runs this as it starts. Hours pass for a trial that has hung, and for no other.
SITE_CUSTOMIZE = """\
import os, sys

if "capsbench.execution.ray.driver" in sys.orig_argv:
    from capsbench.execution.ray.supervisor import Supervisor

    watch, ended = Supervisor._watch, set()

    def watch_hours_later(self):
        for key, state in self.open.items():
            if key not in ended and os.path.exists(state.task.trial.model.plugin.args["hangs"]):
                state.active_at -= 10_000
        watch(self)
        ended.update(key for key, state in self.open.items() if state.stalls)

    Supervisor._watch = watch_hours_later
"""


def test_a_model_that_hangs_and_a_stopped_worker_are_retried(study, tmp_path):
    hanging, stopping = (
        f"{{model: nets:Net, args: {{hangs: '{tmp_path / name}', stops: {name == 'stopped'}}}}}"
        for name in ("hung", "stopped")
    )
    train = "{steps: 20, size: 16, stall_seconds: 9999}"
    path = study(split=ONE_FOLD, train=train, capsnet=hanging, unet=stopping)
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(SITE_CUSTOMIZE)
    search = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    done = cli("run", path, "--no-estimate", "--cpus", 1, env=os.environ | {"PYTHONPATH": search})
    assert done.returncode == 0, done.stderr
    for method in ("capsnet", "unet"):
        assert f"{method}, fold 0: paused (it made no progress for 9999 s" in done.stderr
    with suppress(psutil.NoSuchProcess):
        wait_until_ended([psutil.Process(int(Path("stopped").read_text()))])


def test_a_leak_is_not_charged_to_the_next_trial(study):
    leaking = "{model: nets:Net, args: {leaks: true}}"
    folds = run_in_process(study(split=ONE_FOLD, capsnet=leaking, unet=SMALL_UNET)).folds
    del torch.leaked
    memory = dict(folds.select("method", "peak_memory_mb").rows())
    assert memory["unet"] < memory["capsnet"] - 300


def test_the_next_run_removes_what_a_killed_one_left(study):
    run_in_process(study())
    with started("run", study(train="{steps: 1000000, size: 16}"), "--no-estimate") as run:
        claim = until(lambda: next(Path("runs/_work").glob("*.claim.json"), None))
        worker = psutil.Process(json.loads(claim.read_text())["pid"])
        home = Path(descendants(run, "capsbench.execution.ray.driver")[0].cwd())
        family = [run, *run.children(recursive=True)]
        kill(family)
    wait_until_ended([worker, *family])
    assert list(Path("runs/_work").glob("*.run"))
    assert cli("run", study()).returncode == 0
    assert not home.exists() and not list(Path("runs/_work").glob("*.run"))
