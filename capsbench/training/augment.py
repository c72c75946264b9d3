"""The order of the training frames, and their random rotations and flips."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsbench.training.examples import Examples, one_hot, strongest
from capsbench.training.settings import Augment, Train


def draw_transforms(augment: Augment, frames: int, random: np.random.Generator) -> np.ndarray:
    """Matrices (frames, 2, 2) that turn and mirror about the centre."""
    angles = np.radians(random.uniform(-augment.rotate, augment.rotate, frames))
    cos, sin = np.cos(angles), np.sin(angles)
    rotations = np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)
    mirrors = random.choice([1, -1] if augment.flip else [1], (frames, 1, 2))
    return (rotations * mirrors).astype(np.float32)


def draw_batches(
    train: Train, frames: int, seed: int, device: torch.device, done: int = 0
) -> Iterator[tuple[Tensor, Tensor]]:
    """Endless frame numbers and transforms, after the first `done`. Each pass has its own seed."""
    first, skipped = divmod(done, train.steps_per_pass(frames))
    for number in count(first):
        random = np.random.default_rng([seed, number])
        draws = random.permutation(frames), draw_transforms(train.augment, frames, random)
        order, transforms = (torch.from_numpy(d).to(device).split(train.batch) for d in draws)
        yield from islice(zip(order, transforms, strict=True), skipped * (number == first), None)


def augmented(
    examples: Examples, chosen: Tensor, transforms: Tensor, classes: int
) -> tuple[Tensor, Tensor]:
    """Transformed images and one-hot labels. What turns in from outside is black background."""
    images, labels = (tensor.index_select(0, chosen) for tensor in examples)
    planes = torch.cat([images, one_hot(labels, classes)], 1)
    size = planes.shape[-1]
    axis = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=planes.device)
    from_x, from_y = (axis[:, None] * transforms[:, None, :, column] for column in (0, 1))
    grid = (from_x.flatten(1)[:, None] + from_y.repeat(1, 1, size)).view(-1, size, size, 2)
    planes = F.grid_sample(planes, grid, align_corners=False)
    planes[:, 1] = 1 - planes[:, 2:].sum(1)
    return planes[:, :1], one_hot(strongest(planes[:, 1:]), classes)
