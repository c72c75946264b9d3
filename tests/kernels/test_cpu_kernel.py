import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from capsbench import build_model
from capsbench.kernels import reference, selfcheck
from capsbench.kernels.cpu import buffers, layer, passes
from capsbench.kernels.cpu.winograd import Axis, winograd
from capsbench.kernels.spec import LayerSpec, Weights
from capsbench.models.matwo.network import CapsuleLayer

DEFAULT_SPECS = [LayerSpec(), LayerSpec(5, "down"), LayerSpec(2, "up"), LayerSpec(1, scores=True)]
VARIANT_SPECS = [
    LayerSpec(4, "up", 3, 6, "original", "dynamic", 4),
    LayerSpec(7, "same", 2, 2, "none", "dual", 1),
    LayerSpec(3, "down", 5, 3, "scale", "dual", 5),
    LayerSpec(1, "down", 4, 4, "scale_coordinates", "dynamic", 2, scores=True),
]


@pytest.fixture(autouse=True)
def poisoned_outputs(monkeypatch):
    """An entry that a kernel does not write stays NaN."""

    monkeypatch.setattr(passes, "allocate", lambda *shape: torch.full(shape, np.nan))
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def operands(spec, pixels=(2, 13, 9), types=(2, 3), parents=4, seed=0):
    torch.manual_seed(seed)
    weights = Weights(*(torch.randn(sum(types), parents, *s) * 0.3 for s in spec.pair_shapes))
    return [torch.randn(*pixels, count, spec.entries) for count in types], weights


def results(function, sources, weights, spec):
    leaves = [tensor.detach().requires_grad_() for tensor in (*weights, *sources)]
    output = function(leaves[4:], Weights(*leaves[:4]), spec)
    outer = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return [output, *torch.autograd.grad(output, leaves, outer)]


def assert_close(got, wanted, tolerance=1e-4):
    for ours, theirs in zip(got, wanted, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


def assert_matches_reference(spec, sources, weights):
    assert_close(*(results(m.capsule_layer, sources, weights, spec) for m in (layer, reference)))


@pytest.mark.parametrize("spec", DEFAULT_SPECS + VARIANT_SPECS, ids=str)
@pytest.mark.parametrize("threads", [1, 3])
def test_output_and_every_gradient_match_the_reference(spec, threads):
    torch.set_num_threads(threads)
    assert_matches_reference(spec, *operands(spec, pixels=(2, 37, 9)))


@pytest.mark.parametrize("spec", VARIANT_SPECS, ids=str)
def test_more_children_than_are_routed_at_once(spec):
    assert_matches_reference(spec, *operands(spec, types=(8, 11)))


@given(
    spec=st.sampled_from(DEFAULT_SPECS),
    pixels=st.tuples(st.integers(1, 3), st.integers(1, 19), st.integers(1, 19)),
    types=st.lists(st.integers(2, 10), min_size=1, max_size=2),
    parents=st.integers(1, 14),
    threads=st.integers(1, 4),
)
def test_any_size_matches_the_reference(spec, pixels, types, parents, threads):
    torch.set_num_threads(threads)
    assert_matches_reference(spec, *operands(spec, pixels, types, parents))


@given(
    spec=st.sampled_from([LayerSpec(9, "same", 2, 4), LayerSpec(6, "up", 3, 3), VARIANT_SPECS[3]]),
    width=st.integers(1, 30),
    types=st.lists(st.integers(1, 6), min_size=1, max_size=3),
    parents=st.sampled_from([1, 3, layer.FORWARD_GROUP + 1]),
)
def test_children_that_share_vectors_are_each_filtered_by_their_own_window(
    spec, width, types, parents
):
    arguments = (*operands(spec, (1, 6, width), types, parents), spec)
    assert_close(*([module.capsule_layer(*arguments)] for module in (layer, reference)))


@pytest.mark.parametrize("window", [1, 3, 5, 7, 9])
@pytest.mark.parametrize("resample", ["same", "down", "up"])
def test_winograds_matrices_filter_as_the_window_does(window, resample):
    spec = LayerSpec(window + (resample == "up"), resample)
    axis, (inputs, taps, outputs) = Axis(spec, 4), winograd(spec, 4)
    random = np.random.default_rng(0)
    patch, weights, wanted = random.random(axis.inputs), random.random(spec.window), np.zeros(4)
    for (output, tap), read in axis.reads.items():
        wanted[output] += patch[read] * weights[tap]
    products = np.array([*taps.to_points(weights)]) * list(inputs.to_points(patch))
    assert outputs.from_points(products.__getitem__) == pytest.approx(wanted, abs=1e-5)


def test_views_are_read_through_their_strides():
    sources, weights = operands(LayerSpec())
    cropped = [sources[0][:, :-1, :-2], sources[1][:, 1:, 2:].mT.contiguous().mT]
    assert_matches_reference(LayerSpec(), cropped, weights)


@pytest.mark.parametrize("spec", DEFAULT_SPECS, ids=str)
def test_any_number_of_threads_gives_the_same_bits(spec):
    torch.set_num_threads(1)
    arguments = (*operands(spec, pixels=(1, 70, 21)), spec)
    first = results(layer.capsule_layer, *arguments)
    for threads in (2, 3, 4, 4, 7):
        torch.set_num_threads(threads)
        assert all(map(torch.equal, first, results(layer.capsule_layer, *arguments)))


def test_every_thread_treats_denormal_numbers_as_the_caller_does():
    sources, weights = operands(LayerSpec(), pixels=(4, 64, 16))
    arguments = ([1e-39 * source for source in sources], weights, LayerSpec())
    found = []
    for threads, flushes in ((2, False), (2, True), (1, True)):
        torch.set_num_threads(threads)
        torch.set_flush_denormal(flushes)
        found.append(results(layer.capsule_layer, *arguments))
        torch.set_flush_denormal(False)
    assert all(map(torch.equal, *found[1:])) and not all(map(torch.equal, *found[:2]))


@pytest.mark.parametrize("spec", DEFAULT_SPECS + VARIANT_SPECS, ids=str)
def test_all_zero_capsules_stay_finite(spec):
    sources, weights = operands(spec)
    weights = weights._replace(bias=weights.bias * 0)
    for tensor in results(layer.capsule_layer, [source * 0 for source in sources], weights, spec):
        assert tensor.isfinite().all()


def test_operands_that_do_not_fit_are_refused():
    sources, weights = operands(LayerSpec())
    for wrong in (sources[:1], [sources[0], sources[1][:, 1:]], [s.double() for s in sources]):
        with pytest.raises(ValueError, match="do not fit"):
            layer.capsule_layer(wrong, weights, LayerSpec())
    with pytest.raises(ValueError, match="do not fit"):
        layer.capsule_layer(sources, weights, LayerSpec(window=7))


@pytest.mark.parametrize("threads", [1, 3])
def test_primary_layer_matches_the_reference(threads):
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    images, outer = torch.randn(2, 1, 23, 7), torch.randn(2, 23, 7, 3, 41)
    weights = [(torch.randn(s) * 0.2).requires_grad_() for s in ((75, 1, 5, 5), (75,), (3, 5, 5))]
    outputs = [module.primary_layer(images, *weights, LayerSpec()) for module in (layer, reference)]
    assert_close(*([out, *torch.autograd.grad(out, weights, outer)] for out in outputs))


def network_results(network, images):
    scores = network(images)
    outer = torch.randn(scores.shape, generator=torch.Generator().manual_seed(1)).to(scores)
    return [scores, *torch.autograd.grad(scores, [*network.parameters()], outer)]


def capsule_network(**settings):
    """Positive first windows keep the filtered identity from 0, where rounding would matter."""
    torch.manual_seed(0)
    network = build_model({"model": "matwo"} | settings, 3)
    network.layers[0].window.data.abs_()
    return network


@given(
    shape=st.lists(st.integers(1, 7), min_size=2, max_size=4),
    pixels=st.tuples(st.integers(1, 2), st.just(1), st.integers(1, 21), st.integers(1, 21)),
    threads=st.integers(1, 3),
)
def test_a_network_in_one_call_equals_its_layers_one_by_one(shape, pixels, threads):
    torch.set_num_threads(threads)
    network = capsule_network(shape=shape)
    images = torch.randn(pixels)
    whole = network_results(network, images)
    with torch.no_grad():
        assert torch.equal(network(images), whole[0])
    network.layers[0].register_forward_hook(lambda *_: None)
    in_turn = network_results(network, images)
    # A deep network magnifies rounding. A mistake in its wiring would change far more.
    assert_close(whole[:1], in_turn[:1], 1e-3)
    assert_close(
        *([torch.cat([t.flatten() for t in each])] for each in (whole[1:], in_turn[1:])), 1e-2
    )


@pytest.mark.parametrize("spec", VARIANT_SPECS[1:2] + DEFAULT_SPECS[3:], ids=str)
def test_a_first_layer_of_other_settings_matches_the_reference(spec):
    assert selfcheck.network_error(layer.network, spec, torch.device("cpu")) < 1e-5


def test_a_networks_backward_pass_can_be_repeated_after_other_work():
    network = capsule_network(shape=[2, 3])
    total = network(torch.randn(1, 1, 9, 14)).sum()
    first = torch.autograd.grad(total, [*network.parameters()], retain_graph=True)
    network_results(network, torch.randn(1, 1, 9, 14))
    assert all(map(torch.equal, first, torch.autograd.grad(total, [*network.parameters()])))


def test_a_layer_that_cannot_read_the_one_before_it_is_refused():
    network = capsule_network(shape=[2, 3])
    network.layers[1].spec = replace(network.layers[1].spec, scores=True)
    with pytest.raises(ValueError, match="do not fit"):
        network(torch.randn(1, 1, 8, 8))


class Doubled(CapsuleLayer):
    def forward(self, sources, backend):
        return 2 * super().forward(sources, backend)


class DoubledWhenCalled(CapsuleLayer):
    def __call__(self, *arguments, **named):
        return 2 * super().__call__(*arguments, **named)


def doubled(module, inputs, output):
    return 2 * output if isinstance(module, CapsuleLayer) and module.spec.scores else None


@pytest.mark.parametrize(
    "change",
    [
        lambda last: last.register_forward_hook(doubled),
        lambda last: torch.nn.modules.module.register_module_forward_hook(doubled),
        lambda last: setattr(last, "__class__", Doubled),
        lambda last: setattr(last, "__class__", DoubledWhenCalled),
    ],
)
def test_a_users_change_to_a_layer_is_not_passed_over(change):
    network, images = capsule_network(shape=[2, 3]), torch.randn(1, 1, 8, 8)
    before = network(images)
    with change(network.layers[-1]) or nullcontext():
        assert_close([network(images)], [2 * before])


def test_memory_is_recycled_only_once_nothing_shares_it():
    first = buffers.allocate(600, 1000).fill_(1)
    address, view = first.data_ptr(), first[5:].detach()
    del first
    assert buffers.allocate(600, 1000).data_ptr() != address
    assert view.all()
    del view
    again = buffers.allocate(1000, 600)
    assert again.data_ptr() == address


def in_new_process(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", f"from test_cpu_kernel import *\n{code}"],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_a_new_process_loads_kernels_from_disk():
    assert_matches_reference(LayerSpec(), *operands(LayerSpec()))
    in_new_process("assert layer.compiled(layer.layer_kernel, LayerSpec(), True).cache_hits")


def test_eight_lanes_match_the_reference():
    """The layout of AVX2 and Arm, here as portable code."""
    in_new_process(
        "from capsbench.kernels.cpu.simd import LANES\n"
        "assert LANES == 8\n"
        "for spec in DEFAULT_SPECS: assert_matches_reference(spec, *operands(spec))\n"
        "test_primary_layer_matches_the_reference(2)\n"
        "assert build_model({'model': 'unet_res'}, 3).backend.name == 'fused-cpu'",
        NUMBA_CPU_NAME="generic",
    )
