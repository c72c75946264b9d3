"""Predict a scan of any size with a network that takes patches: sliding-window inference."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capsbench.kernels.transfer import upload

# As in nnU-Net, a window counts most at its centre. This is the deviation, as a share of its side.
GAUSSIAN_WIDTH = 1 / 8
OVERLAPS = {2: 0.5, 3: 0.25}
"""The least overlap of windows, by their axes. Half in 3D would predict each voxel eight times."""
VOXELS_AT_ONCE = 256 * 256

Score = Callable[[Tensor], Tensor]
"""From a batch of inputs to their class scores."""


def batched_scores(inputs: Iterable[Tensor], score: Score, at_once: int) -> Iterator[Tensor]:
    inputs = iter(inputs)
    while batch := list(islice(inputs, at_once)):
        yield from score(torch.stack(batch))


def padding(side: int, patch: int) -> tuple[int, int]:
    """What centres a scan in a larger patch."""
    missing = max(patch - side, 0)
    return missing // 2, missing - missing // 2


def window_count(side: Any, patch: int, overlap: float) -> Any:
    """Along a padded axis, whose side is a number or a tensor."""
    step = max(1, int(patch * (1 - overlap)))
    return (side - patch + step - 1) // step + 1


def windows_along(side: int, patch: int, count: int) -> tuple[Tensor, Tensor]:
    """The places (windows, patch) that windows cover along a padded axis, and their weights.

    The weights of each place add up to 1, and so do their products over several axes.
    """
    numbers = torch.arange(count)
    starts = numbers * (side - patch) // numbers.max().clamp(min=1)
    places = starts[:, None] + torch.arange(patch)
    bell = (-0.5 * ((torch.arange(patch) - (patch - 1) / 2) / (GAUSSIAN_WIDTH * patch)) ** 2).exp()
    totals = ((places[..., None] == torch.arange(side)) * bell[:, None]).sum((0, 1))
    return places, bell / totals[places]


def sliding_window_scores(
    slices: Tensor,
    patch: tuple[int, ...],
    context: int,
    background: Tensor,
    score: Score,
    overlaps: bool = True,
) -> Iterator[Tensor]:
    """Class scores for each of a scan's slices in turn, (classes, height, width).

    Only one layer of windows is held, so memory does not grow with the number of slices.
    All of it is on the device of `background`.
    """
    slices = upload(slices, background.device)
    depth, height, width = sides = (1, *patch)[-3:]
    shape = (len(slices), *slices.shape[2:])
    pads = list(map(padding, shape, sides))
    if any(map(any, pads)):
        fill = background[: slices.shape[1]]
        slices = F.pad(slices - fill, [*pads[2], *pads[1], 0, 0, *pads[0]]) + fill
    padded = (len(slices), *slices.shape[2:])
    overlap = OVERLAPS[len(patch)] if overlaps else 0
    counts = [window_count(*pair, overlap) for pair in zip(padded, sides, strict=True)]
    axes = map(windows_along, padded, sides, counts)
    layers, rows, columns = (
        list(zip(places[:, 0].tolist(), upload(weights, slices.device), strict=True))
        for places, weights in axes
    )

    def window(z: int, y: int, x: int) -> Tensor:
        column = slices[:, :, y : y + height, x : x + width]
        if len(patch) == 3:
            return column[z : z + depth].transpose(0, 1)
        numbers = range(z - context, z + context + 1)
        return torch.cat([column[min(max(number, 0), len(slices) - 1)] for number in numbers])

    inputs = (window(z, y, x) for (z, _), (y, _), (x, _) in product(layers, rows, columns))
    scores = batched_scores(inputs, score, max(1, VOXELS_AT_ONCE // math.prod(patch)))
    inside = (
        ...,
        slice(pads[1][0], pads[1][0] + shape[1]),
        slice(pads[2][0], pads[2][0] + shape[2]),
    )
    pending: list[Tensor] = []
    for (z, across), end in zip(layers, [*(z for z, _ in layers[1:]), len(slices)], strict=True):
        layer = None
        for (y, down), (x, along) in product(rows, columns):
            found = next(scores).view(-1, *sides)
            if layer is None:
                layer = found.new_zeros(len(found), depth, *padded[1:])
            weights = across[:, None, None] * down[:, None] * along
            layer[..., y : y + height, x : x + width].addcmul_(found, weights)
        assert layer is not None
        for number, earlier in enumerate(pending):
            layer[:, number] += earlier
        for number in range(max(z, pads[0][0]), min(end, pads[0][0] + shape[0])):
            yield layer[:, number - z][inside]
        pending = list(layer[:, end - z :].unbind(1))
