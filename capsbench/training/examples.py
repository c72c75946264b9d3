"""Frames at the training size, and the way back to their own size."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsbench.preparation.resizing import one_hot, resize, strongest
from capsbench.training.normalising import WindowFinder
from capsbench.training.settings import Train
from capsbench.training.storage import Spilled, Stack, room

FULL_SHARE = 255

Frames = Iterable[tuple[np.ndarray, np.ndarray]]


class Examples(NamedTuple):
    images: Stack
    """(frames, channels, height, width)."""
    labels: Stack
    """As uint8: a plane of class numbers, or for soft labels a plane for each class."""
    classes: int
    ignores: bool = False
    """Whether the number after the last class marks pixels to ignore."""
    window: Tensor | None = None
    extra: tuple[int, ...] = ()
    """Frames that each pass draws once more for each time that they are listed."""

    @property
    def planes(self) -> int:
        return self.classes + self.ignores

    def share_bytes(self, chosen: Tensor) -> Tensor:
        """Each class's share of each pixel of these frames, and then what is ignored."""
        labels = self.labels.index_select(0, chosen)
        is_soft = labels.shape[1] > 1
        return labels if is_soft else one_hot(labels, self.planes, torch.uint8) * FULL_SHARE


class Validation(NamedTuple):
    images: Stack
    masks: Spilled
    """The class numbers (1, 1, height, width) that each prediction is resized to meet."""
    depths: Sequence[int] = ()
    """The slices of each volume, if the frames are slices."""


def as_batch(array: np.ndarray, device: torch.device) -> Tensor:
    """From (height, width), or (channels, height, width)."""
    return torch.tensor(array, device=device).view(1, -1, *array.shape[-2:])


def prepare(
    frames: Frames,
    count: int,
    train: Train,
    classes: int,
    device: torch.device,
    ignores: bool = False,
) -> Examples:
    first = next(frames := iter(frames))
    channels, is_soft = as_batch(first[0], device).shape[1], train.labels == "soft"
    planes = classes + ignores if is_soft else 1
    fits = count * (4 * channels + planes) * math.prod(train.shape) <= room(device)
    images, labels = (
        torch.empty(count, depth, *train.shape, dtype=kind, device=device)
        if fits
        else Spilled(device)
        for depth, kind in ((channels, torch.float32), (planes, torch.uint8))
    )
    is_windowed = [kind == "window" for kind in train.normalisations(channels)]
    finder = WindowFinder(is_windowed, count, train.frames_seen) if any(is_windowed) else None
    for number, arrays in enumerate(chain([first], frames)):
        image, mask = (as_batch(array, device) for array in arrays)
        if finder:
            finder.add(image[0], (mask[0, 0] > 0) & (mask[0, 0] <= classes - 1))
        shares = _resized_shares(mask, classes + ignores, train.shape)
        shares = (FULL_SHARE * shares).round().to(torch.uint8) if is_soft else strongest(shares)
        for stack, frame in ((images, resize(image, train.shape)[0]), (labels, shares[0])):
            if isinstance(stack, Spilled):
                stack.append(frame)
            else:
                stack[number] = frame
    return Examples(
        images, labels, classes, ignores, finder.window().to(device) if finder else None
    )


def prepare_validation(
    frames: Frames, train: Train, classes: int, device: torch.device, depths: Sequence[int] = ()
) -> Validation:
    """`classes` includes the number of ignored pixels, if there is one."""
    images, masks = Spilled(device, room(device) // 4), Spilled(device, room(device) // 4)
    for image, mask in frames:
        images.append(resize(as_batch(image, device), train.shape)[0])
        true = as_batch(mask, device)
        is_resized = train.validation == "resized"
        masks.append(strongest(_resized_shares(true, classes, train.shape)) if is_resized else true)
    return Validation(images, masks, depths)


def _resized_shares(mask: Tensor, classes: int, shape: tuple[int, ...]) -> Tensor:
    """One class at a time, so that memory does not grow with classes times pixels."""
    return torch.cat([resize((mask == number).float(), shape) for number in range(classes)], 1)
