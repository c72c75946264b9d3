"""Each setting of the ablation changes the network in the way that it is defined to."""

import pytest
import torch

from capsbench import build_model
from capsbench.ivus.paper import paper, row_model
from capsbench.kernels.reference import squash
from capsbench.kernels.spec import LayerSpec
from capsbench.models.capsules.layouts import Layer
from capsbench.models.matwo.network import CapsuleLayer
from capsbench.models.matwo.settings import Matwo
from capsbench.models.segcaps.network import VectorLayer
from capsbench.models.segcaps.settings import SegCaps

IMAGES = torch.randn(1, 1, 18, 21, generator=torch.Generator().manual_seed(0))
ROWS = {row_model(table, row) for table in paper()["tables"].values() for row in table["rows"]}


def network(**settings):
    torch.manual_seed(0)
    return build_model({"model": "matwo", "shape": [2, 3], **settings}, classes=3)


def plain(**settings):
    """On the reference, which needs no compiling; test_cpu_kernel.py holds the two equal."""
    return network(kernel="reference", **settings)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    "model", [*sorted(ROWS, key=str), Matwo(layout="original"), SegCaps()], ids=str
)
def test_planned_counts_are_the_modules(model):
    assert count(build_model(model, 3)) == model.parameter_count(3)


@pytest.mark.parametrize(
    "change",
    [
        *({"pose_treatment": name} for name in ("scale", "none", "original")),
        *({"iterations": number} for number in (1, 2, 4, 5)),
        {"routing": "dynamic"},
    ],
    ids=str,
)
def test_arithmetic_variants_reach_every_layer_and_change_the_scores(change):
    base, variant = plain(), plain(**change)
    assert all(map(torch.equal, base.parameters(), variant.parameters()))
    assert all(change.items() <= vars(layer.spec).items() for layer in variant.layers)
    assert not torch.allclose(base(IMAGES), variant(IMAGES), atol=1e-4)


@pytest.mark.parametrize(
    ("treatment", "ignores_pose_scale", "ignores_matrix_scale", "knows_position"),
    [
        ("scale_coordinates", True, False, True),
        ("scale", True, False, False),
        ("none", False, False, False),
        ("original", False, True, True),
    ],
)
def test_pose_treatments(treatment, ignores_pose_scale, ignores_matrix_scale, knows_position):
    torch.manual_seed(0)
    layer, backend = CapsuleLayer(3, 2, LayerSpec(1, pose_treatment=treatment)), plain().backend
    layer.window.data.fill_(1)
    children = torch.randn(1, 1, 1, 3, 41).repeat(1, 4, 4, 1, 1)
    before, stretched = layer([children], backend), children.clone()
    stretched[..., 0:16:4] *= 3
    assert torch.allclose(layer([stretched], backend), before, atol=1e-3) == ignores_pose_scale
    assert torch.allclose(before[0, 0, 0], before[0, 3, 3], atol=1e-3) != knows_position
    layer.pose.data[..., 0] *= 3
    assert torch.allclose(layer([children], backend), before, atol=1e-3) == ignores_matrix_scale


@pytest.mark.parametrize(("key", "sizes"), [("pose", (2, 3, 5)), ("appearance", (2, 3, 4, 6))])
def test_matrix_sizes(key, sizes):
    for size in sizes:
        variant = plain(**{f"{key}_size": size})
        assert {getattr(layer, key).shape[2:] for layer in variant.layers} == {(size, size)}
        assert variant(IMAGES).shape == (1, 3, 18, 21)


@pytest.mark.parametrize("window", [3, 7])
def test_window_changes_only_the_5x5_capsule_layers(window):
    variant = plain(window=window)
    assert [layer.window.shape[-1] for layer in variant.layers] == [window] * 3 + [2, 1]
    assert variant.primary.kernel_size == (5, 5)


@pytest.mark.parametrize(
    ("kind", "inputs", "reached"),
    [
        ("all_classes", 3 * 41, [True, True, True]),
        ("positive_classes", 2 * 41, [False, True, True]),
        ("lowest_level", 4 * 41, None),
    ],
)
def test_reconstruction(kind, inputs, reached):
    variant = network(shape=[2, 4], reconstruction=kind, reconstruction_weight=0.5)
    assert variant.backend.name == "fused-cpu"
    assert [tuple(layer.weight.shape) for layer in variant.decoder.layers] == [
        (64, inputs),
        (128, 64),
        (1, 128),
    ]
    (scores,), _, penalty, *_ = variant.outputs(IMAGES)
    torch.testing.assert_close(scores, network(shape=[2, 4])(IMAGES))
    doubled = network(shape=[2, 4], reconstruction=kind, reconstruction_weight=1.0)
    assert doubled.outputs(IMAGES).penalty.item() == pytest.approx(2 * penalty.item())
    penalty.backward()
    last = variant.layers[-1].appearance.grad
    assert (last if last is None else (last.abs().sum((0, 2, 3)) > 0).tolist()) == reached
    assert variant.layers[2].appearance.grad.any()


def test_the_original_layout():
    original = build_model({"model": "matwo", "layout": "original"}, classes=6)
    assert count(original) == 42_925
    assert [layer.spec.iterations for layer in original.layers] == [1] + [3] * 13
    assert {layer.spec.window for layer in original.layers if layer.spec.resample == "up"} == {4}
    assert original(IMAGES).shape == (1, 6, 18, 21)
    assert original.backend.name == "fused-cpu"


def test_segcaps_layout_and_gradients():
    segcaps = build_model({"model": "segcaps"}, classes=3)
    sizes = " ".join(f"{layer.parents}x{layer.length}" for layer in segcaps.layout)
    assert sizes == "1x16 2x16 4x16 4x32 8x32 8x64 8x32 8x32 4x32 4x16 4x16 2x16 3x16"
    scores = segcaps(IMAGES)
    assert scores.shape == (1, 3, 18, 21) and 0 < scores.min() <= scores.max() < 1
    scores.sum().backward()
    assert all(parameter.grad.abs().max() > 1e-6 for parameter in segcaps.parameters())


def test_segcaps_routing_follows_the_equations():
    torch.manual_seed(0)
    layer = VectorLayer(Layer(3, LayerSpec(1), length=4, children=2, child_length=5))
    children = torch.randn(2, 5)
    votes = (children @ layer.votes.weight[:, :, 0, 0].T).view(2, 3, 4)
    logits = torch.zeros(2, 3)
    for _ in range(3):
        parents = squash(torch.einsum("ij,ijl->jl", logits.softmax(1), votes) + layer.bias)
        logits = logits + torch.einsum("ijl,jl->ij", votes, parents)
    torch.testing.assert_close(layer([children[None, None, None]])[0, 0, 0], parents)
