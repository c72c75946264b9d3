import itertools

import pytest
import torch

from capsbench.training.muon import Muon


@pytest.mark.parametrize("shape", [(12, 40), (40, 12), (12, 8, 3, 3), (12, 4, 3, 3, 3)])
def test_filters_move_as_torchs_muon_moves_their_matrix(shape):
    torch.manual_seed(0)
    filters = torch.nn.Parameter(torch.randn(shape))
    start = filters.detach().flatten(1).clone()
    matrix = torch.nn.Parameter(start.clone())
    ours = Muon([filters], lr=0.1, weight_decay=0.1)
    theirs = torch.optim.Muon([matrix], 0.1, 0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        filters.grad = torch.randn(shape)
        matrix.grad = filters.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    assert (filters.flatten(1) - matrix).norm() < 0.05 * (matrix - start).norm()


@pytest.mark.parametrize("shape", [(16,), (2, 16, 1, 1)])
def test_biases_and_narrow_heads_move_as_under_adamw(shape):
    ours, theirs = (torch.nn.Parameter(torch.ones(shape)) for _ in range(2))
    for parameter, kind in ((ours, Muon), (theirs, torch.optim.AdamW)):
        parameter.grad = torch.full(shape, 0.3)
        kind([parameter], lr=0.1).step()
    assert torch.equal(ours, theirs) and (ours < 1).all()


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_filters_move_alike_however_they_lie_in_memory(order):
    torch.manual_seed(0)
    start, gradient = torch.randn(2, 6, 5, 3, 2)
    stored = torch.empty_permuted(start.shape, order).copy_(start)
    both = [torch.nn.Parameter(each) for each in (start.clone(), stored)]
    for filters in both:
        optimiser = Muon([filters], lr=0.1)
        filters.grad = gradient.clone()
        optimiser.step()
    assert torch.allclose(*both, atol=1e-4) and not torch.allclose(both[0], start, atol=1e-2)
