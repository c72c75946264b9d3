"""Running a user's model once shows what it computes, and which parameters it predicts with."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from capsbench import InputError, build_model
from capsbench.models.registry import read_model, restore_model
from capsbench.plugins.finder import Finder

NETS = """\
import copy
import numpy as np
import torch

from torch import nn
from torch.utils.checkpoint import checkpoint

def body(classes):
    first = nn.Conv2d(1, 64, 3, padding=1)
    return nn.Sequential(first, nn.BatchNorm2d(64), nn.Conv2d(64, classes, 1))

class InNumpy(torch.autograd.Function):
    forward = staticmethod(lambda _, tensor: torch.from_numpy(tensor.detach().numpy() * 2))

class Net(nn.Module):
    def __init__(self, classes, kind=""):
        super().__init__()
        self.body, self.kind = body(classes), kind
        self.copy = copy.deepcopy(self.body).requires_grad_(False)
        self.extra = nn.Conv2d(classes, classes, 1)
        self.noise = np.random.default_rng().random() if kind == "unseeded" else 1

    def forward(self, images):
        if self.kind == "frozen encoder":
            with torch.no_grad():
                features = self.body(images)
            return self.extra(features)
        if self.kind == "outside torch":
            return self.extra(InNumpy.apply(self.body(images)))
        if self.kind == "checkpointed":
            return checkpoint(self.body, images.requires_grad_(), use_reentrant=True)
        logits, taught = self.body(images) * self.noise, self.copy(images)
        if self.kind == "averaged":
            for mean, now in zip(self.copy.parameters(), self.body.parameters()):
                if self.training:
                    mean.data.lerp_(now.data, 0.01)
            return logits if self.training else taught
        return {"out": logits, "aux": self.extra(logits), "taught": taught}

class Busy(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.body, self.gain = body(classes), nn.Parameter(torch.Tensor(64, 64))
        self.copy = copy.deepcopy(self.body)
        nn.init.orthogonal_(self.gain)
        nn.init.trunc_normal_(self.body[0].weight)
        self.attention = nn.MultiheadAttention(64, 4, dropout=0.1)

    def forward(self, images):
        gain = self.attention(self.gain, self.gain, self.gain)[0].std()
        logits = self.body(images) + self.copy(images * gain)
        return logits / logits.square().sum().sqrt().item() * np.random.rand()

class Loaded(nn.Conv2d):
    def __init__(self, classes, suffix):
        super().__init__(1, classes, 1)
        read = {"pt": torch.load, "npy": lambda f: torch.from_numpy(np.load(f))}[suffix]
        self.bias.data.copy_(read("bi" + "as." + suffix))

class Late(nn.Conv2d):
    def forward(self, images):
        from late_helper import GAIN
        return super().forward(images) * GAIN
"""
BODY, EXTRA = 640 + 128 + 195, 12


@pytest.fixture
def tried(tmp_path):
    (tmp_path / "traced.py").write_text(NETS)

    def read(name, **args):
        model = read_model({"model": f"traced:{name}", "args": args}, Finder([tmp_path]))
        return model.for_data(3, (16, 16))

    return read


@pytest.mark.parametrize(
    ("kind", "used", "frozen"),
    [
        ("", BODY, 0),
        ("checkpointed", BODY, 0),
        ("outside torch", BODY + EXTRA, 0),
        ("averaged", BODY, BODY),
        ("frozen encoder", BODY + EXTRA, BODY),
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_only_the_parameters_of_the_prediction_count(tried, kind, used, frozen):
    model = tried("Net", kind=kind)
    assert (model.parameter_count(3), model.frozen_parameter_count(3)) == (used, frozen)


def test_a_matched_unet_leaves_out_a_frozen_copy(tried, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    unet = build_model({"model": "unet_res", "match": {"model": "traced:Net", "levels": 2}}, 3)
    assert sum(each.numel() for each in unet.parameters()) == pytest.approx(BODY, rel=0.02)


def test_the_trace_is_the_same_with_other_threads_and_instructions(tried, tmp_path):
    code = (
        "import json, pathlib, torch\n"
        "from capsbench.models.registry import Finder, read_model\n"
        "torch.set_num_threads(3)\n"
        f"finder = Finder([pathlib.Path({str(tmp_path)!r})])\n"
        "model = read_model({'model': 'traced:Busy'}, finder)\n"
        "print(json.dumps(model.for_data(3, (16, 16)).identity))"
    )
    plain = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41"}
    other = json.loads(
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | plain)
    )
    assert other == tried("Busy").identity and all(other["trace"].values())


def test_an_unseeded_generator_does_not_change_the_id(tried):
    assert tried("Net", kind="unseeded").identity == tried("Net", kind="unseeded").identity


@pytest.mark.parametrize("suffix", ["pt", "npy"])
def test_weights_from_an_unnamed_file_are_traced_and_checked(tried, tmp_path, suffix):
    def save(value):
        torch.save(torch.full((3,), value), tmp_path / "bias.pt")
        np.save(tmp_path / "bias.npy", np.full(3, value))

    def restored(identity):
        return restore_model(json.loads(json.dumps(identity)), Finder([tmp_path]), 3, (32, 32))

    save(1.0)
    identity = tried("Loaded", suffix=suffix).identity
    assert restored(identity).identity == identity
    save(2.0)
    assert tried("Loaded", suffix=suffix).identity != identity
    with pytest.raises(InputError, match="computes something else than in training"):
        restored(identity)
    assert restored(identity | {"trace": identity["trace"] | {"torch": "1.0"}}).measures
    assert restored(identity | {"code": None, "trace": None}).measures


def test_a_built_model_may_import_in_its_forward_pass(tried, tmp_path, monkeypatch):
    (tmp_path / "late_helper.py").write_text("GAIN = 0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    network = build_model(
        {"model": "traced:Late", "args": {"kernel_size": 1, "in_channels": 1, "out_channels": 2}}, 2
    )
    assert (network(torch.rand(1, 1, 4, 4)) == 0.5).all()
    del sys.modules["late_helper"]
