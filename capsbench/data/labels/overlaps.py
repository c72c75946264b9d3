"""Merge masks into one, in which each pixel has one class."""

from collections import Counter
from collections.abc import Iterable, Sequence
from shlex import join

import numpy as np

from capsbench.data.labels.rules import Mask, MaskRules
from capsbench.data.labels.values import count_values
from capsbench.data.questions import Question


def merged(masks: Iterable[Mask], rules: MaskRules) -> Mask:
    """One at a time, since a scan may have a hundred."""
    masks = iter(masks)
    first = next(masks)
    whole, sizes, contested = first.values.copy(), Counter[int](), set[int]()
    sizes.update(_sizes(whole))
    contested.update(dict(first.overlapping))
    for mask in masks:
        is_drawn = mask.values > 0
        old, new = whole[is_drawn], mask.values[is_drawn]
        sizes.update(_sizes(new))
        contested.update(dict(mask.overlapping))
        old_rank, new_rank = (_ranks(values, rules) for values in (old, new))
        is_open = (old > 0) & (old != new) & (old_rank == new_rank)
        contested.update(np.union1d(old[is_open], new[is_open]).tolist())
        whole = whole.astype(np.promote_types(whole.dtype, new.dtype), copy=False)
        whole[is_drawn] = np.where((old == 0) | (new_rank < old_rank), new, old)
    overlapping = tuple((value, sizes[value]) for value in sorted(contested))
    return first._replace(values=whole, overlapping=overlapping)


def _sizes(values: np.ndarray) -> dict[int, int]:
    return dict(zip(*(each.tolist() for each in count_values(values)), strict=True))


def _ranks(values: np.ndarray, rules: MaskRules) -> np.ndarray:
    """The lowest wins. Any class wins over a pixel that another mask ignores."""
    ranks = np.full(len(values), len(rules.wins), np.uint16) + (values == rules.ignore)
    for rank, value in reversed(list(enumerate(rules.wins))):
        ranks[values == value] = rank
    return ranks


def which_wins(cause: str, smallest_first: Sequence[str], otherwise: str = "") -> Question:
    """A small class often lies inside a larger one, and would vanish if that won."""
    option = join(part for name in smallest_first[:-1] for part in ("--wins", name))
    others = "; ".join(filter(None, ["for another order, name the winner first", otherwise]))
    return Question(f"{cause}. Which wins?", option, "let the smaller class win", others)
