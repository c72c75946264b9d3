"""The endless batches of a training. They follow from its seed, so every method gets the same."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, islice

import numpy as np
import torch
from torch import Tensor

from capsbench.kernels.transfer import upload
from capsbench.preparation.cases import CaseFormat, PreparedCase
from capsbench.preparation.normalising import Normaliser
from capsbench.preparation.resizing import one_hot, strongest
from capsbench.training.augment import Augmenter, draw_transforms, tilted
from capsbench.training.custom_augment import custom_augment
from capsbench.training.examples import Examples
from capsbench.training.patches import Patches
from capsbench.training.settings import Train

PIXELS_AUGMENTED_AT_ONCE = 64 * 64 * 32
# Steps push the augmenting code out of the caches, so it runs several times in a row.
PIXELS_PREPARED_AHEAD = 4 * PIXELS_AUGMENTED_AT_ONCE
# A GPU gets far more at once, which spreads the cost of each launch over many steps.
GPU_SHARES_AUGMENTED_AT_ONCE, GPU_MOST_STEPS_AT_ONCE = 2**24, 32
IMAGES_REPEATED_TOGETHER = 200

Batch = tuple[Tensor, Tensor]
"""Images, and each class's share of each pixel. What is ignored has a last plane."""


def draw_frames(
    train: Train, frames: int, seed: int, done: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each step's frame numbers and transforms, after the first `done`."""
    steps = train.steps_per_pass(frames)
    first, skipped = divmod(done, steps)
    length = steps * train.batch_size if train.last_batch == "filled" else frames
    for number in count(first):
        random = np.random.default_rng([seed, number])
        order = np.resize(random.permutation(frames), length)
        transforms = draw_transforms(train.augment, length, random)
        for step in range(skipped if number == first else 0, steps):
            part = slice(step * train.batch, (step + 1) * train.batch_size)
            yield order[part], transforms[part]


def slice_pool(examples: Examples, batch: int) -> Tensor:
    """The slices of one pass. In volumes, those with a class may be rare, so they come again.

    They make up a third of the pass, in whole batches, which leaves its last batch as it was.
    """
    pool, marked = torch.arange(len(examples.images)), examples.marked_slices
    extra = len(pool) // 2 // batch * batch
    if marked is not None and len(marked) and extra:
        pool = torch.cat([pool, marked[torch.arange(extra) * len(marked) // extra]])
    return pool


def training_examples(
    cases: Sequence[PreparedCase], form: CaseFormat, train: Train, device: torch.device
) -> Examples | Patches:
    return (
        Patches(cases, form, train.augment, device)
        if train.patch
        else Examples(cases, form, device)
    )


def draw_batches(
    train: Train, examples: Examples | Patches, normaliser: Normaliser, seed: int, done: int = 0
) -> Iterator[Batch]:
    """The batches after the first `done`. Their images are clipped, but not yet standardised."""
    pixels = train.batch_size * math.prod(train.shape)
    ahead, at_once = max(1, PIXELS_PREPARED_AHEAD // pixels), PIXELS_AUGMENTED_AT_ONCE
    if examples.device.type != "cpu":
        ahead = 1
        at_once = min(
            GPU_SHARES_AUGMENTED_AT_ONCE // examples.classes, GPU_MOST_STEPS_AT_ONCE * pixels
        )
    steps = max(1, at_once // pixels)
    first, skipped = divmod(done, steps)
    if isinstance(examples, Patches):
        groups = _patches(train, examples, normaliser, seed, steps, first)
    else:
        groups = _whole_frames(train, examples, normaliser, seed, steps, first)
    one_by_one = islice(chain.from_iterable(groups), skipped, None)
    batches = chain.from_iterable(list(islice(one_by_one, ahead)) for _ in count())
    if not train.augment.custom:
        return batches
    change = custom_augment(train.augment.custom, examples.classes + examples.ignores)
    return (change(*batch, mixed_seed(seed, step)) for step, batch in enumerate(batches, done))


def _whole_frames(
    train: Train, examples: Examples, normaliser: Normaliser, seed: int, steps: int, first: int
) -> Iterator[Iterator[Batch]]:
    """Several steps' frames are augmented together, since one call costs more than one frame."""
    pool, outsides = slice_pool(examples, train.batch_size), normaliser.clip(examples.outside)
    is_on_black = not outsides.any()
    draws = draw_frames(train, len(pool), seed, first * steps)
    for number in count(first):
        parts = list(zip(*islice(draws, steps), strict=True))
        drawn, transforms = (torch.from_numpy(np.concatenate(each)) for each in parts)
        chosen = pool[drawn]
        images = normaliser.clip(examples.inputs(chosen))
        augment = Augmenter(train.augment, images, mixed_seed(seed, number))
        outside = None if is_on_black else outsides[upload(chosen, examples.device)]
        changed = augment(examples.share_bytes(chosen), transforms, outside)
        yield _split(train, *changed, [len(frames) for frames in parts[0]])


def _patches(
    train: Train, patches: Patches, normaliser: Normaliser, seed: int, steps: int, first: int
) -> Iterator[Iterator[Batch]]:
    for number in count(first):
        random, drawn = np.random.default_rng([seed, number]), steps * train.batch_size
        images, shares, outside, cutout = patches.draw(drawn, random)
        transforms = draw_transforms(train.augment, drawn, random)
        if len(cutout.shape) == 3:
            transforms = tilted(transforms, patches.tilt, random)
        augment = Augmenter(
            train.augment, normaliser.clip(images), mixed_seed(seed, number), cutout
        )
        changed = augment(shares, torch.from_numpy(transforms), normaliser.clip(outside))
        yield _split(train, *changed, [train.batch_size] * steps)


def _split(train: Train, images: Tensor, shares: Tensor, sizes: list[int]) -> Iterator[Batch]:
    truth = shares if train.labels == "soft" else one_hot(strongest(shares), shares.shape[1])
    return zip(images.split(sizes), truth.split(sizes), strict=True)


def mixed_seed(*numbers: int) -> int:
    return int(np.random.SeedSequence([*numbers, 1]).generate_state(1)[0])


def repeated_batches(
    draw: Callable[[int], Iterator[Batch]], train: Train, uses: int, done: int
) -> Iterator[Batch]:
    """Pass over each block of batches several times. `draw` gives those after a number of them."""
    block = max(1, IMAGES_REPEATED_TOGETHER // train.batch_size)
    blocks_done, skipped = divmod(done, block * uses)
    batches = draw(blocks_done * block)
    blocks = (list(islice(batches, block)) * uses for _ in count())
    return islice(chain.from_iterable(blocks), skipped, None)
