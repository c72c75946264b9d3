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
from capsbench.preparation.resizing import resample_slices, resize, resized_sum, strongest_at
from capsbench.preparation.sampling import Sampling
from capsbench.preparation.view import View
from capsbench.preparation.windows import Score, batched_scores, sliding_window_scores


@dataclass(frozen=True)
class Preparation:
    """It is settled from a trial's training cases, and stored with the trial's weights."""

    view: View
    sampling: Sampling
    normaliser: Normaliser
    """It comes last, after any augmentation, so a `Segmenter` applies it."""
    scales: Scales = ()
    """The training scans' scale in each channel, where the normalisation depends on it."""

    def apply(self, scan: Scan) -> Tensor:
        """A scan that was read through the view, as (slices, channels, height, width)."""
        return resampled_slices(scan, self.sampling)

    def slice_scores(
        self,
        scans: Iterable[tuple[Tensor, Geometry]],
        score: Score,
        frames_at_once: int = 1,
        overlaps: bool = True,
    ) -> Iterator[Tensor]:
        """Run a network over what `apply` made. Yields scores for each of the scans' own slices."""
        if not (patch := self.sampling.patch):
            inputs = (each for scan in scans for each in self._whole_frames(*scan))
            yield from batched_scores(inputs, score, frames_at_once)
            return
        for slices, geometry in scans:
            context, background = self._context(geometry), self.normaliser.background
            scores = sliding_window_scores(slices, patch, context, background, score, overlaps)
            yield from resample_slices(scores, len(slices), geometry.slices)

    def _context(self, geometry: Geometry) -> int:
        """A 2D frame's neighbours are already among its channels."""
        return self.view.context if geometry.is_volume else 0

    def _whole_frames(self, slices: Tensor, geometry: Geometry) -> Iterator[Tensor]:
        if not (context := self._context(geometry)):
            return iter(slices)
        return (
            slices[numbers].flatten(0, 1) for numbers in neighbouring_slices(len(slices), context)
        )

    def undo(self, scores: Iterable[Sequence[Tensor]], geometry: Geometry) -> np.ndarray:
        """The mask on the scan's own grid, from class scores for each slice in turn.

        A slice may have several scores, (classes, height, width) each, which are added up.
        """
        plane, device = geometry.plane, self.normaliser.mean.device
        # Made at once, since slices that are kept between large passing tensors split up the heap.
        mask = torch.empty(geometry.slices, 1, *plane, dtype=torch.uint8, device=device)
        for number, parts in enumerate(scores):
            mask[number] = strongest_at(partial(resized_sum, parts, plane), len(parts[0]), plane)
        return mask.cpu().numpy().reshape(geometry.shape)

    def as_json(self) -> dict[str, Any]:
        """All but the normaliser's tensors, which are stored among the weights."""
        return {
            "view": self.view._asdict(),
            "sampling": self.sampling._asdict(),
            "per_image": self.normaliser.per_image,
            "scales": [scale._asdict() if scale else None for scale in self.scales],
        }

    @staticmethod
    def from_stored(stored: dict[str, Any], tensors: dict[str, Tensor]) -> "Preparation":
        view = View(**stored["view"])
        statistics = {name: each for name, each in tensors.items() if "." not in name}
        return Preparation(
            view._replace(standardised=tuple(view.standardised)),
            Sampling.from_json(stored["sampling"]),
            Normaliser(**statistics, per_image=stored["per_image"]),
            tuple(IntensityScale(**scale) if scale else None for scale in stored["scales"]),
        )


def resampled_slices(scan: Scan, sampling: Sampling) -> Tensor:
    """The part of `Preparation.apply` that does not depend on the training cases."""
    planes = scan.pixels.reshape(len(scan.pixels), scan.geometry.slices, *scan.geometry.plane)
    resized = resize(torch.from_numpy(planes)[None], sampling.shape_for(scan.geometry))
    return resized[0].transpose(0, 1).contiguous()


def neighbouring_slices(slices: int, context: int) -> Tensor:
    """Each slice's number among those of its neighbours. At an end, the last is repeated."""
    offsets = torch.arange(-context, context + 1)
    return (torch.arange(slices)[:, None] + offsets).clamp(0, slices - 1)
