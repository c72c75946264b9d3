"""From scans to masks, with one trained model or the mean of several."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import islice, tee
from statistics import mode
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsbench.data.scan import Geometry, Scan
from capsbench.errors import InputError
from capsbench.prediction.postprocess import Evaluate, postprocessed
from capsbench.prediction.trained import TrainedModel
from capsbench.preparation.sampling import Sampling
from capsbench.preparation.windows import VOXELS_AT_ONCE
from capsbench.training.segmenter import Segmenter

MIRRORS: dict[object, list[tuple[int, ...]]] = {
    False: [],
    "horizontal": [(-1,)],
    "vertical": [(-2,)],
    True: [(-1,), (-2,), (-2, -1)],
}


class Member(NamedTuple):
    trained: TrainedModel
    settings: Evaluate = Evaluate()


class PreparedScan(NamedTuple):
    slices: Mapping[Sampling, Tensor]
    """On each grid that one of the networks works on."""
    geometry: Geometry


class Ensemble:
    def __init__(self, members: Sequence[Member]) -> None:
        self.members, self.preparation = members, members[0].trained.preparation
        if any(trained.preparation.view != self.preparation.view for trained, _ in members):
            raise InputError("the folds' networks take different inputs; choose one with --fold")
        # The folds may have chosen different grids, and tuning different post-processing.
        self.preparations = {m.trained.preparation.sampling: m.trained.preparation for m in members}
        self._settings = mode(member.settings for member in members)

    def prepare(self, scan: Scan) -> PreparedScan:
        slices = {sampling: each.apply(scan) for sampling, each in self.preparations.items()}
        return PreparedScan(slices, scan.geometry)

    def segment(self, scans: Iterable[PreparedScan]) -> Iterator[np.ndarray]:
        """Each scan's mask, on its own grid. A volume is post-processed as a whole."""
        scans, to_score = tee(scans)
        scores = self.slice_scores(to_score)
        for _, geometry in scans:
            mask = self.preparation.undo(islice(scores, geometry.slices), geometry)
            yield postprocessed(mask, self._settings)

    def slice_scores(self, scans: Iterable[PreparedScan]) -> Iterator[tuple[Tensor, ...]]:
        """For each of the scans' own slices, each grid's share of its class scores."""
        copies = tee(scans, len(self.preparations))
        return zip(*map(self._scores_on, self.preparations, copies), strict=True)

    def _scores_on(self, sampling: Sampling, scans: Iterable[PreparedScan]) -> Iterator[Tensor]:
        # Only the fused layers give an image the same bits whatever else is in its batch.
        is_fused = all(m.trained.segmenter.kernel_in_use()[0] == "fused-cpu" for m in self.members)
        at_once = max(1, VOXELS_AT_ONCE // math.prod(sampling.input_shape)) if is_fused else 1
        inputs = ((scan.slices[sampling], scan.geometry) for scan in scans)
        return self.preparations[sampling].slice_scores(
            inputs, partial(self.share, sampling), at_once
        )

    def share(
        self,
        sampling: Sampling,
        images: Tensor,
        score: Callable[[Segmenter, Tensor], Tensor] = Segmenter.scores,
    ) -> Tensor:
        """What the networks on one grid add to the mean score over networks and mirror images."""
        parts = []
        for trained, settings in self.members:
            if trained.preparation.sampling == sampling:
                mirrors, network = MIRRORS[settings.mirror], trained.segmenter
                weight = 1 / (len(self.members) * (1 + len(mirrors)))
                parts.append(weight * score(network, images))
                parts += [weight * score(network, images.flip(axes)).flip(axes) for axes in mirrors]
        return reduce(torch.add, parts)
