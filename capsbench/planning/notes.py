"""What a plan tells the user about its trials: warnings, and the reasons for its choices."""

from functools import cache

from capsbench.config.labels import value_words
from capsbench.config.spec import Cell, MethodSpec
from capsbench.planning.ceiling import lost_classes
from capsbench.planning.expansion import Entry
from capsbench.planning.trials import Trial
from capsbench.store.plan import (
    Comparison,
)


class Notes:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings, self._lost_classes = warnings, cache(lost_classes)

    def on_teacher(self, method: MethodSpec, cell: Cell, comparison: Comparison) -> None:
        own = [t for t in comparison.trials if t.method == method.name and t.evaluation]
        if cell.mode != "zero_shot" and any(t.teacher and not t.unlabelled for t in own):
            place = f" with {comparison.setting}" if comparison.setting else ""
            self.warn(
                f"There are no unlabelled images{place}, so {method.label} trains without its "
                "teacher. List some in the manifest, or train on fewer with split.images"
            )

    def on_resolution(self, entry: Entry, comparison: Comparison) -> None:
        """Keep the first fold's choices for `plan`, and warn of a grid that loses a class."""
        method, trial = comparison.methods[entry.method], entry.source
        if not (isinstance(trial, Trial) and entry.role == "candidate" and trial.train.shape):
            return
        if method.chosen is None:
            method.chosen = dict(entry.reasons)
        if entry.fold.index != comparison.trials[0].fold:
            return
        for number, best in self._lost_classes(trial.training, trial.sampling).items():
            train, dataset = trial.train, entry.fold.dataset
            setting = (
                f"size {value_words(train.size)}"
                if train.size
                else f"spacing {value_words(train.spacing)}"
            )
            self.warn(
                f"With {setting}, the class {dataset.classes[number - 1]} of {dataset.name} is too "
                "thin to be kept: a network that learned its masks perfectly would score a Dice "
                f"of about {best:.0%}. Remove that setting, or choose a finer one"
            )

    def warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.append(warning)
