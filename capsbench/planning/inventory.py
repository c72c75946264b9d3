"""What the store holds of a study's trials."""

from capsbench.data.splits.folds import Fold
from capsbench.files import Warn
from capsbench.metrics.scoring import mean_dice, stored_scores
from capsbench.planning.trials import Evaluation, Trial
from capsbench.prediction.postprocess import Evaluate
from capsbench.store.migration import OldTrials
from capsbench.store.trials import TrialStore


class Inventory:
    """Given `warn`, it also repairs: it discards damaged files, and migrates trials of format 1."""

    def __init__(self, store: TrialStore, warn: Warn | None = None) -> None:
        self.store, self._warn = store, warn
        self._checked: set[str | None] = set()
        self._old_ids: dict[str, str] = {}
        self._native_dice: dict[str, float] = {}
        self.has_migrated = False
        self.finished: set[str] = set()

    def refresh(self) -> None:
        self.finished = self.store.finished()
        self._old = OldTrials(self.store, set(self.finished))

    def examine(self, trial: Trial | None, fold: Fold, evaluation: Evaluation | None) -> None:
        """Bring `finished` up to date for a trial on this fold, or for outside masks."""
        key = trial.id if trial else None
        if self._warn and key not in self._checked:
            self._checked.add(key)
            if self.store.discard_damaged(key, self._warn):
                self.finished = self.store.finished()
        old_id = trial and self._old.find(trial.id, trial.settings, trial.model, trial.loss, fold)
        if not (trial and old_id) or trial.id in self.finished:
            return
        if evaluation and evaluation.settings != Evaluate():
            # Format 1 stored only plain predictions.
            evaluation = None
        if self._warn:
            self._old.adopt(old_id, trial.id, trial.settings, evaluation.id if evaluation else None)
            self.has_migrated = True
            if self.store[trial.id].finished:
                self.finished.add(trial.id)
            if evaluation and self.store.evaluation(key, evaluation.id).path.exists():
                self.finished.add(evaluation.id)
        elif old_id in self._old.finished:
            self._old_ids[trial.id] = old_id
            self.finished |= {trial.id, evaluation.id} if evaluation else {trial.id}

    def recorded_dice(self, trial_id: str) -> float:
        """The validation Dice of the weights that training kept."""
        return self.store[self._old_ids.get(trial_id, trial_id)].outcome()["best_dice"]

    def native_dice(self, validation: Evaluation) -> float:
        if validation.id not in self._native_dice:
            files = self.store.evaluation(validation.trial_id, validation.id)
            scores = stored_scores(files, validation.cases, keep=False)
            self._native_dice[validation.id] = mean_dice(scores)
        return self._native_dice[validation.id]
