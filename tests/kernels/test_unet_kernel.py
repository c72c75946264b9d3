"""The residual U-Net's fused CPU layers against plain PyTorch."""

import copy
import os
import subprocess
import sys
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsbench import build_model
from capsbench.kernels.cpu.unet import layers
from capsbench.models.unet_res import network as unet_res

UNET = {"model": "unet_res", "widths": [3, 7, 18]}


def assert_agree(fused, module, shape):
    """In the output and every gradient, with the module itself in float64."""
    results = []
    for function, kind in ((fused, torch.float32), (torch.nn.Module.__call__, torch.float64)):
        torch.manual_seed(0)
        images, layer = torch.randn(shape).to(kind).requires_grad_(), copy.deepcopy(module)
        for parameter in layer.parameters():
            parameter.data = torch.randn(parameter.shape).to(kind)
        output = function(layer, images)
        outer = torch.randn(output.shape).to(kind)
        results.append([output, *torch.autograd.grad(output, [images, *layer.parameters()], outer)])
    for ours, theirs in zip(*results, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= 1e-4 * theirs.norm() + 1e-5


SIDES, CHANNELS = st.integers(3, 45), st.integers(1, 11)


@given(st.integers(1, 3), CHANNELS, CHANNELS, SIDES, SIDES, st.sampled_from([1, 2]))
def test_a_block_of_any_size_matches(batch, inputs, outputs, height, width, stride):
    block = unet_res.ResidualBlock(inputs, outputs, (stride, stride))
    assert_agree(layers.residual_block, block, (batch, inputs, height, width))


@given(CHANNELS, CHANNELS, SIDES, SIDES, st.sampled_from([1, 2]))
def test_expanding_to_any_size_matches(inputs, outputs, height, width, window):
    kind = torch.nn.ConvTranspose2d if window == 2 else torch.nn.Conv2d
    assert_agree(layers.expand, kind(inputs, outputs, window, window), (2, inputs, height, width))


def fused_logits(network, images):
    assert network.backend.name == "fused-cpu"
    return network.outputs(images).heads[0]


def test_the_network_matches_its_float64_copy():
    torch.manual_seed(0)
    fused, images = build_model(UNET, 3), torch.randn(2, 1, 37, 22)
    plain = copy.deepcopy(fused).double()
    for logits in (fused_logits(fused, images), plain.logits(images.double())[0]):
        logits[:, 1].square().sum().backward()
    for ours, theirs in zip(fused.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 1e-3 * theirs.grad.norm()


@pytest.fixture
def unchecked():
    unet_res._fused_backend.cache_clear()
    yield
    unet_res._fused_backend.cache_clear()


@pytest.mark.parametrize("name", ["residual_block", "expand"])
def test_a_layer_with_a_wrong_gradient_gives_way_to_torchs(name, unchecked, monkeypatch):
    fused = getattr(layers, name)

    def spoilt(module, images):
        output = fused(module, images)
        return output + (output - output.detach()) / 100

    monkeypatch.setattr(layers, name, spoilt)
    with pytest.warns(UserWarning, match="failed its check"):
        backend = build_model(UNET, 3).backend
    assert backend.name == "torch" and "its error is" in backend.fault


def test_the_check_works_during_inference_and_draws_no_random_numbers(unchecked):
    network, state = build_model(UNET, 3), torch.get_rng_state()
    with torch.inference_mode():
        assert network.backend.name == "fused-cpu" and 0 < network.backend.error < 1e-5
    assert torch.equal(torch.get_rng_state(), state)


def test_a_nan_reaches_the_output_so_that_divergence_shows():
    network = build_model(UNET, 3)
    network.encoder[0].body[0].weight.data[0, 0, 0, 0] = torch.nan
    assert fused_logits(network, torch.rand(1, 1, 16, 16)).isnan().all()


def test_images_with_other_channels_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        fused_logits(build_model(UNET, 3), torch.rand(1, 2, 16, 16))


def test_bfloat16_uses_torchs_own_layers():
    with torch.autocast("cpu", torch.bfloat16):
        (logits,) = build_model(UNET, 3).outputs(torch.rand(1, 1, 16, 16)).heads
    assert logits.dtype == torch.bfloat16


def test_a_kept_output_does_not_keep_the_activations():
    logits = fused_logits(build_model(UNET, 3), torch.rand(1, 1, 16, 16))
    activations = weakref.ref(logits.grad_fn.saved_tensors[0].held[0])
    logits.sum().backward()
    assert activations() is None


def test_calling_the_network_runs_the_layers_that_a_user_has_changed():
    network, images = build_model(UNET, 3), torch.rand(1, 1, 16, 16)
    before = network(images)
    network.stem.body[2] = torch.nn.GELU()
    assert not torch.allclose(network(images), before)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("convert", [torch.jit.script, torch.fx.symbolic_trace])
def test_torchs_tools_can_read_the_network(convert):
    network, images = build_model(UNET, 3), torch.rand(1, 1, 9, 14)
    torch.testing.assert_close(convert(network)(images), network(images))


def test_freshly_compiled_and_cached_layers_give_the_same_bits(tmp_path):
    code = (
        "import torch, capsbench; torch.manual_seed(0)\n"
        f"network = capsbench.build_model({UNET}, 3)\n"
        "network.outputs(torch.rand(2, 1, 40, 40)).heads[0].square().sum().backward()\n"
        "print(network.backend.name, [p.grad.tolist() for p in network.parameters()])"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, cached = (
        subprocess.check_output([sys.executable, "-c", code], env=environment) for _ in range(2)
    )
    assert fresh.startswith(b"fused-cpu") and fresh == cached
