"""Frames at the training size, held on the device, and the way back to their own size."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


class Examples(NamedTuple):
    images: Tensor
    """Grey levels (frames, 1, size, size)."""
    labels: Tensor
    """Class numbers as uint8, of the same shape."""


def resize(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    shrinks = any(new < old for new, old in zip(shape, planes.shape[2:], strict=True))
    return F.interpolate(planes, shape, mode="bilinear", antialias=shrinks)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    numbers = torch.arange(classes, dtype=torch.uint8, device=labels.device)
    return (labels == numbers.view(-1, 1, 1)).float()


def strongest(scores: Tensor) -> Tensor:
    """The first class with the highest score; on a CPU, many times faster than `argmax`."""
    labels = torch.zeros_like(scores[:, :1], dtype=torch.uint8)
    best = scores[:, :1]
    for number in range(1, scores.shape[1]):
        plane = scores[:, number : number + 1]
        labels = torch.maximum(labels, (plane > best).to(torch.uint8) * number)
        best = torch.maximum(best, plane)
    return labels


def as_batch(array: np.ndarray, device: torch.device) -> Tensor:
    return torch.tensor(array, device=device)[None, None]


def prepare(
    frames: Iterable[tuple[np.ndarray, np.ndarray]],
    count: int,
    size: int,
    classes: int,
    device: torch.device,
) -> Examples:
    images = torch.empty(count, 1, size, size, device=device)
    labels = torch.empty_like(images, dtype=torch.uint8)
    for number, (image, mask) in enumerate(frames):
        planes = one_hot(as_batch(mask, device), classes)
        images[number] = resize(as_batch(image, device), (size, size))[0]
        labels[number] = strongest(resize(planes, (size, size)))[0]
    return Examples(images, labels)
