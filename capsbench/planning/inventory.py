"""What the store holds of a study's trials."""

from capsbench.files import Warn
from capsbench.metrics.scoring import mean_dice, stored_scores
from capsbench.planning.trials import Evaluation
from capsbench.store.trials import TrialStore


class Inventory:
    """Given `warn`, it also discards damaged files, so that they are made again."""

    def __init__(self, store: TrialStore, warn: Warn | None = None) -> None:
        self._store, self._warn = store, warn
        self._checked: set[str | None] = set()
        self._native_dice: dict[str, float] = {}
        self.finished: set[str] = set()

    def refresh(self) -> None:
        self.finished = self._store.finished()

    def check(self, trial_id: str | None) -> None:
        """Check a trial's files once, or with None those of outside masks."""
        if self._warn and trial_id not in self._checked:
            self._checked.add(trial_id)
            if self._store.discard_damaged(trial_id, self._warn):
                self.refresh()

    def recorded_dice(self, trial_id: str) -> float:
        """The validation Dice of the weights that training kept."""
        return self._store[trial_id].outcome()["best_dice"]

    def native_dice(self, validation: Evaluation) -> float:
        if validation.id not in self._native_dice:
            files = self._store.evaluation(validation.trial_id, validation.id)
            scores = stored_scores(files, validation.cases, keep=False)
            self._native_dice[validation.id] = mean_dice(
                scores, validation.cases[0].labelling.classes
            )
        return self._native_dice[validation.id]
