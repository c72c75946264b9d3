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
TEACHER_DECAY, CONFIDENCE = 0.99, 0.75
# The share of the steps that use only labelled images, until the teacher is worth following.
LABELLED_ONLY = 0.2
MIXED_AREA = (0.02, 0.4)
_BRIGHTNESS = ("gamma", "gain", "shading", "noise")


def with_teachers_masks(
    labelled: Iterator[Batch], taught: Iterator[Batch], seed: int, steps: range
) -> Iterator[Batch]:
    for step, (images, truth), batch in zip(steps, labelled, taught, strict=False):
        others, masks = _cut_mix(*batch, mixed_seed(seed, step))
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
        changed, masks = _cut_mix(changed, masks, own_seed)
        padding = [0, 0] * (truth.ndim - 2) + [0, masks.shape[1] - truth.shape[1]]
        yield torch.cat([images, changed]), torch.cat([F.pad(truth, padding), masks])


@torch.no_grad()
def _sure_masks(teacher: Segmenter, images: Tensor) -> Tensor:
    """Each class's plane, and last that of the pixels to ignore."""
    outputs = teacher.eval().outputs(images)
    shares = outputs.logits(outputs.heads[0]).softmax(1)
    classes, is_sure = shares.shape[1], shares.amax(1, keepdim=True) >= CONFIDENCE
    return one_hot(torch.where(is_sure, strongest(shares), classes), classes + 1)


def _cut_mix(images: Tensor, masks: Tensor, seed: int) -> Batch:
    """CutMix (Yun et al. 2019): give each image, and its mask, a box of the one before it."""
    random, (count, _, *shape) = np.random.default_rng(seed), images.shape
    mixed_images, mixed_masks = images.clone(), masks.clone()
    for number in range(count):
        side = random.uniform(*MIXED_AREA) ** (1 / len(shape))
        lengths = [math.ceil(side * each) for each in shape]
        starts = [random.integers(s - n + 1) for s, n in zip(shape, lengths, strict=True)]
        box = (slice(None), *(slice(s, s + n) for s, n in zip(starts, lengths, strict=True)))
        mixed_images[number][box] = images[number - 1][box]
        mixed_masks[number][box] = masks[number - 1][box]
    return mixed_images, mixed_masks
