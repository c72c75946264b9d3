"""What a cell is expanded into."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from capsbench.data.splits.folds import Fold
from capsbench.planning.trials import Evaluation, OutsideMasks, Trial
from capsbench.prediction.postprocess import Evaluate


class Entry(NamedTuple):
    """What one method needs for one fold and seed."""

    method: str
    candidate: str
    source: Trial | OutsideMasks
    fold: Fold
    evaluate: Evaluate = Evaluate()
    role: Literal["candidate", "source", "teacher", "search"] = "candidate"
    """Only a candidate is tested. The others provide weights, masks, or an early score."""
    reasons: Mapping[str, str] = {}
    """Each setting that was chosen from the data, with its value and why."""
    asked: Evaluate = Evaluate()
    """`evaluate`, before anything was chosen from the data."""
    is_contested: bool = False
    """Whether it is one of several candidates."""
    teacher: str | None = None
    values: Mapping[str, Any] = {}
    """Its candidate's tuned settings."""
    share: float = 1
    """Of its candidate's whole training."""
    is_sampled: bool = False
    """Whether a search proposed it. If it diverges, it has lost, and nothing has failed."""

    @property
    def competes(self) -> bool:
        return self.role in ("candidate", "search")

    @property
    def evaluation(self) -> Evaluation | None:
        is_tested = self.role == "candidate"
        return Evaluation(self.source, self.fold.test, self.evaluate) if is_tested else None
