"""What a trial's steps are given: its batches, and the average of its weights."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from capsbench.planning.trials import Trial
from capsbench.plugins.running import restoring_generators
from capsbench.training import unlabelled
from capsbench.training.average import Average
from capsbench.training.batches import draw_batches, repeated_batches
from capsbench.training.examples import Examples
from capsbench.training.patches import Patches
from capsbench.training.segmenter import Segmenter


def running_average(trial: Trial, segmenter: Segmenter) -> Average | None:
    """For `ema`, or for a network that teaches itself."""
    if not (trial.train.ema or trial.teaching == "self"):
        return None
    with restoring_generators():
        twin = trial.model.without_weights.build(trial.classes)
    return Average(segmenter, twin, trial.train.ema or unlabelled.TEACHER_DECAY)


def trial_batches(
    trial: Trial,
    labelled: Examples | Patches,
    others: Examples | Patches | None,
    segmenter: Segmenter,
    average: Average | None,
    done: int,
) -> Iterator[tuple[Tensor, ...]]:
    """After the first `done`. The `others` are unlabelled, and are added to each batch."""
    train, seed, normaliser = trial.train, trial.seed + 1, segmenter.normaliser
    draw = partial(draw_batches, train, labelled, normaliser, trial.seed)
    if not others:
        uses = trial.model.batch_uses
        return repeated_batches(draw, train, uses, done) if uses > 1 else draw(done)
    batches, steps = draw(done), range(done, trial.steps)
    if trial.teaching == "self" and average:
        plain = draw_batches(unlabelled.weakly_augmented(train), others, normaliser, seed, done)
        return unlabelled.self_taught(batches, plain, average.segmenter, train, seed, steps)
    augmented = draw_batches(train, others, normaliser, seed, done)
    if trial.teaching:
        return unlabelled.with_teachers_masks(batches, augmented, seed, steps)
    return unlabelled.bare(batches, augmented)
