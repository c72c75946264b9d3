import json
import subprocess
import sys

import pytest
import torch
from conftest import run_in_process
from hypothesis import given
from hypothesis import strategies as st

from capsbench import build_model, models
from capsbench.models.matwo.settings import Matwo
from capsbench.models.registry import MODELS, read_model, restore_model
from capsbench.models.unet_res.settings import matching_unet
from capsbench.plugins.finder import Finder

PAPER_SHAPES = {(3, 5, 7, 9): 32_520, (3, 6, 12, 24): 106_758, (3, 6, 12, 24, 48): 423_270}
CAPSULES = {"model": "matwo", "shape": [3, 5, 7, 9]}


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(("shape", "parameters"), PAPER_SHAPES.items())
def test_parameter_counts(shape, parameters):
    assert count(build_model({"model": "matwo", "shape": list(shape)}, classes=3)) == parameters


@given(
    st.lists(st.integers(2, 20), min_size=2, max_size=5),
    st.integers(2, 6),
    st.sampled_from([3, 5, 7]),
)
def test_a_matched_unet_is_within_two_percent(shape, classes, window):
    capsules = Matwo(tuple(shape), window=window)
    unet = matching_unet(capsules, classes)
    counts = [count(build_model(model, classes)) for model in (capsules, unet)]
    assert counts == [model.parameter_count(classes) for model in (capsules, unet)]
    assert counts[1] == pytest.approx(counts[0], rel=0.02)
    assert unet.levels == len(shape)


@pytest.mark.parametrize("settings", [CAPSULES, {"model": "unet_res", "match": CAPSULES}])
@pytest.mark.parametrize("brightness", [0, 1])
def test_any_image_gives_finite_scores_and_gradients(settings, brightness):
    model = build_model(settings, classes=4)
    scores = model(torch.rand(2, 1, 21, 35) * brightness)
    assert scores.shape == (2, 4, 21, 35)
    scores.square().sum().backward()
    assert scores.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_default_network_is_fused_and_equals_the_reference():
    torch.manual_seed(0)
    fused, plain = (build_model(CAPSULES | extra, 3) for extra in ({}, {"kernel": "reference"}))
    plain.load_state_dict(fused.state_dict())
    assert (fused.backend.name, plain.backend.name) == ("fused-cpu", "reference")
    images = torch.randn(1, 1, 19, 26)
    assert (fused(images) - plain(images)).norm() < 1e-4 * plain(images).norm()


NEW_SETTINGS = """
from dataclasses import dataclass
from capsbench.models.base import Model

@dataclass(frozen=True)
class Linear(Model):
    network = "LinearNet"

    window: int = 3
"""
NEW_NETWORK = """
from torch import nn

class LinearNet(nn.Sequential):
    def __init__(self, settings, classes):
        super().__init__(nn.Conv2d(1, classes, settings.window, padding="same"), nn.Softmax(1))
"""


def test_a_new_model_is_one_folder_and_one_entry(study, tmp_path, monkeypatch):
    (tmp_path / "linear").mkdir()
    (tmp_path / "linear/settings.py").write_text(NEW_SETTINGS)
    (tmp_path / "linear/network.py").write_text(NEW_NETWORK)
    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path)])
    monkeypatch.setitem(MODELS, "linear", "Linear")
    path = study(capsnet="{model: linear, window: 5}", unet="{model: linear}")
    sizes = run_in_process(path).folds.select("method", "params")
    assert dict(sizes.rows()) == {"capsnet": 78, "unet": 30}


def test_a_network_that_upsamples_also_runs_in_float64():
    network, images = build_model({"model": "unet_fast"}, 3).eval(), torch.rand(1, 1, 32, 32)
    single = network(images)
    assert torch.allclose(network.double()(images.double()).float(), single, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "matwo", "shape": [2, 3], "window": 3, "reconstruction": "all_classes"},
        {"model": "matwo", "layout": "original"},
        {"model": "segcaps", "iterations": 1},
        {"model": "unet_res", "widths": [2, 3]},
        {"model": "unet_fast", "widths": [2, 3]},
        {"model": "nnunet", "widths": [2, 3], "deep_supervision": False},
        {"model": "unet_pretrained", "encoder": "resnet10t", "pretrained": False},
    ],
    ids=str,
)
def test_a_model_is_restored_from_its_identity(settings):
    model = read_model(settings, finder := Finder([]))
    assert restore_model(json.loads(json.dumps(model.identity)), finder, 3, (32, 32)) == model


def test_wrong_settings_are_named():
    with pytest.raises(ValueError, match="did you mean 'shape'"):
        build_model({"model": "matwo", "shap": [2, 3]}, 3)
    with pytest.raises(ValueError, match="did you mean 'unet_res'"):
        build_model({"model": "unet_rs"}, 3)


def test_training_imports_on_a_bare_gpu_machine():
    code = (
        "import sys, capsbench, capsbench.training.loop, capsbench.kernels.cpu.layer\n"
        "capsbench.build_model({'model': 'matwo'}, 3)\n"
        "print([name for name in ('ray', 'polars', 'pydantic', 'typer') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
