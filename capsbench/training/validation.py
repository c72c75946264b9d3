"""Measure a network's Dice on its validation cases, while it trains."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from capsbench.data.scan import Geometry
from capsbench.geometry import class_dice
from capsbench.preparation.cases import PreparedCase
from capsbench.training.segmenter import Segmenter

PIXELS_PER_INFERENCE_BATCH = 256 * 256


def validation_dice(
    segmenter: Segmenter,
    cases: Sequence[PreparedCase],
    classes: int,
    at_training_size: bool = False,
) -> list[float]:
    """Each class's mean Dice over the cases; NaN if it is never there or predicted.

    For `at_training_size`, the cases must have been prepared with hard labels.
    """
    scores, rows = _slice_scores(segmenter, cases), []
    for case in cases:
        true = case.labels[:, 0].numpy() if at_training_size else case.mask()
        slices = ([each] for each in islice(scores, case.geometry.slices))
        predicted = segmenter.preparation.undo(slices, Geometry(true.shape))
        rows.append(class_dice(predicted, true, classes))
    return torch.from_numpy(np.array(rows)).nanmean(0).tolist()


def _slice_scores(segmenter: Segmenter, cases: Sequence[PreparedCase]) -> Iterator[Tensor]:
    preparation = segmenter.preparation
    at_once = max(1, PIXELS_PER_INFERENCE_BATCH // math.prod(preparation.size))
    inputs = (each for case in cases for each in preparation.inputs(case.images, case.geometry))
    while batch := list(islice(inputs, at_once)):
        yield from segmenter.scores(torch.stack(batch))
