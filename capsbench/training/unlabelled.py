"""Add unlabelled images to each batch: with a teacher's masks, with the network's own, or bare."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsbench.preparation.resizing import one_hot, strongest
from capsbench.training.augment import Augmenter
from capsbench.training.batches import Batch, mixed_seed
from capsbench.training.cuda import Replayed
from capsbench.training.segmenter import Segmenter
from capsbench.training.settings import Train

# Self-training, after FixMatch (Sohn et al. 2020) and UniMatch (Yang et al. 2023).
TEACHER_DECAY, CONFIDENCE = 0.99, 0.9
# The share of the steps that use only labelled images, until the teacher is worth following.
LABELLED_ONLY = 0.2
MIX_CHANCE, MIXED_AREA = 0.5, (0.02, 0.4)
_BRIGHTNESS = ("gamma", "gain", "shading", "noise")


def with_teachers_masks(labelled: Iterator[Batch], taught: Iterator[Batch]) -> Iterator[Batch]:
    for (images, truth), (others, masks) in zip(labelled, taught, strict=True):
        yield torch.cat([images, others]), torch.cat([truth, masks])


def bare(labelled: Iterator[Batch], unlabelled: Iterator[Batch]) -> Iterator[tuple[Tensor, ...]]:
    for batch, (images, _) in zip(labelled, unlabelled, strict=True):
        yield *batch, images


def weakly_augmented(train: Train) -> Train:
    """What the averaged teacher sees: changes of shape, but none of brightness."""
    return replace(train, augment=replace(train.augment, **dict.fromkeys(_BRIGHTNESS, 0.0)))  # type: ignore[arg-type]


def self_taught(
    labelled: Iterator[Batch],
    unlabelled: Iterator[Batch],
    teacher: Segmenter,
    train: Train,
    seed: int,
    steps: range,
) -> Iterator[Batch]:
    """The network learns what its average is sure of, from a harder view of the same images."""
    replayed = Replayed[Tensor](teacher.network, enabled=teacher.replayable)
    for step, (images, truth), (plain, _) in zip(steps, labelled, unlabelled, strict=False):
        if step < LABELLED_ONLY * steps.stop:
            yield images, truth
            continue
        own_seed, masks = mixed_seed(seed, step), replayed(partial(_sure_masks, teacher), plain)
        changed = Augmenter(train.augment, plain, own_seed).change_brightness(plain.clone())
        _mix([changed, masks], np.random.default_rng(own_seed))
        padding = [0, 0] * (truth.ndim - 2) + [0, masks.shape[1] - truth.shape[1]]
        yield torch.cat([images, changed]), torch.cat([F.pad(truth, padding), masks])


@torch.no_grad()
def _sure_masks(teacher: Segmenter, images: Tensor) -> Tensor:
    """Each class's plane, and last that of the pixels to ignore."""
    outputs = teacher.eval().outputs(images)
    shares = outputs.logits(outputs.heads[0]).softmax(1)
    classes, is_sure = shares.shape[1], shares.amax(1, keepdim=True) >= CONFIDENCE
    return one_hot(torch.where(is_sure, strongest(shares), classes), classes + 1)


def _mix(batches: list[Tensor], random: np.random.Generator) -> None:
    """CutMix (Yun et al. 2019): give some images a box of another's, in place."""
    count, _, *shape = batches[0].shape
    originals = [each.clone() for each in batches]
    for number in np.flatnonzero(random.random(count) < MIX_CHANCE):
        side = random.uniform(*MIXED_AREA) ** (1 / len(shape))
        lengths = [math.ceil(side * each) for each in shape]
        starts = [random.integers(s - n + 1) for s, n in zip(shape, lengths, strict=True)]
        box = (slice(None), *(slice(s, s + n) for s, n in zip(starts, lengths, strict=True)))
        for batch, original in zip(batches, originals, strict=True):
            batch[number][box] = original[number - 1][box]
