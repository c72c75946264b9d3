"""From scans to masks, with one trained model or the mean of several."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice, tee
from statistics import mode
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsbench.data.scan import Geometry, Scan
from capsbench.errors import InputError
from capsbench.models.base import Shape
from capsbench.prediction.postprocess import Evaluate, postprocessed
from capsbench.prediction.trained import TrainedModel
from capsbench.training.segmenter import Segmenter
from capsbench.training.settings import Flip
from capsbench.training.validation import PIXELS_PER_INFERENCE_BATCH

MIRRORS: dict[Flip, list[tuple[int, ...]]] = {
    False: [],
    "horizontal": [(3,)],
    "vertical": [(2,)],
    True: [(3,), (2,), (2, 3)],
}


class Member(NamedTuple):
    trained: TrainedModel
    settings: Evaluate = Evaluate()


class PreparedScan(NamedTuple):
    slices: Mapping[Shape, Tensor]
    """At each size that one of the networks takes."""
    geometry: Geometry


class Ensemble:
    def __init__(self, members: Sequence[Member]) -> None:
        self.members, self.preparation = members, members[0].trained.preparation
        if any(trained.preparation.view != self.preparation.view for trained, _ in members):
            raise InputError("the folds' networks take different inputs; choose one with --fold")
        # Tuning may have given the folds different sizes, or different post-processing.
        self._by_size = {trained.preparation.size: trained.preparation for trained, _ in members}
        self._settings = mode(member.settings for member in members)

    @property
    def sizes(self) -> list[Shape]:
        return list(self._by_size)

    def prepare(self, scan: Scan) -> PreparedScan:
        slices = {size: preparation.apply(scan) for size, preparation in self._by_size.items()}
        return PreparedScan(slices, scan.geometry)

    def segment(self, scans: Iterable[PreparedScan]) -> Iterator[np.ndarray]:
        """Each scan's mask, on its own grid. A volume is post-processed as a whole."""
        scans, to_score = tee(scans)
        scores = self._slice_scores(to_score)
        for _, geometry in scans:
            mask = self.preparation.undo(islice(scores, geometry.slices), geometry)
            yield postprocessed(mask, self._settings)

    def _slice_scores(self, scans: Iterable[PreparedScan]) -> Iterator[tuple[Tensor, ...]]:
        """Small slices run in batches, which may span several scans."""
        slices = (each for scan in scans for each in self._inputs(scan))
        # Only the fused layers give an image the same bits whatever else is in its batch.
        is_fused = all(m.trained.segmenter.kernel_in_use()[0] == "fused-cpu" for m in self.members)
        fitting = PIXELS_PER_INFERENCE_BATCH // max(map(math.prod, self.sizes))
        while batch := list(islice(slices, max(1, fitting) if is_fused else 1)):
            images = dict(zip(self.sizes, map(torch.stack, zip(*batch, strict=True)), strict=True))
            yield from zip(*self.mean_scores(images), strict=True)

    def _inputs(self, scan: PreparedScan) -> Iterator[tuple[Tensor, ...]]:
        """For each slice, its input at each size."""
        inputs = (
            each.inputs(scan.slices[size], scan.geometry) for size, each in self._by_size.items()
        )
        return zip(*inputs, strict=True)

    def mean_scores(
        self,
        images: Mapping[Shape, Tensor],
        score: Callable[[Segmenter, Tensor], Tensor] = Segmenter.scores,
    ) -> list[Tensor]:
        """The mean score over networks and mirror images, as a part for each size to add up."""
        totals: dict[Shape, Tensor] = {}
        for trained, settings in self.members:
            size, mirrors = trained.preparation.size, MIRRORS[settings.mirror]
            weight = 1 / (len(self.members) * (1 + len(mirrors)))
            totals[size] = totals.get(size, 0) + weight * score(trained.segmenter, images[size])
            for axes in mirrors:
                totals[size] += weight * score(trained.segmenter, images[size].flip(axes)).flip(
                    axes
                )
        return list(totals.values())
