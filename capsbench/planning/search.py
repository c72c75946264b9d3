"""A search, replayed from the stored scores as far as they go. So it needs no state of its own."""

import math
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace

from capsbench.config.spec import Setup
from capsbench.config.tuning import SHARES, Candidate, Point, Space
from capsbench.planning.entries import Entry
from capsbench.planning.sampler import next_points
from capsbench.training.settings import DEFAULT_EPOCHS, Train


def search(
    space: Space,
    expand: Callable[[Candidate, float], Iterable[Entry]],
    scores_of: Callable[[list[Entry], float], dict[str, float] | None],
) -> Generator[Entry, None, None]:
    """Yield the entries of one method and fold, up to the first whose scores are not yet known.

    `expand` gives a candidate's entries for a share of its length. `scores_of` gives None until
    all have ended, and then leaves out those that diverged.
    """
    first = space.candidate_at(space.first)
    points: dict[str, Point] = {}
    entries: list[Entry] = []

    def train(candidates: Iterable[Point], share: float) -> Generator[Entry, None, None]:
        for point in candidates:
            candidate = space.candidate_at(point)
            points[candidate.name] = point
            for entry in expand(candidate, share):
                entries.append(entry)
                yield entry

    # It is never stopped early, so that a search cannot lose to the method as it was written.
    yield from expand(first, 1)
    scores: dict[str, float] | None = {}
    while scores is not None:
        told = tuple((point, scores.get(name, 0.0)) for name, point in points.items())
        if not (proposed := next_points(space, told)):
            break
        yield from train(proposed, SHARES[0])
        scores = scores_of(entries, SHARES[0])
    for share, count in zip(SHARES[1:], space.counts[1:], strict=True):
        if scores is None:
            return
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        others = [name for name in ranked if name != first.name]
        yield from train([points[name] for name in others[:count]], share)
        scores = scores_of(entries, share)


def shortened(setup: Setup, share: float) -> Setup:
    """Under the standard recipe, the longer training later goes on from this one."""

    def cut(train: Train) -> Train:
        if train.steps:
            return replace(train, steps=math.ceil(share * train.steps))
        return replace(train, epochs=math.ceil(share * (train.epochs or DEFAULT_EPOCHS)))

    source, fine = (train and cut(train) for train in (setup.source_train, setup.fine_train))
    return replace(setup, train=cut(setup.train), source_train=source, fine_train=fine)
