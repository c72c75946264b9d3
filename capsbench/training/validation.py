"""Measure a network's Dice on its validation cases, while it trains."""

import math
from collections.abc import Sequence
from itertools import islice

import numpy as np
import torch

from capsbench.data.scan import Geometry
from capsbench.geometry import class_dice
from capsbench.preparation.cases import PreparedCase, packed
from capsbench.preparation.sampling import MOST_MONITORED_VOXELS
from capsbench.preparation.windows import VOXELS_AT_ONCE
from capsbench.training.segmenter import Segmenter


def validation_dice(
    segmenter: Segmenter,
    cases: Sequence[PreparedCase],
    classes: int,
    at_training_size: bool = False,
) -> list[float]:
    """Each class's mean Dice over the cases; NaN if it is never there or predicted.

    For `at_training_size`, the cases must have been prepared with hard labels.
    """
    preparation, rows = segmenter.preparation, []
    at_once = max(1, VOXELS_AT_ONCE // math.prod(preparation.sampling.input_shape))
    scans = ((case.images, case.geometry) for case in cases)
    # Windows that overlap would make this four or eight times as slow, for a little more Dice.
    scores = preparation.slice_scores(scans, segmenter.scores, at_once, overlaps=False)
    for case in cases:
        true = case.labels[:, 0].numpy() if at_training_size else case.mask()
        slices = ([each] for each in islice(scores, case.geometry.slices))
        predicted = preparation.undo(slices, Geometry(true.shape))
        rows.append(class_dice(predicted, true, classes))
    return torch.from_numpy(np.array(rows)).nanmean(0).tolist()


def monitored_part(case: PreparedCase) -> PreparedCase:
    """Of a volume that is too large to validate on again and again, a block around its classes."""
    shape = np.array(case.labels[:, 0].shape)
    if not case.geometry.is_volume or shape.prod() <= MOST_MONITORED_VOXELS:
        return case
    sides = np.ceil(shape * (MOST_MONITORED_VOXELS / shape.prod()) ** (1 / 3)).astype(int)
    places = case.class_places.flatten(0, 1).numpy()
    places = places[places[:, 0] >= 0]
    centre = np.median(places, 0) if len(places) else shape / 2
    start = (centre - sides / 2).astype(int).clip(0, shape - sides)
    z, y, x = map(slice, start, start + sides)
    labels = case.labels[z, :, y, x].clone()
    return case._replace(
        geometry=Geometry(tuple(sides.tolist())),
        images=case.images[z, :, y, x].clone(),
        labels=labels,
        packed_mask=packed(labels.numpy()),
    )
