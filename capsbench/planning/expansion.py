"""Expand a cell into trials and evaluations: one for each method, candidate, fold and seed."""

from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from capsbench.config.spec import Cell, Setup, Study
from capsbench.data.cases import Cases, Dataset
from capsbench.data.entries import files_digest
from capsbench.data.labels.outside import MaskFolder
from capsbench.data.splits.folds import Fold
from capsbench.errors import refuse_all, require
from capsbench.hashing import digest
from capsbench.planning.designs import Design, Designs
from capsbench.planning.inputs import (
    require_same_channels,
    require_same_scale,
    require_viewable,
    resolve_inputs,
    resolve_resolution,
)
from capsbench.planning.trials import Evaluation, OutsideMasks, Trial
from capsbench.planning.trying import frozen_by_rates, require_small_batches_to_work, tried_setup
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import CustomStep
from capsbench.prediction.postprocess import Evaluate
from capsbench.training.settings import Train


class Entry(NamedTuple):
    """What one method needs for one fold and seed."""

    method: str
    candidate: str
    source: Trial | OutsideMasks
    fold: Fold
    evaluate: Evaluate = Evaluate()
    role: Literal["candidate", "source", "teacher"] = "candidate"
    """Only a candidate is tested. The others provide it with weights, or with masks."""
    reasons: Mapping[str, str] = {}
    """Each setting that was chosen from the data, with its value and why."""
    asked: Evaluate = Evaluate()
    """`evaluate`, before anything was chosen from the data."""
    is_contested: bool = False
    """Whether it is one of several candidates."""
    teacher: str | None = None

    @property
    def evaluation(self) -> Evaluation | None:
        is_tested = self.role == "candidate"
        return Evaluation(self.source, self.fold.test, self.evaluate) if is_tested else None


Choose = Callable[[Mapping[str, list[Entry]]], str]
"""The best of a teacher's candidates, whose entries have been planned."""


class Expander:
    """It remembers its checks and folds, since most cells share theirs."""

    def __init__(
        self, study: Study, datasets: Mapping[str, Dataset], workers: int, choose: Choose
    ) -> None:
        self._choose = choose
        self._datasets, self._predictions, self._workers = (
            tuple(datasets.values()),
            study.predictions,
            workers,
        )
        cells = [cell for chain in study.chains for cell in chain]
        self.designs = Designs(datasets, cells)
        self._retrained = {c.dataset for c in cells if c.grid.get("transfer") == "retrained"}
        self._mask_folder, self._mask_digest = cache(MaskFolder), cache(files_digest)
        self._resolve_resolution, self._fitted = cache(resolve_resolution), cache(_fitted)
        self._require_viewable = cache(require_viewable)
        self._require_same_scale = cache(require_same_scale)
        self._zero_shot = cache(
            lambda source, fold: replace(source, test=fold.test, design=fold.design)
        )

    def entries(self, cell: Cell) -> Iterator[Entry]:
        designs = self.designs.of(cell)
        for method in cell.methods:
            if method.outside:
                for fold, tested_on, *_ in designs:
                    masks = self._outside_masks(method.outside.predictions, fold, tested_on)
                    yield Entry(method.name, "", masks, fold)
            for candidate, setup in method.candidates.items():
                with cell.document.locating((), "methods", method.name):
                    for design in designs:
                        yield from self._entries(cell, method.name, candidate, setup, design)

    def _entries(
        self, cell: Cell, method: str, candidate: str, asked: Setup, design: Design
    ) -> Iterator[Entry]:
        target, source = design.fold.dataset, design.source.dataset if design.source else None
        setup, reasons = self._resolve_resolution(asked, design.fold.train, target)
        setup = self._fitted(setup, target, source, cell.dataset in self._retrained, cell.finder)
        teachers = yield from self._teachers(cell, method, setup, design)
        for number, seed in enumerate(cell.header.seeds or [None]):
            extras = self._with_unlabelled(
                cell, setup, design, teachers[number] if teachers else None
            )
            for trial, fold, role in self._trials(cell, setup, design, seed, extras):
                yield Entry(
                    method,
                    candidate,
                    trial,
                    fold,
                    setup.evaluate,
                    role,
                    reasons,
                    asked.evaluate,
                    bool(candidate),
                    setup.teacher.name if setup.teacher else None,
                )

    def _teachers(
        self, cell: Cell, method: str, setup: Setup, design: Design
    ) -> Generator[Entry, None, list[Entry]]:
        """Yield the trials of the method's teacher, and return the chosen one for each seed."""
        if not (setup.teacher and setup.teacher.candidates and self._unlabelled(cell, design)):
            return []
        rivals: dict[str, list[Entry]] = {}
        for candidate, theirs in setup.teacher.candidates:
            with cell.document.locating((), "methods", setup.teacher.name):
                for entry in self._entries(cell, setup.teacher.name, candidate, theirs, design):
                    teacher = entry._replace(method=method, role="teacher")
                    yield teacher
                    if entry.role == "candidate":
                        rivals.setdefault(candidate, []).append(teacher)
        return rivals[self._choose(rivals) if len(rivals) > 1 else next(iter(rivals))]

    def _unlabelled(self, cell: Cell, design: Design) -> Cases:
        """A network that is tested as it comes from its source learns nothing here."""
        return Cases() if cell.mode == "zero_shot" else self.designs.unlabelled(cell, design)

    def _with_unlabelled(
        self, cell: Cell, setup: Setup, design: Design, teacher: Entry | None
    ) -> dict[str, Any]:
        """The fields of a trial that say what it learns without masks."""
        in_step = isinstance(setup.loss, CustomStep) and setup.loss.takes_unlabelled
        cause = "cannot be used with a step that takes the unlabelled images itself; keep one"
        require(not (in_step and setup.teacher), "teacher", cause)
        if not ((in_step or setup.teacher) and (cases := self._unlabelled(cell, design))):
            return {}
        if teacher and isinstance(trial := teacher.source, Trial):
            self._require_viewable(
                cases, design.own.dataset, trial.view, trial.sampling, self._datasets
            )
            return {"unlabelled": cases, "teaching": Evaluation(trial, cases, teacher.evaluate)}
        return {"unlabelled": cases, "teaching": None if in_step else "self"}

    def _trials(
        self, cell: Cell, setup: Setup, design: Design, seed: int | None, extras: dict[str, Any]
    ) -> Iterator[tuple[Trial, Fold, Literal["candidate", "source"]]]:
        """The trial that is tested, after the one that it starts from."""
        fold, source, unit = design.fold, design.source, design.fold.dataset.unit
        if source and setup.source_train and setup.fine_train:
            trial = self._trial(setup, setup.source_train, seed, source, unit)
            yield trial, source, "source"
            with cell.document.locating((), "transfer", "from"):
                require_same_channels(source.dataset, fold.dataset)
                self._require_same_scale(
                    source.train, fold.train, fold.dataset.name, trial.normalisations
                )
            if cell.mode == "zero_shot":
                fold = self._zero_shot(source, fold)
            else:
                trial = self._trial(setup, setup.fine_train, seed, fold, unit, trial, **extras)
        else:
            trial = self._trial(setup, setup.train, seed, fold, unit, **extras)
        self._require_viewable(
            fold.test, design.tested_on, trial.view, trial.sampling, self._datasets
        )
        if (test := cell.further_test) and design.tested_on.whole is not fold.dataset.whole:
            with cell.document.locating((), "also_test", test.name):
                require_same_channels(fold.dataset, design.tested_on)
                self._require_same_scale(fold.train, fold.test, test.data, trial.normalisations)
        yield trial, fold, "candidate"

    def _trial(
        self,
        setup: Setup,
        train: Train,
        seed: int | None,
        fold: Fold,
        unit: str,
        parent: Trial | None = None,
        **extras: Any,
    ) -> Trial:
        model, dataset = setup.model, fold.dataset
        if not model.has_bfloat16 or (train.precision == "auto" and not model.gains_from_bfloat16):
            train = replace(train, precision="float32")
        if seed is not None:
            train = replace(train, seed=seed)
        require_small_batches_to_work(model, train, dataset.labelling.classes, fold.train.slices)
        trial = Trial(
            model=model,
            loss=setup.loss,
            lr=setup.lr,
            train=train,
            training=fold.train,
            validation=fold.validation,
            fold=fold.index,
            origin="simulated" if parent and parent.origin == "simulated" else dataset.origin,
            parent=parent,
            unit=unit,
            workers=1
            if model.is_per_image and not isinstance(setup.loss, CustomStep)
            else self._workers,
            frozen_by_rates=frozen_by_rates(train, setup.loss, model, dataset.labelling.classes),
            **extras,
        )
        for cases in filter(None, (fold.train, fold.validation, trial.unlabelled)):
            self._require_viewable(cases, dataset, trial.view, trial.sampling, self._datasets)
        if trial.unlabelled:
            self._require_same_scale(
                fold.train, trial.unlabelled, "its unlabelled part", trial.normalisations
            )
        return trial

    def _outside_masks(self, name: str, fold: Fold, dataset: Dataset) -> OutsideMasks:
        folder = Path(str(self._predictions[name]).replace("{fold}", str(fold.index)))
        found = {c.name: self._mask_folder(folder, dataset.whole).mask_of(c) for c in fold.test}
        problems = [
            f"{folder}: has no mask for the test frame {case}; add one with that name"
            for case, mask in found.items()
            if mask is None
        ]
        refuse_all(folder, problems)
        masks, labelling = tuple(filter(None, found.values())), fold.test[0].labelling
        content = digest([*map(self._mask_digest, masks)], labelling.values, labelling.lumen)
        return OutsideMasks(masks, content)


def _fitted(
    setup: Setup, target: Dataset, source: Dataset | None, has_retrained: bool, finder: Finder
) -> Setup:
    setup = resolve_inputs(setup, target, source, has_retrained)
    return tried_setup(setup, target.labelling.classes, finder)
