"""What a method is tuned over: listed candidates, or a space that a search samples."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from capsbench.errors import require_between
from capsbench.store.plan import Range

if TYPE_CHECKING:
    from capsbench.config.spec import Setup

# A search trains all candidates for this share of their length, and one in three to the end.
EARLY_SHARE, ONE_IN = 0.25, 3


@dataclass(frozen=True)
class Search:
    trials: int = 16
    """How many candidates each method tries in each fold."""
    seed: int = 0

    def __post_init__(self) -> None:
        require_between(self, "trials", 2, 1000)
        require_between(self, "seed", 0, 2**31)


@dataclass(frozen=True)
class Candidate:
    """One choice of the settings that are tuned."""

    name: str
    """Empty without tuning."""
    setup: "Setup"
    values: Mapping[str, Any] = field(default_factory=dict, compare=False)


Point = tuple[float, ...]
"""For each setting of a search: a number in its range, or a place in its list."""


@dataclass(frozen=True, eq=False)
class Space:
    """What a search samples for one method."""

    settings: dict[str, Range | int]
    """Each one's range, or the length of its list."""
    trials: int
    seed: int
    first: Point
    """As near to the method's own settings as the space allows."""
    candidate_at: Callable[[Point], Candidate]

    @property
    def finalists(self) -> int:
        """How many train to the end, besides the first."""
        return math.ceil(self.trials / ONE_IN)


@dataclass(frozen=True)
class Tuning:
    """What a method chooses from. Without `tune` or `search`, that is one candidate."""

    candidates: tuple[Candidate, ...] = ()
    """A search has only examples here: its first candidate, and each setting's extremes."""
    space: Space | None = field(default=None, compare=False)

    @property
    def trial_count(self) -> int:
        """The most for one fold and seed."""
        return 1 + self.space.trials + self.space.finalists if self.space else len(self.candidates)
