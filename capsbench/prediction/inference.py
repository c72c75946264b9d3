"""From images to masks, with one network or the mean of several."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import islice
from statistics import mode
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsbench.models.base import Shape
from capsbench.prediction.postprocess import Evaluate, postprocessed
from capsbench.preparation.resizing import resize, resize_scores, strongest_at
from capsbench.training.examples import as_batch
from capsbench.training.segmenter import PIXELS_PER_INFERENCE_BATCH, Segmenter
from capsbench.training.settings import Flip

Members = Sequence[tuple[Segmenter, Evaluate]]
Resize = Callable[[Tensor, tuple[int, ...]], Tensor]

MIRRORS: dict[Flip, list[tuple[int, ...]]] = {
    False: [],
    "horizontal": [(3,)],
    "vertical": [(2,)],
    True: [(3,), (2,), (2, 3)],
}


def shrunk(images: Tensor, members: Members, resize: Resize = resize) -> dict[Shape, Tensor]:
    """The images at each size that a network was trained at."""
    shapes = dict.fromkeys(network.settings.shape for network, _ in members)
    return {shape: resize(images, shape) for shape in shapes}


class Input(NamedTuple):
    images: dict[Shape, Tensor]
    """One image, `shrunk`."""
    shape: tuple[int, ...]
    """Its own height and width."""


def as_input(image: np.ndarray, members: Members) -> Input:
    return Input(shrunk(as_batch(image, members[0][0].mean.device), members), image.shape[-2:])


def score_shares(
    images: Mapping[Shape, Tensor],
    members: Members,
    score: Callable[[Segmenter, Tensor], Tensor] = Segmenter.scores,
) -> list[Tensor]:
    """For each size, its networks' part of the mean score over networks and mirror images."""
    totals: dict[Shape, Tensor] = {}
    for network, settings in members:
        shape, mirrors = network.settings.shape, MIRRORS[settings.mirror]
        weight = 1 / (len(members) * (1 + len(mirrors)))
        totals[shape] = totals.get(shape, 0) + weight * score(network, images[shape])
        for axes in mirrors:
            totals[shape] += weight * score(network, images[shape].flip(axes)).flip(axes)
    return list(totals.values())


def mean_scores(
    shares: Sequence[Tensor], shape: tuple[int, ...], classes: slice, resize: Resize = resize_scores
) -> Tensor:
    """Of some classes, at the image's own size."""
    return reduce(torch.add, (resize(share[:, classes], shape) for share in shares))


def classify(images: Iterable[np.ndarray], members: Members) -> Iterator[np.ndarray]:
    return classify_inputs((as_input(image, members) for image in images), members)


def classify_inputs(inputs: Iterator[Input], members: Members) -> Iterator[np.ndarray]:
    """For each image, the class with the highest mean score. Small ones run in batches."""
    largest = max(math.prod(network.settings.shape) for network, _ in members)
    # Only the fused layers give an image the same bits whatever else is in its batch.
    is_fused = all(own.kernel_in_use()[0] == "fused-cpu" for own, _ in members)
    at_once = max(1, PIXELS_PER_INFERENCE_BATCH // largest) if is_fused else 1
    while batch := list(islice(inputs, at_once)):
        joined = {size: torch.cat([small[size] for small, _ in batch]) for size in batch[0][0]}
        shares = score_shares(joined, members)
        for number, (_, shape) in enumerate(batch):
            resized = partial(mean_scores, [share[number, None] for share in shares], shape)
            yield strongest_at(resized, shares[0].shape[1], shape)[0, 0].cpu().numpy()


def joined_mask(masks: Sequence[np.ndarray], members: Members) -> np.ndarray:
    """The mask of one frame, or of a volume from its slices' masks. It is post-processed whole."""
    # Tuning may have given the folds different settings.
    return postprocessed(np.stack(masks) if masks[1:] else masks[0], mode(s for _, s in members))


def segment(images: Iterable[np.ndarray], members: Members) -> np.ndarray:
    """The mask of one frame, or of a volume from its slices."""
    return joined_mask(list(classify(images, members)), members)
