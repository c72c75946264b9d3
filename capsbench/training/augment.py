"""Random changes of shape and brightness, applied to many frames at once on their device."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsbench.kernels.transfer import upload
from capsbench.preparation.cases import FULL_SHARE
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
        mirrors[..., int(augment.flip != "vertical")] = 1
    return (rotations * mirrors).astype(np.float32)


def tilted(transforms: np.ndarray, degrees: float, random: np.random.Generator) -> np.ndarray:
    """Extend in-plane matrices to volumes, whose slices they also tip by up to `degrees`."""
    matrices = np.tile(np.eye(3, dtype=np.float32), (len(transforms), 1, 1))
    matrices[:, :2, :2] = transforms
    turns = np.zeros_like(matrices)
    turns[:, :2, 2] = np.radians(random.uniform(-degrees, degrees, (len(transforms), 2)))
    return torch.from_numpy(turns - turns.mT).matrix_exp().numpy() @ matrices


@lru_cache(16)
def _enlarging(cells: int, side: int, mode: str, device: torch.device) -> Tensor:
    unit = torch.eye(cells, device=device)[None, None]
    return F.interpolate(unit, (side, cells), mode=mode)[0, 0]


class Cutout(NamedTuple):
    """The part of each image that is wanted, if it is not the whole."""

    shape: tuple[int, ...]
    offsets: Tensor
    """(images, axes): from each image's centre to the part's, in pixels, with x first."""
    keeps_slices: bool = False
    """Whether a volume's slices are too far apart to be blended."""


class Augmenter:
    """Changes one set of 2D or 3D images. Its random numbers follow from `seed` alone."""

    def __init__(
        self, settings: Augment, images: Tensor, seed: int, cutout: Cutout | None = None
    ) -> None:
        self._settings, self._images, self._cutout = settings, images, cutout
        self._shape = cutout.shape if cutout else tuple(images.shape[2:])
        self._random = torch.Generator(images.device).manual_seed(seed)

    def __call__(
        self, shares: Tensor, transforms: Tensor, outside: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The images, and each class's share of each pixel, which goes in as bytes.

        What lies beyond an image is background, with the value `outside` or else 0.
        """
        channels = self._images.shape[1]
        images = self._images if outside is None else self._images - outside
        planes = torch.cat([images, shares[:, 1:]], 1)
        planes = F.grid_sample(planes, self._grid(transforms), align_corners=False)
        images = planes[:, :channels]
        images = images.contiguous() if outside is None else images + outside
        # The background is what the classes leave. Its plane starts as a copy of the last channel.
        shares = planes[:, channels - 1 :] / FULL_SHARE
        background = shares[:, 0].fill_(1)
        for share in shares[:, 1:].unbind(1):
            background -= share
        return self.change_brightness(images), shares

    def _uniform(self, *shape: int) -> Tensor:
        """From -1 to 1, for each image."""
        numbers = torch.empty(len(self._images), *shape, device=self._images.device)
        return numbers.uniform_(-1, 1, generator=self._random)

    def _one_number(self) -> Tensor:
        return self._uniform(1, *[1] * len(self._shape))

    def _factor(self, most: float) -> Tensor:
        """From 1 / (1 + most) to 1 + most."""
        return (math.log1p(most) * self._one_number()).exp()

    def _smooth(self, planes: int, cells: int, mode: str, deviation: Tensor | float) -> Tensor:
        size, device = (len(self._images), planes, *[cells] * len(self._shape)), self._images.device
        coarse = deviation * torch.randn(size, generator=self._random, device=device)
        # Resizing is linear, and as small products far quicker than `interpolate`.
        *across, down, along = (_enlarging(cells, side, mode, device) for side in self._shape)
        if across:
            coarse = (across[0] @ coarse.flatten(3)).unflatten(3, (cells, cells))
        return down @ (coarse @ along.T)

    def _grid(self, transforms: Tensor) -> Tensor:
        """Where each pixel comes from, as x, y and z from -1 to 1."""
        settings, dims, device = self._settings, len(self._shape), self._images.device
        shapes = torch.tensor([self._shape[::-1], self._images.shape[:1:-1]], dtype=torch.float32)
        transforms, (sides, given) = upload(transforms, device), upload(shapes, device)
        # How far each axis moves, for a move by the wanted part's own side.
        reach = (sides / given)[:, None]
        is_free = torch.ones_like(sides)
        if self._cutout and self._cutout.keeps_slices:
            is_free[2:].zero_()
        if self._cutout or len(set(self._shape)) > 1:
            transforms = transforms * sides / given[:, None]
        if settings.scale:
            zoom = self._uniform(2, 1).mean(1, keepdim=True) + STRETCH * self._uniform(1, dims)
            transforms = transforms * (math.log1p(settings.scale) * zoom * is_free).exp()
        grid, *others = (
            torch.linspace(1 / side - 1, 1 - 1 / side, side, device=device)
            * transforms[:, :, column, None]
            for column, side in enumerate(self._shape[::-1])
        )
        if self._cutout:
            grid = grid + (2 * self._cutout.offsets / given)[..., None]
        reach = reach * is_free[:, None]
        if settings.shift:
            grid = grid + 2 * settings.shift * reach * self._uniform(dims, 1)
        # With the axes as planes, all of this runs on whole vectors.
        for other in others:
            grid = grid[:, :, None] + other.view(*other.shape, *[1] * (grid.ndim - 2))
        if settings.elastic:
            deviation = 2 * settings.elastic * reach.view(dims, *[1] * dims)
            grid += self._smooth(dims, ELASTIC_CELLS, "bicubic", deviation)
        return grid.movedim(1, -1)

    def change_brightness(self, images: Tensor) -> Tensor:
        """Changes them in place."""
        settings, axes = self._settings, tuple(range(2, images.ndim))
        if settings.gamma:
            # About each image's own range, so that any scale of grey levels will do.
            low = images.amin(axes, keepdim=True)
            spread = (images.amax(axes, keepdim=True) - low).clamp(min=1e-12)
            images.sub_(low).div_(spread).clamp_(min=1e-12)
            # Powers of 2 are three times as quick as those of e, and NumPy's are the quickest.
            if images.is_cpu:
                np.log2(images.numpy(), out=images.numpy())
            else:
                images.log2_()
            images.mul_(self._factor(settings.gamma)).exp2_().mul_(spread).add_(low)
        if settings.gain:
            images *= self._factor(settings.gain)
        if settings.shading:
            exponents = self._smooth(1, SHADING_CELLS, "bilinear", settings.shading / math.log(2))
            images *= exponents.exp2_()
        if settings.noise:
            deviation = settings.noise * self._one_number().abs()
            images *= self._uniform(*images.shape[1:]).mul_(deviation * math.sqrt(3)).add_(1)
        return images
