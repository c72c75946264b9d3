"""The way from a scan to a network's input, and from its scores back onto the scan's grid."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsbench.data.intensities import IntensityScale, Scales
from capsbench.data.scan import Geometry, Scan
from capsbench.preparation.normalising import Normaliser
from capsbench.preparation.resizing import resize, resized_sum, strongest_at
from capsbench.preparation.view import View


@dataclass(frozen=True)
class Preparation:
    """It is settled from a trial's training cases, and stored with the trial's weights."""

    view: View
    size: tuple[int, int]
    """The height and width that each frame or slice is resized to."""
    normaliser: Normaliser
    """It comes last, after any augmentation, so a `Segmenter` applies it."""
    scales: Scales = ()
    """The training scans' scale in each channel, where the normalisation depends on it."""

    def apply(self, scan: Scan) -> Tensor:
        """A scan that was read through the view, as (slices, channels, height, width)."""
        return resized_slices(scan, self.size)

    def inputs(self, slices: Tensor, geometry: Geometry) -> Iterator[Tensor]:
        """What the network is given for each of the slices that `apply` made."""
        if not (geometry.is_volume and self.view.context):
            return iter(slices)
        neighbours = neighbouring_slices(len(slices), self.view.context)
        return (slices[numbers].flatten(0, 1) for numbers in neighbours)

    def undo(self, scores: Iterable[Sequence[Tensor]], geometry: Geometry) -> np.ndarray:
        """The mask on the scan's own grid, from class scores for each slice in turn.

        A slice may have several scores, (classes, height, width) each, which are added up.
        """
        plane = geometry.plane
        masks = [
            strongest_at(partial(resized_sum, parts, plane), len(parts[0]), plane)
            for parts in scores
        ]
        return torch.cat(masks).cpu().numpy().reshape(geometry.shape)

    def as_json(self) -> dict[str, Any]:
        """All but the normaliser's tensors, which are stored among the weights."""
        return {
            "view": self.view._asdict(),
            "size": self.size,
            "per_image": self.normaliser.per_image,
            "scales": [scale._asdict() if scale else None for scale in self.scales],
        }

    @staticmethod
    def from_stored(stored: dict[str, Any], tensors: dict[str, Tensor]) -> "Preparation":
        view = View(**stored["view"])
        return Preparation(
            view._replace(standardised=tuple(view.standardised)),
            tuple(stored["size"]),
            Normaliser(
                tensors["mean"], tensors["deviation"], tensors.get("window"), stored["per_image"]
            ),
            tuple(IntensityScale(**scale) if scale else None for scale in stored["scales"]),
        )


def resized_slices(scan: Scan, size: tuple[int, int]) -> Tensor:
    """The part of `Preparation.apply` that does not depend on the training cases."""
    planes = scan.pixels.reshape(len(scan.pixels), scan.geometry.slices, *scan.geometry.plane)
    return resize(torch.from_numpy(planes), size).transpose(0, 1).contiguous()


def neighbouring_slices(slices: int, context: int) -> Tensor:
    """Each slice's number among those of its neighbours. At an end, the last is repeated."""
    offsets = torch.arange(-context, context + 1)
    return (torch.arange(slices)[:, None] + offsets).clamp(0, slices - 1)
