"""Users' models and losses, and masks from other tools."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from conftest import backlog, cli, do_task, report_text, run_in_process
from PIL import Image

import capsbench
from capsbench import InputError
from capsbench.store.trials import TrialStore

NETS = """\
from torch import nn
from .parts import block

class Net(nn.Sequential):
    def __init__(self, classes, width, name="", drop=0.0, last=None):
        assert isinstance(name, str) and isinstance(drop, float)
        tail = [nn.Softmax(1)] if last else []
        super().__init__(block(1, width), nn.Dropout(drop), nn.Conv2d(width, classes, 1), *tail)

def squashed(n_class, out_channels=8):
    return nn.Sequential(nn.Conv2d(1, out_channels, 1), nn.Conv2d(8, n_class, 1), nn.Sigmoid())

def squared(scores, truth, power=2):
    from mine.late import mean
    return mean((scores - truth).abs() ** power)
"""
PARTS = """\
from torch import nn
block = lambda a, b: nn.Sequential(nn.Conv2d(a, b, 9, padding=4), nn.ReLU())
"""
OWN = "{model: mine.nets:Net, args: {width: 24, name: '12', drop: 1e-2}, levels: 2, lr: 1e-2%s}"


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "mine").mkdir()
    for name, text in {"nets": NETS, "parts": PARTS, "late": "from torch import mean\n"}.items():
        (folder / f"{name}.py").write_text(text)
    return folder


def test_an_own_model_trains_is_matched_and_predicts(study, package, tmp_path):
    results = run_in_process(study(capsnet=OWN % "", train="{steps: 200, size: 16}"))
    sizes = dict(results.folds.select("method", "params").rows())
    assert sizes["capsnet"] == 24 * 82 + 75 == pytest.approx(sizes["unet"], rel=0.02)
    assert results.folds.filter(method="capsnet")["dice"].min() > 0.7
    assert not [name for name in sys.modules if name.startswith("mine")]
    command = ("predict", results.folder, tmp_path / "data", "--method", "capsnet", "--to")
    assert cli(*command, tmp_path / "new").returncode == 0
    (package / "parts.py").write_text(PARTS.replace("ReLU", "Tanh"))
    assert "its source has changed" in cli(*command, tmp_path / "other").stderr


def test_a_change_to_any_of_its_files_or_arguments_retrains_only_that_method(study, package):
    def ids(own=OWN % ""):
        return set(capsbench.plan(study(capsnet=own))["id"])

    before = ids()
    (package / "unused.py").write_text("x = 1")
    (package / "nets.py").write_bytes(NETS.replace("\n", "\r\n").encode())
    assert ids() == before
    assert len(ids((OWN % "").replace("1e-2}", "2e-2}")) & before) == 2
    (package / "parts.py").write_text(PARTS.replace("ReLU", "Tanh"))
    assert len(ids() & before) == 2


def test_a_trial_carries_its_code_to_a_worker_without_the_files(study, package, tmp_path):
    path = study(capsnet=OWN % ", loss: mine.nets:squared, loss_args: {power: 1.5}")
    sent = pickle.dumps(backlog(path).tasks[0])
    shutil.rmtree(package)
    do_task(task := pickle.loads(sent), store := TrialStore(tmp_path))
    assert store[task.trial.id].record()["settings"]["method"]["loss_args"] == {"power": 1.5}


def test_a_sigmoid_gets_no_softmax_and_a_hidden_width_is_left_alone(study, package, tmp_path):
    own = "{model: mine.nets:squashed, loss: torch.nn:CrossEntropyLoss, "
    own += "loss_args: {weight: [1, 2, 2]}, loss_labels: numbers}"
    path = study(capsnet=own, unet="{model: unet_res, widths: [2, 2]}")
    trial = backlog(path).tasks[0].trial
    assert (trial.params, trial.settings["method"]["softmax"]) == (16 + 27, False)


def test_logits_become_probabilities_once(package, monkeypatch):
    monkeypatch.chdir(package.parent)
    outputs = []
    for last in (False, True):
        torch.manual_seed(0)
        model = capsbench.build_model(
            {"model": "mine.nets:Net", "args": {"width": 2, "last": last}}, 3
        )
        outputs.append(model(torch.ones(1, 1, 8, 8)))
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ("{model: mine.nest:Net}", "'mine.nest', which is neither beside the study nor installed"),
        ("{model: mine.nets.Net}", "write your own as package.module:Name"),
        ("{model: mine.nets:Nett}", "has no attribute 'Nett'"),
        ("{model: mine.nets:Net, width: 3}", "go under args"),
        ("{model: mine.nets:Net}", "missing 1 required"),
        (
            "{model: mine.nets:Net, args: {width: 9, name: 12}}",
            r"AssertionError at \S+nets.py:6 \(assert isinstance",
        ),
        ("{model: mine.nets:Net, args: {width: 9, classes: 2}}", r"shape \(2, 3, 16, 16\)"),
        (OWN % ", loss: torch.nn:MSELoss, loss_args: {reduction: none}", "must return one number"),
    ],
)
def test_faulty_code_is_refused_before_training(study, package, own, message):
    with pytest.raises(InputError, match=f"study.yaml:6: .*{message}"):
        capsbench.plan(study(capsnet=own))


def test_the_monai_example_trains(data, tmp_path):
    text = (Path(__file__).parents[2] / "studies/examples/monai_unet.yaml").read_text()
    text = text.replace("ivus20\n", "data\n").replace(
        "epochs: 200, size: 256", "steps: 5, size: 32"
    )
    (tmp_path / "study.yaml").write_text(
        text.replace("folds: 5, test: {patients: 5}", "folds: 2, test: [p0]")
    )
    assert set(run_in_process(tmp_path / "study.yaml").folds["method"]) == {"monai", "unet"}


def test_an_attention_unet_goes_from_its_file_to_an_ablation_table(data, tmp_path):
    shutil.copy(Path(__file__).with_name("attention_unet.py"), tmp_path)
    (tmp_path / "study.yaml").write_text(
        "data: data\nsplit: {folds: 2}\ntrain: {steps: 150, size: 16}\n"
        "methods: {net: {model: attention_unet:AttentionUNet, lr: 2e-2}}\n"
        "groups: {parts: {vary: [{args.attention: false}, {args.deep_supervision: false}]}}"
    )
    results = run_in_process(tmp_path / "study.yaml")
    assert results.folds["dice"].min() > 0.7 and results.folds["weights_hash"].n_unique() == 6
    assert "attention false" in report_text(results)


def test_monais_dynunet_trains_with_deep_supervision_from_yaml_alone(study):
    args = (
        "spatial_dims: 2, kernel_size: [3, 3, 3, 3], strides: [1, 2, 2, 2], filters: [4, 4, 4, 4], "
    )
    args += "upsample_kernel_size: [2, 2, 2], deep_supervision: true"
    own = f"{{model: monai.networks.nets:DynUNet, args: {{{args}}}, lr: 2e-2%s}}"
    loss = ", loss: monai.losses:DiceCELoss, loss_args: {softmax: true, to_onehot_y: true}"
    path = study(
        capsnet=own % "",
        unet=own % loss,
        train="{steps: 150, size: 16}",
        split="{folds: 2, run_folds: [0]}",
    )
    assert run_in_process(path).folds["dice"].min() > 0.7


def test_nan_and_memory_failures_are_stored_counted_and_not_repeated(study, package, tmp_path):
    (package / "bad.py").write_text(
        "import torch\nfrom torch.nn.functional import mse_loss\n"
        "def nan(scores, truth):\n"
        "    return mse_loss(scores, truth) * (float('nan') if len(truth) == 5 else 1)\n"
        "def greedy(scores, truth):\n    torch.empty(2**50 if len(truth) == 5 else 1)\n"
        "    return mse_loss(scores, truth)\n"
    )
    methods = "".join(
        f"  {name}: {{model: unet_res, widths: [2, 2], loss: mine.bad:{name}}}\n"
        for name in ("nan", "greedy")
    )
    path = study(
        split="{folds: 2, test: [p0], run_folds: [0]}",
        capsnet=OWN % "",
        train="{steps: 20, size: 16, batch: 5}",
    )
    path.write_text(path.read_text().replace("baseline:", methods + "baseline:"))
    first = cli("run", path, "--no-estimate", cwd=tmp_path)
    said = " ".join(first.stdout.split())
    assert first.returncode == 1 and "2 of 4 finished, 2 failed" in said, first.stderr
    assert (
        "nan failed in 1 trial: the loss became nan" in said
        and "greedy failed in 1 trial: out of memory" in said
    )
    assert "paused" not in first.stderr
    kinds = {
        json.loads(file.read_text())["kind"] for file in tmp_path.glob("runs/_work/*.failure.json")
    }
    assert kinds == {"diverged", "memory"}
    again = cli("run", path, cwd=tmp_path)
    assert (again.returncode, again.stdout) == (1, first.stdout) and "to train" not in again.stderr


@pytest.fixture
def shifted(data, tmp_path):
    """The true masks, three pixels lower, as 0/128/255."""
    (folder := tmp_path / "theirs").mkdir()
    for mask in data.glob("masks/*"):
        Image.fromarray(np.uint8([0, 128, 255])[np.roll(Image.open(mask), 3, 0)]).save(
            folder / mask.name
        )
    return folder


def test_score_and_a_study_agree_on_another_tools_masks(study, data, shifted, tmp_path):
    (data / "dataset.yaml").write_text("classes: {1: lumen, 2: wall}\nspacing_mm: [0.02, 0.05]")
    done = cli("score", shifted, "--data", data, "--to", tmp_path / "scores.parquet")
    assert "18 of the data's 18 real frames" in done.stdout, done.stderr
    scores = pl.read_parquet(tmp_path / "scores.parquet")
    assert scores.filter(**{"class": "lumen"})["hd"].to_list() == pytest.approx([0.06] * 18)

    results = run_in_process(
        study(capsnet="{predictions: theirs}", unet="{model: unet_res, widths: [2, 2]}")
    )
    listed = results.frames.filter(method="capsnet", fold=1).select(scores.columns)
    assert len(listed) == 18 and listed.sort("frame", "class").equals(
        scores.filter(pl.col("patient").is_in(set(listed["patient"]))).sort("frame", "class")
    )
    assert "The masks of capsnet come from elsewhere" in report_text(results)
    assert "<img" in capsbench.report(results, pictures=True).render("html")

    changed = shifted / f"{listed['frame'][0]}.png"
    shutil.copy(shifted / "p0_1.png", changed)
    assert (~capsbench.plan(tmp_path / "study.yaml", out=tmp_path / "runs")["finished"]).sum() == 2
    changed.unlink()
    with pytest.raises(InputError, match=f"no mask for the test frame {changed.stem}"):
        capsbench.plan(tmp_path / "study.yaml")


def test_score_refuses_smoothed_masks_and_names_strangers(data, shifted, tmp_path):
    command = ("score", shifted, "--data", data, "--to", tmp_path / "scores.parquet")
    Image.open(shifted / "p0_0.png").resize((60, 48)).resize((30, 24)).save(shifted / "p0_0.png")
    assert "p0_0.png: has the values" in cli(*command).stderr
    (shifted / "p0_0.png").rename(shifted / "stranger.png")
    done = cli(*command)
    assert (
        "stranger.png, match no labelled frame" in done.stderr
        and "17 of the data's 18" in done.stdout
    )
