"""Choose among candidates, and a stage's winner, by validation Dice. No test score is read."""

from collections.abc import Iterable, Mapping
from statistics import fmean

from capsbench.config.spec import Study
from capsbench.models.base import Shape
from capsbench.models.tool import Tool
from capsbench.planning.expansion import Entry
from capsbench.planning.inventory import Inventory
from capsbench.planning.trials import Evaluation, Trial
from capsbench.prediction.postprocess import Evaluate
from capsbench.store.plan import (
    Choice,
    Comparison,
    PlannedTrial,
)
from capsbench.store.work import Failure
from capsbench.training.settings import Train


class Judge:
    def __init__(self, study: Study, inventory: Inventory, failures: Mapping[str, Failure]) -> None:
        self._inventory, self._failures = inventory, failures
        self._kinds: dict[PlannedTrial, object] = {}
        self._teachers: dict[tuple[object, Evaluate], PlannedTrial] = {}
        self.stand_ins: set[object] = set()
        """The trials that take the place of teachers who are not chosen yet."""
        methods = (method for chain in study.chains for cell in chain for method in cell.methods)
        setups = [setup for method in methods for setup in method.candidates.values()]
        teachers = [theirs for s in setups if s.teacher for _, theirs in s.teacher.candidates]
        networks = (each for each in setups + teachers if not isinstance(each.model, Tool))
        self._has_mixed_kinds = len({_validated_by(s.train, s.evaluate) for s in networks}) > 1

    def validation_for(self, entry: Entry, is_contested: bool) -> Evaluation | None:
        """All the validation cases, scored as test cases are, if training's own Dice won't do."""
        trial = entry.source
        is_compared = entry.role == "candidate" or (entry.role == "teacher" and entry.is_contested)
        if not (isinstance(trial, Trial) and is_compared):
            return None
        is_rough = trial.train.patch or isinstance(trial.model, Tool)
        if self._has_mixed_kinds or (is_contested and is_rough):
            return Evaluation(trial, entry.fold.validation, entry.evaluate)
        return None

    def enter(self, entry: Entry, trial: Trial, planned: PlannedTrial) -> None:
        self._kinds[planned] = _validated_by(trial.train, entry.asked)
        if entry.role == "teacher":
            self._teachers[trial, entry.evaluate] = planned

    def choose_teacher(self, entries: Mapping[str, list[Entry]]) -> str:
        """As that method's own row chooses. Until then, its first candidate stands in."""
        rivals = {
            name: [self._teachers[each.source, each.evaluate] for each in own]
            for name, own in entries.items()
        }
        is_decided = all(map(self.is_decided, rivals.values()))
        if is_decided and (scores := self._validation_scores(rivals)):
            return max(scores, key=scores.__getitem__)
        first = next(iter(entries))
        self.stand_ins.update(each.source for each in entries[first])
        return first

    def is_decided(self, trials: Iterable[PlannedTrial]) -> bool:
        """Whether all have finished or diverged. One that failed otherwise might still win."""
        failures = (self._failures.get(trial.id) for trial in trials if not trial.finished)
        return all(failure and failure.kind == "diverged" for failure in failures)

    def choose(
        self,
        comparison: Comparison,
        method: str | None,
        fold: int | None,
        rivals: dict[str, list[PlannedTrial]],
        edges: dict[str, list[str]],
    ) -> str | None:
        if not (scores := self._validation_scores(rivals)):
            return None
        best = max(scores, key=scores.__getitem__)
        comparison.choices.append(Choice(method, fold, scores, best, (*edges.get(best, ()),)))
        return best

    def _validation_scores(self, rivals: dict[str, list[PlannedTrial]]) -> dict[str, float]:
        """Of the rivals that finished every fold and seed."""
        whole = max(map(len, rivals.values()))
        everyone = [trial for trials in rivals.values() for trial in trials]
        has_patches = any(t.settings["train"]["patch"] or t.params is None for t in everyone)
        alike = len({self._kinds[trial] for trial in everyone}) == 1 and not has_patches

        def dice(trial: PlannedTrial) -> float:
            return self._inventory.recorded_dice(trial.id) if alike else trial.native_dice or 0

        return {
            name: fmean(map(dice, trials))
            for name, trials in rivals.items()
            if 0 < sum(trial.finished for trial in trials) == whole
        }


def _validated_by(train: Train, evaluate: Evaluate | None) -> tuple[Shape | None, Evaluate | None]:
    """Return what two trials must share for their recorded validation Dice to be comparable."""
    return train.shape if train.validation == "resized" else None, evaluate
