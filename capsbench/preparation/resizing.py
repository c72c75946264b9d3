"""Resize images and class scores, and turn scores into class numbers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SCORES_AT_ONCE = 2**24


def resize(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    if planes.shape[2:] == shape:
        return planes
    if len(shape) == 3:
        return _resize_volumes(planes, shape)
    shrinks = any(new < old for new, old in zip(shape, planes.shape[2:], strict=True))
    # One plane at a time, since torch's path for three channels is four times slower.
    resized = F.interpolate(
        planes.flatten(0, 1)[:, None], shape, mode="bilinear", antialias=shrinks
    )
    return resized.view(*planes.shape[:2], *shape)


def _resize_volumes(volumes: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Within the slices, and then across them, since torch smooths only in two dimensions."""
    depth, (new_depth, height, width) = volumes.shape[2], shape
    flat = resize(volumes.flatten(0, 1), (height, width)).reshape(-1, 1, depth, height * width)
    return resize(flat, (new_depth, height * width)).reshape(*volumes.shape[:2], *shape)


def resample_slices(slices: Iterable[Tensor], old: int, new: int) -> Iterator[Tensor]:
    """Blend `old` slices into `new` ones over the same length, holding only two at a time."""
    if old == new:
        yield from slices
        return
    numbered, held = enumerate(slices), dict[int, Tensor]()
    for above, below, share in zip(
        *(each.tolist() for each in _rows_around(old, new)), strict=True
    ):
        while below not in held:
            held.update([next(numbered)])
            held = {number: each for number, each in held.items() if number >= above}
        yield held[above].lerp(held[below], share[0])


def resize_scores(scores: Tensor, shape: tuple[int, ...]) -> Tensor:
    """`resize`, up to rounding. On a CPU, blending whole rows enlarges up to 4 times faster."""
    height, width = scores.shape[2:]
    if not scores.is_cpu or shape[0] <= height or shape[1] < width:
        return resize(scores, shape)
    rows = resize(scores, (height, shape[1])).flatten(0, 1)
    above, below, share = _rows_around(height, shape[0])
    blended = rows.index_select(1, above).lerp_(rows.index_select(1, below), share)
    return blended.view(*scores.shape[:2], *shape)


def resized_sum(parts: Sequence[Tensor], shape: tuple[int, ...], classes: slice) -> Tensor:
    """Some classes of several scores (classes, height, width), added up at another size."""
    return reduce(torch.add, (resize_scores(part[None, classes], shape) for part in parts))


@lru_cache(64)
def _rows_around(old: int, new: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each new row, the old ones above and below it, and the second's share."""
    places = ((torch.arange(new, dtype=torch.float64) + 0.5) * old / new - 0.5).clamp(0, old - 1)
    return places.floor().long(), places.ceil().long(), places.frac().float()[:, None]


def one_hot(labels: Tensor, classes: int, kind: torch.dtype = torch.float32) -> Tensor:
    numbers = torch.arange(classes, dtype=torch.uint8, device=labels.device)
    return (labels == numbers.view(-1, *[1] * (labels.ndim - 2))).to(kind)


def strongest(scores: Tensor) -> Tensor:
    """The first class with the highest score; on a CPU, many times faster than `argmax`."""
    if not scores.is_cpu:
        return scores.argmax(1, keepdim=True).to(torch.uint8)
    planes = scores.numpy(force=True)
    best = planes[:, :1]
    labels = np.zeros_like(best, np.uint8)
    for number in range(1, planes.shape[1]):
        plane = planes[:, number : number + 1]
        labels = np.maximum(labels, (plane > best).view(np.uint8) * number)
        best = np.maximum(best, plane)
    return torch.from_numpy(labels)


def strongest_at(resized: Callable[[slice], Tensor], classes: int, shape: Sequence[int]) -> Tensor:
    """`strongest` of scores that are resized a few classes at a time, which bounds the memory."""
    at_once = max(1, SCORES_AT_ONCE // math.prod(shape))
    scores = resized(slice(at_once))
    labels = strongest(scores)
    for first in range(at_once, classes, at_once):
        best = scores.amax(1, keepdim=True)
        scores = torch.cat([best, resized(slice(first, first + at_once))], 1)
        found = strongest(scores)
        labels = torch.where(found > 0, found + (first - 1), labels)
    return labels
