import copy
import subprocess
import sys
from functools import partial

import pytest
import torch

from capsbench.training.optimisers import Optimiser
from capsbench.training.settings import Train

TORCHS = {
    "adam": partial(torch.optim.Adam, betas=(0.8, 0.999)),
    "adamw": partial(torch.optim.AdamW, betas=(0.8, 0.999)),
    "sgd": partial(torch.optim.SGD, momentum=0.8, nesterov=True),
}


@pytest.mark.parametrize("lr", [0.01, torch.tensor(0.01)], ids=str)
@pytest.mark.parametrize("name", TORCHS)
def test_an_optimiser_gives_the_bits_of_torchs_class(name, lr):
    ours = torch.nn.ModuleList(torch.nn.Conv2d(2, 3, 3) for _ in range(2))
    ours = ours.to(memory_format=torch.channels_last)
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    optimisers = [
        Optimiser(ours, Train(optimiser=name, momentum=0.8, weight_decay=0.1), lr),
        TORCHS[name](theirs.parameters(), lr, weight_decay=0.1, fused=True),
    ]
    for images in torch.randn(4, 1, 2, 5, 5):
        for network, optimiser in zip((ours, theirs), optimisers, strict=True):
            optimiser.zero_grad()
            network[0](images).square().sum().backward()
            optimiser.step()
    assert all(map(torch.equal, ours.parameters(), theirs.parameters()))
    is_unchanged = map(torch.equal, ours.parameters(), start.parameters())
    assert list(is_unchanged) == [False, False, True, True]


def test_training_does_not_import_torchs_compiler():
    code = (
        "import sys; from capsbench.training.optimisers import *\n"
        "for name in ('adamw', 'sgd'):\n"
        "    (layer := nn.Linear(1, 1))(torch.ones(1)).backward()\n"
        "    Optimiser(layer, Train(optimiser=name), 0.1).step()\n"
        "print('torch._dynamo' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
