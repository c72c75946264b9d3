"""The work that a plan leaves to do."""

from dataclasses import dataclass, field

from capsbench.data.splits.folds import Fold
from capsbench.planning.trials import Evaluation, Task, Trial
from capsbench.store.plan import (
    Plan,
)
from capsbench.store.work import Failure


@dataclass
class Backlog:
    """A plan, with what its ids and split numbers stand for, and the state of each."""

    plan: Plan
    finished: set[str] = field(default_factory=set)
    failures: dict[str, Failure] = field(default_factory=dict)
    trials: dict[str, Trial] = field(default_factory=dict)
    evaluations: dict[str, Evaluation] = field(default_factory=dict)
    folds: list[Fold] = field(default_factory=list)

    @property
    def open_evaluations(self) -> list[Evaluation]:
        return [each for key, each in self.evaluations.items() if key not in self.finished]

    @property
    def tasks(self) -> list[Task]:
        """The tasks that are still to do, without those whose failure would only repeat."""
        wanted: dict[str | None, list[Evaluation]] = {}
        for evaluation in self.open_evaluations:
            wanted.setdefault(evaluation.trial_id, []).append(evaluation)
        return [
            Task(trial, tuple(wanted.get(key, [])), trains=key not in self.finished)
            for key, trial in self.trials.items()
            if (key in wanted or key not in self.finished)
            and not (key in self.failures and self.failures[key].lasts)
        ]

    @property
    def ready(self) -> list[Task]:
        """The tasks that can start now, because they need no unfinished weights or masks."""

        def can_start(task: Task) -> bool:
            needed = {key for _, key in task.trial.needs} if task.trains else set()
            return needed <= self.finished

        return list(filter(can_start, self.tasks))
