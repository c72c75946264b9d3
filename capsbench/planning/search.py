"""A search, replayed from the stored scores as far as they go. So it needs no state of its own."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from capsbench.config.spec import Setup
from capsbench.config.tuning import EARLY_SHARE, Candidate, Point, Space
from capsbench.planning.entries import Entry
from capsbench.planning.sampler import next_points
from capsbench.training.settings import DEFAULT_EPOCHS, Train


def search(
    space: Space,
    expand: Callable[[Candidate, float], Iterable[Entry]],
    scores_of: Callable[[list[Entry], float], dict[str, float] | None],
) -> Iterator[Entry]:
    """Yield the entries of one method and fold, up to the first whose scores are not yet known.

    `expand` gives a candidate's entries for a share of its length. `scores_of` gives None until
    all have ended, and then leaves out those that diverged.
    """

    def sampled(points: Iterable[Point], share: float) -> Iterator[Entry]:
        for candidate in map(space.candidate_at, points):
            yield from (entry._replace(is_sampled=True) for entry in expand(candidate, share))

    # It is never stopped early, so that a search cannot lose to the method as it was written.
    yield from expand(space.candidate_at(space.first), 1)
    entries: list[Entry] = []
    scores: dict[Point, float] = {}
    while proposed := next_points(space, tuple(scores.items())):
        for entry in sampled(proposed, EARLY_SHARE):
            entries.append(entry)
            yield entry
        if (known := scores_of(entries, EARLY_SHARE)) is None:
            return
        scores = {p: known.get(space.candidate_at(p).name, 0.0) for p in (*scores, *proposed)}
    others = [p for p in scores if p != space.first and space.candidate_at(p).name in (known or ())]
    others.sort(key=scores.__getitem__, reverse=True)
    yield from sampled(others[: space.finalists], 1)


def shortened(setup: Setup, share: float) -> Setup:
    """Under the standard recipe, the longer training later goes on from this one."""

    def cut(train: Train) -> Train:
        if train.steps:
            return replace(train, steps=math.ceil(share * train.steps))
        return replace(train, epochs=math.ceil(share * (train.epochs or DEFAULT_EPOCHS)))

    source, fine = (train and cut(train) for train in (setup.source_train, setup.fine_train))
    return replace(setup, train=cut(setup.train), source_train=source, fine_train=fine)
