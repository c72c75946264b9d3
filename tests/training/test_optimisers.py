import copy
import gc
import weakref
from functools import partial

import pytest
import torch

from capsbench import build_model
from capsbench.bench.rings import RingTraining
from capsbench.training.optimisers import build_optimiser, optimiser_state, restore_optimiser
from capsbench.training.settings import Train
from capsbench.training.step import Step

UNFUSED = {
    "adam": partial(torch.optim.Adam, betas=(0.8, 0.999)),
    "adamw": partial(torch.optim.AdamW, betas=(0.8, 0.999)),
    "sgd": partial(torch.optim.SGD, momentum=0.8, nesterov=True),
}


def layers():
    torch.manual_seed(0)
    network = torch.nn.ModuleList(torch.nn.Conv2d(2, 3, 3) for _ in range(3))
    return network.to(memory_format=torch.channels_last)


def optimiser_of(network, name, warmup=0):
    train = Train(optimiser=name, momentum=0.8, weight_decay=0.1, warmup=warmup)
    return build_optimiser(dict(network.named_parameters()), train, 0.01)


def take_steps(network, optimiser, steps):
    """The second layer gets its first gradient in step 3, and the third never gets one."""
    for step in steps:
        images = torch.randn(1, 2, 5, 5, generator=torch.Generator().manual_seed(step))
        optimiser.zero_grad()
        for layer in network[: 1 if step < 3 else 2]:
            layer(images).square().sum().backward()
        optimiser.step()


@pytest.mark.parametrize("warmup", [0, 1], ids=["rate on the host", "rate on the device"])
@pytest.mark.parametrize("name", UNFUSED)
def test_an_optimiser_follows_its_settings(name, warmup):
    ours, theirs = layers(), layers()
    take_steps(ours, optimiser_of(ours, name, warmup), range(5))
    take_steps(theirs, UNFUSED[name](theirs.parameters(), 0.01, weight_decay=0.1), range(5))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("name", UNFUSED)
def test_a_restored_optimiser_gives_the_same_bits(name):
    optimiser = optimiser_of(network := layers(), name)
    take_steps(network, optimiser, range(2))
    stored = {key: t.clone().contiguous() for key, t in optimiser_state(optimiser).items()}
    restored = optimiser_of(resumed := copy.deepcopy(network), name)
    restore_optimiser(restored, stored)
    take_steps(network, optimiser, range(2, 5))
    take_steps(resumed, restored, range(2, 5))
    assert all(map(torch.equal, network.parameters(), resumed.parameters()))


def test_a_step_is_freed_without_the_garbage_collector():
    """Which could run while another step's CUDA graph is being recorded."""
    optimiser_of(layers(), "adam")  # The first one imports modules, which hold its callers.
    train = Train(steps=2, size=16)
    rings = RingTraining(build_model({"model": "unet_fast"}, 3), train, 1e-3, torch.device("cpu"))
    gc.disable()
    try:
        step = Step(rings.segmenter, rings.examples, train, "dice_ce", 1e-3)
        found = weakref.ref(step)
        del step
        assert found() is None
    finally:
        gc.enable()
