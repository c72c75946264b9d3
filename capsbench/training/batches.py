"""The endless batches of a training. They follow from its seed, so every method gets the same."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice

import numpy as np
import torch
from torch import Tensor

from capsbench.preparation.resizing import one_hot, strongest
from capsbench.training.augment import Augmenter, draw_transforms
from capsbench.training.custom_augment import custom_augment
from capsbench.training.examples import Examples
from capsbench.training.normalising import windowed
from capsbench.training.settings import Train

PIXELS_AUGMENTED_AT_ONCE = 64 * 64 * 32
# Steps push the augmenting code out of the caches, so it runs several times in a row.
PIXELS_PREPARED_AHEAD = 4 * PIXELS_AUGMENTED_AT_ONCE

Batch = tuple[Tensor, Tensor]
"""Images, and each class's share of each pixel. What is ignored has a last plane."""


def draw_frames(
    train: Train, frames: int, seed: int, done: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each step's frame numbers and transforms, after the first `done`."""
    steps = train.steps_per_pass(frames)
    first, skipped = divmod(done, steps)
    length = steps * train.batch if train.last_batch == "filled" else frames
    for number in count(first):
        random = np.random.default_rng([seed, number])
        order = np.resize(random.permutation(frames), length)
        transforms = draw_transforms(train.augment, length, random)
        for step in range(skipped * (number == first), steps):
            part = slice(step * train.batch, (step + 1) * train.batch)
            yield order[part], transforms[part]


def extra_slices(has_foreground: Sequence[bool], batch: int) -> tuple[int, ...]:
    """Slices with a class may be rare, so they make up a further third of the draws.

    They come in whole batches, which leaves a pass's last batch as it was.
    """
    count = len(has_foreground) // 2 // batch * batch
    marked = np.flatnonzero(has_foreground)
    return (
        tuple(marked[np.arange(count) * len(marked) // count].tolist())
        if len(marked) and count
        else ()
    )


def draw_batches(train: Train, examples: Examples, seed: int, done: int = 0) -> Iterator[Batch]:
    """The batches after the first `done`."""
    ahead = max(1, PIXELS_PREPARED_AHEAD // (train.batch * math.prod(train.shape)))
    one_by_one = _augmented(train, examples, seed, done)
    batches = chain.from_iterable(list(islice(one_by_one, ahead)) for _ in count())
    if not train.augment.custom:
        return batches
    change = custom_augment(train.augment.custom, examples.planes)
    return (change(*batch, _seed(seed, step)) for step, batch in enumerate(batches, done))


def _augmented(train: Train, examples: Examples, seed: int, done: int) -> Iterator[Batch]:
    """Several steps' frames are augmented together, since one call costs more than one frame."""
    images = examples.images
    steps = max(1, PIXELS_AUGMENTED_AT_ONCE // (train.batch * math.prod(train.shape)))
    first, skipped = divmod(done, steps)
    pool = torch.tensor([*range(len(images)), *examples.extra], device=images.device)
    draws = draw_frames(train, len(pool), seed, first * steps)
    for number in count(first):
        parts = list(zip(*islice(draws, steps), strict=True))
        chosen, transforms = (torch.from_numpy(np.concatenate(p)).to(images.device) for p in parts)
        chosen = pool[chosen]
        drawn = windowed(images.index_select(0, chosen), examples.window)
        augment = Augmenter(train.augment, drawn, _seed(seed, number))
        changed, shares = augment(examples.share_bytes(chosen), transforms)
        truth = shares if train.labels == "soft" else one_hot(strongest(shares), examples.planes)
        sizes = [len(frames) for frames in parts[0]]
        batches = zip(changed.split(sizes), truth.split(sizes), strict=True)
        yield from islice(batches, skipped * (number == first), None)


def _seed(*numbers: int) -> int:
    return int(np.random.SeedSequence([*numbers, 1]).generate_state(1)[0])
