"""Cut training patches out of whole scans, with extra weight on rare classes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsbench.data.grid import THICK_SLICES
from capsbench.kernels.transfer import upload
from capsbench.preparation.cases import FULL_SHARE, CaseFormat, PreparedCase
from capsbench.preparation.resizing import one_hot
from capsbench.preparation.sampling import patches_in
from capsbench.training.augment import Cutout
from capsbench.training.settings import Augment

# This share of the patches lies on a class. Every class gets as many, however small or rare it is.
ON_A_CLASS = 2 / 3
# How far from the class's voxel such a patch is centred, as a share of its side.
OFF_CENTRE = 0.3
MOST_TILT = 15.0


class Regions(NamedTuple):
    """Parts of scans, each large enough to hold a patch however that is turned and zoomed."""

    images: Tensor
    shares: Tensor
    outside: Tensor
    cutout: Cutout


class Patches:
    """The cases stay in their mapped files, and only the regions that are drawn are read."""

    def __init__(
        self,
        cases: Sequence[PreparedCase],
        form: CaseFormat,
        augment: Augment,
        device: torch.device,
    ) -> None:
        self._cases, self._form, self.device = cases, form, device
        self.classes, self.ignores = form.classes, form.planes > form.classes
        self._patch, self._dims = np.array((1, *form.sampling.input_shape)[-3:]), form.sampling.dims
        shapes, has_class = [], []
        for case in cases:
            shapes.append((len(case.images), *case.images.shape[2:]))
            has_class.append((case.class_places[:, 0, 0] >= 0).numpy())
        self._shapes, self.count = np.array(shapes), patches_in(shapes, form.sampling)
        self._holders = [np.flatnonzero(each) for each in np.transpose(has_class) if each.any()]
        self._present = np.flatnonzero(np.any(has_class, 0))
        self._context = form.view.context if cases[0].geometry.is_volume else 0
        spacing = form.sampling.spacing or ()
        self._keeps_slices = self._dims == 2 or spacing[0] > THICK_SLICES * min(spacing)
        self.tilt = 0.0 if self._keeps_slices else min(augment.rotate, MOST_TILT)
        self._region = np.minimum(
            self._reach(augment), np.maximum(self._shapes.max(0), self._patch)
        )

    def _reach(self, augment: Augment) -> np.ndarray:
        """The sides of a region. What lies beyond it is only ever seen in a patch's corners."""
        turn = math.radians(min(augment.rotate, 45))
        growth = (math.cos(turn) + math.sin(turn)) * (1 + augment.scale / 2) + augment.shift
        sides = np.ceil(self._patch * growth).astype(int)
        return np.array([self._patch[0], *sides[1:]]) if self._keeps_slices else sides

    def _draw_centre(self, random: np.random.Generator) -> tuple[int, np.ndarray]:
        """A case, and a place in it where a patch lies inside the scan as far as it can."""
        if self._holders and random.random() < ON_A_CLASS:
            which = random.integers(len(self._holders))
            number = int(random.choice(self._holders[which]))
            places = self._cases[number].class_places[self._present[which]].numpy()
            reach = OFF_CENTRE * (self._patch - 1)
            centre = random.choice(places) + reach * random.uniform(-1, 1, 3)
        else:
            number = int(random.integers(len(self._cases)))
            centre = random.random(3) * self._shapes[number]
        shape = self._shapes[number]
        margin = np.minimum(self._patch, shape) / 2
        return number, centre.clip(margin, shape - margin)

    def draw(self, count: int, random: np.random.Generator) -> Regions:
        first, frames = self._cases[0], 1 + 2 * self._context
        depth, height, width = self._region
        images = torch.empty(count, depth + 2 * self._context, first.images.shape[1], height, width)
        labels = torch.zeros(count, depth, first.labels.shape[1], height, width, dtype=torch.uint8)
        outside, offsets = [], []
        for image, label in zip(images, labels, strict=True):
            number, centre = self._draw_centre(random)
            case, shape = self._cases[number], self._shapes[number]
            spare = shape - self._region
            start = np.floor(centre - self._region / 2 + 0.5).clip(0, spare)
            start = np.where(spare < 0, -(-spare // 2), start).astype(int)
            offsets.append(centre - start - self._region / 2)
            outside.append(case.outside.repeat(frames))
            ends = np.minimum(start + self._region, shape)
            z, y, x = map(slice, start.clip(0), ends)
            at, down, along = map(slice, (-start).clip(0), ends - start)
            label[at, :, down, along] = case.labels[z, :, y, x]
            if (spare < 0).any():
                image[:] = case.outside.view(-1, 1, 1)
            if self._context:
                neighbours = torch.arange(frames) + (z.start - self._context)
                image[..., down, along] = case.images[:, :, y, x][neighbours.clamp(0, shape[0] - 1)]
            else:
                image[at, :, down, along] = case.images[z, :, y, x]
        return self._on_device(images, labels, torch.stack(outside), np.array(offsets))

    def _on_device(
        self, images: Tensor, labels: Tensor, outside: Tensor, offsets: np.ndarray
    ) -> Regions:
        if self._dims == 3:
            images, labels = images.transpose(1, 2), labels.transpose(1, 2)
        else:
            images, labels = images.flatten(1, 2), labels.flatten(1, 2)
        if self._keeps_slices:
            offsets[:, 0] = 0
        moves = torch.tensor(offsets[:, ::-1][:, : self._dims].copy(), dtype=torch.float32)
        images, labels, outside, moves = (
            upload(each, self.device) for each in (images, labels, outside, moves)
        )
        if not self._form.soft_labels:
            labels = one_hot(labels, self._form.planes, torch.uint8) * FULL_SHARE
        cutout = Cutout(self._form.sampling.input_shape, moves, self._keeps_slices)
        return Regions(images, labels, outside.view(*outside.shape, *[1] * self._dims), cutout)
