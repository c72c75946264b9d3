"""Choose among candidates, and a stage's winner, by validation Dice. No test score is read."""

from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean
from typing import Any

from capsbench.config.labels import value_words
from capsbench.config.spec import Study
from capsbench.models.base import Shape
from capsbench.models.tool import Tool
from capsbench.planning.entries import Entry
from capsbench.planning.inventory import Inventory
from capsbench.planning.trials import Evaluation, Trial
from capsbench.prediction.postprocess import Evaluate
from capsbench.store.plan import (
    Choice,
    Comparison,
    PlannedTrial,
    Range,
    Tried,
    TriedState,
)
from capsbench.store.work import Failure
from capsbench.training.settings import Train

# The share of a range that counts as its end.
NEAR_END = 0.05


class Judge:
    def __init__(self, study: Study, inventory: Inventory, failures: Mapping[str, Failure]) -> None:
        self._inventory, self._failures = inventory, failures
        self._kinds: dict[PlannedTrial, object] = {}
        self._planned: dict[object, PlannedTrial] = {}
        self.stand_ins: set[object] = set()
        """The trials that take the place of teachers who are not chosen yet."""
        methods = (method for chain in study.chains for cell in chain for method in cell.methods)
        setups = [setup for method in methods for setup in method.candidates.values()]
        teachers = [c.setup for s in setups if s.teacher for c in s.teacher.tuning.candidates]
        networks = (each for each in setups + teachers if not isinstance(each.model, Tool))
        self._has_mixed_kinds = len({_validated_by(s.train, s.evaluate) for s in networks}) > 1

    def validation_for(self, entry: Entry, is_contested: bool) -> Evaluation | None:
        """All the validation cases, scored as test cases are, if training's own Dice won't do."""
        trial = entry.source
        is_compared = entry.competes or (entry.role == "teacher" and entry.is_contested)
        if not (isinstance(trial, Trial) and is_compared):
            return None
        is_rough = trial.train.patch or isinstance(trial.model, Tool)
        if self._has_mixed_kinds or (is_contested and is_rough):
            return Evaluation(trial, entry.fold.validation, entry.evaluate)
        return None

    def enter(self, entry: Entry, trial: Trial, planned: PlannedTrial) -> None:
        self._kinds[planned] = _validated_by(trial.train, entry.asked)
        self._planned[trial] = planned

    def _rivals(self, entries: Iterable[Entry], share: float) -> dict[str, list[PlannedTrial]]:
        rivals: dict[str, list[PlannedTrial]] = {}
        for entry in entries:
            if entry.competes and entry.share == share:
                rivals.setdefault(entry.candidate, []).append(self._planned[entry.source])
        return rivals

    def _has_ended(self, entries: Iterable[Entry]) -> bool:
        return self.is_decided(self._planned[each.source] for each in entries if each.competes)

    def scores(self, entries: list[Entry], share: float = 1) -> dict[str, float]:
        """Of the candidates that have finished this share of their training."""
        return self._validation_scores(self._rivals(entries, share))

    def final_scores(self, entries: list[Entry], share: float = 1) -> dict[str, float] | None:
        """None until all the entries have ended."""
        return self.scores(entries, share) if self._has_ended(entries) else None

    def choose_teacher(self, entries: list[Entry]) -> list[Entry]:
        """As that method's own row chooses. Until then, its first candidate stands in."""
        whole = [entry for entry in entries if entry.role == "candidate"]
        chosen, is_contested = whole[0].candidate, whole[0].is_contested
        if is_contested and (scores := self.final_scores(entries)):
            chosen = max(scores, key=scores.__getitem__)
        elif is_contested:
            self.stand_ins.update(entry.source for entry in whole)
        return [entry for entry in whole if entry.candidate == chosen]

    def choose_candidate(self, comparison: Comparison, entries: list[Entry]) -> list[PlannedTrial]:
        """Record one method's tuning in one fold, and return its winner's trials, if it has one."""
        method, fold = entries[0].method, entries[0].fold.index
        scores = {share: self.scores(entries, share) for share in {e.share for e in entries}}
        final = scores[1] if self._has_ended(entries) else {}
        chosen = max(final, key=final.__getitem__, default=None)
        longest = {e.candidate: e for e in sorted(entries, key=lambda entry: entry.share)}
        for name in dict.fromkeys(entry.candidate for entry in entries):
            entry = longest[name]
            state: TriedState = "undecided"
            planned, dice = self._planned[entry.source], scores[entry.share].get(name)
            if dice is None and self._has_ended(e for e in entries if e.candidate == name):
                state = "diverged"
            elif name == chosen:
                state = "chosen"
            elif final:
                state = "lost" if name in final else "stopped early"
            first = scores[min(scores)].get(name)
            values = {
                k: v if type(v) in (int, float) else value_words(v) for k, v in entry.values.items()
            }
            comparison.tried.append(
                Tried(method, fold, name, values, state, planned.steps, planned.id, dice, first)
            )
        if chosen is None:
            return []
        ranges, everyone = comparison.methods[method].searched, [e.values for e in entries]
        ends = tuple(_ends(longest[chosen].values, everyone, ranges))
        comparison.choices.append(Choice(method, fold, final, chosen, ends))
        return self._rivals(entries, 1)[chosen]

    def is_decided(self, trials: Iterable[PlannedTrial]) -> bool:
        """Whether all have finished or diverged. One that failed otherwise might still win."""
        failures = (self._failures.get(trial.id) for trial in trials if not trial.finished)
        return all(failure and failure.kind == "diverged" for failure in failures)

    def choose_variant(
        self, comparison: Comparison, rivals: dict[str, list[PlannedTrial]]
    ) -> str | None:
        """A stage's winner."""
        if not (self.is_decided(comparison.trials) and (scores := self._validation_scores(rivals))):
            return None
        best = max(scores, key=scores.__getitem__)
        comparison.choices.append(Choice(None, None, scores, best))
        return best

    def _validation_scores(self, rivals: dict[str, list[PlannedTrial]]) -> dict[str, float]:
        """Of the rivals that finished every fold and seed."""
        whole = max(map(len, rivals.values()), default=0)
        everyone = [trial for trials in rivals.values() for trial in trials]
        has_patches = any(t.settings["train"]["patch"] or t.params is None for t in everyone)
        alike = len({self._kinds[trial] for trial in everyone}) == 1 and not has_patches

        def dice(trial: PlannedTrial) -> float:
            return self._inventory.recorded_dice(trial.id) if alike else trial.native_dice or 0

        return {
            name: fmean(map(dice, trials))
            for name, trials in rivals.items()
            if 0 < sum(t.finished and t.id not in self._failures for t in trials) == whole
        }


def _ends(
    chosen: Mapping[str, Any], everyone: list[Mapping[str, Any]], ranges: Mapping[str, Range | None]
) -> Iterator[str]:
    """Such as 'the highest lr', where a value further out might have been better."""
    for key, value in chosen.items():
        tried = [values[key] for values in everyone]
        if limits := ranges.get(key):
            is_lowest, is_highest = (abs(limits.share(value) - end) < NEAR_END for end in (0, 1))
        elif all(type(each) in (int, float) for each in tried) and len(set(tried)) > 1:
            is_lowest, is_highest = value == min(tried), value == max(tried)
        else:
            continue
        if (is_lowest and value != 0) or is_highest:
            yield f"the {'lowest' if is_lowest else 'highest'} {key}"


def _validated_by(train: Train, evaluate: Evaluate | None) -> tuple[Shape | None, Evaluate | None]:
    """Return what two trials must share for their recorded validation Dice to be comparable."""
    return train.shape if train.validation == "resized" else None, evaluate
