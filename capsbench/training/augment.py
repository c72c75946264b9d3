"""Random changes of shape and brightness, applied to many frames at once on their device."""

import math
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsbench.preparation.cases import FULL_SHARE
from capsbench.preparation.resizing import with_array_library
from capsbench.training.settings import Augment

ELASTIC_CELLS, SHADING_CELLS = 4, 3
# The share of `scale` by which height and width also change apart.
STRETCH = 0.35


def draw_transforms(augment: Augment, frames: int, random: np.random.Generator) -> np.ndarray:
    """Matrices (frames, 2, 2) that turn and mirror about the centre."""
    angles = np.radians(random.uniform(-augment.rotate, augment.rotate, frames))
    cos, sin = np.cos(angles), np.sin(angles)
    rotations = np.stack([cos, -sin, sin, cos], 1).reshape(-1, 2, 2)
    mirrors = random.choice([1, -1] if augment.flip else [1], (frames, 1, 2))
    if isinstance(augment.flip, str):
        mirrors[..., int(augment.flip == "horizontal")] = 1
    return (rotations * mirrors).astype(np.float32)


@lru_cache(16)
def _enlarging(cells: int, side: int, mode: str, device: torch.device) -> Tensor:
    unit = torch.eye(cells, device=device)[None, None]
    return F.interpolate(unit, (side, cells), mode=mode)[0, 0]


class Augmenter:
    """Changes one set of frames. Its random numbers follow from `seed` alone."""

    def __init__(self, settings: Augment, images: Tensor, seed: int) -> None:
        self._settings, self._images = settings, images
        self._random = torch.Generator(images.device).manual_seed(seed)

    def __call__(
        self, shares: Tensor, transforms: Tensor, darkest: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The images, and each class's share of each pixel, which goes in as bytes.

        What lies outside a frame is background, with the `darkest` value of its scan or else 0.
        """
        channels = self._images.shape[1]
        images = self._images if darkest is None else self._images - darkest
        planes = torch.cat([images, shares[:, 1:]], 1)
        planes = F.grid_sample(planes, self._grid(transforms), align_corners=False)
        images = (
            planes[:, :channels].contiguous() if darkest is None else planes[:, :channels] + darkest
        )
        # The background is what the classes leave. Its plane starts as a copy of the last channel.
        shares = planes[:, channels - 1 :] / FULL_SHARE
        background = shares[:, 0].fill_(1)
        for share in shares[:, 1:].unbind(1):
            background -= share
        return self._change_brightness(images), shares

    def _uniform(self, *shape: int) -> Tensor:
        """From -1 to 1, for each frame."""
        numbers = torch.empty(len(self._images), *shape, device=self._images.device)
        return numbers.uniform_(-1, 1, generator=self._random)

    def _factor(self, most: float) -> Tensor:
        """From 1 / (1 + most) to 1 + most."""
        return (math.log1p(most) * self._uniform(1, 1, 1)).exp()

    def _smooth(self, planes: int, cells: int, mode: str, deviation: float) -> Tensor:
        size, device = (len(self._images), planes, cells, cells), self._images.device
        coarse = torch.randn(size, generator=self._random, device=device)
        # Resizing is linear, and as two small products far quicker than `interpolate`.
        down, along = (_enlarging(cells, side, mode, device) for side in self._images.shape[2:])
        return down @ (deviation * coarse @ along.T)

    def _grid(self, transforms: Tensor) -> Tensor:
        """Where each pixel comes from, as x and y from -1 to 1."""
        settings, (height, width) = self._settings, self._images.shape[2:]
        if height != width:
            sides = transforms.new_tensor([width, height])
            transforms = transforms * sides / sides[:, None]
        if settings.scale:
            zoom = self._uniform(2, 1).mean(1, keepdim=True) + STRETCH * self._uniform(1, 2)
            transforms = transforms * (math.log1p(settings.scale) * zoom).exp()
        from_x, from_y = (
            torch.linspace(1 / side - 1, 1 - 1 / side, side, device=transforms.device)
            * transforms[:, :, column, None]
            for column, side in enumerate((width, height))
        )
        if settings.shift:
            from_x = from_x + 2 * settings.shift * self._uniform(2, 1)
        # With x and y as planes, all of this runs on whole vectors.
        grid = from_x[:, :, None] + from_y[..., None]
        if settings.elastic:
            grid += self._smooth(2, ELASTIC_CELLS, "bicubic", 2 * settings.elastic)
        return grid.movedim(1, 3)

    def _change_brightness(self, images: Tensor) -> Tensor:
        """Changes them in place."""
        settings = self._settings
        if settings.gamma:
            # About each frame's own range, so that any scale of grey levels will do.
            low = images.amin((2, 3), keepdim=True)
            spread = (images.amax((2, 3), keepdim=True) - low).clamp(min=1e-12)
            library, levels = with_array_library(images.sub_(low).div_(spread).clamp_(min=1e-12))
            # Powers of 2 are three times as quick as those of e.
            library.log2(levels, out=levels)
            images.mul_(self._factor(settings.gamma)).exp2_().mul_(spread).add_(low)
        if settings.gain:
            images *= self._factor(settings.gain)
        if settings.shading:
            exponents = self._smooth(1, SHADING_CELLS, "bilinear", settings.shading / math.log(2))
            images *= exponents.exp2_()
        if settings.noise:
            deviation = settings.noise * self._uniform(1, 1, 1).abs()
            images *= self._uniform(*images.shape[1:]).mul_(deviation * math.sqrt(3)).add_(1)
        return images
