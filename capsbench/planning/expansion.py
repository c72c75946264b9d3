"""Expand a cell into trials and evaluations: one for each method, candidate, fold and seed."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, Literal

from capsbench.config.spec import Cell, Setup, Study
from capsbench.config.tuning import Candidate, Tuning
from capsbench.data.cases import Cases, Dataset
from capsbench.data.entries import files_digest
from capsbench.data.labels.outside import MaskFolder
from capsbench.data.splits.folds import Fold
from capsbench.errors import refuse_all, require
from capsbench.hashing import digest
from capsbench.planning.contests import Judge
from capsbench.planning.designs import Design, Designs
from capsbench.planning.entries import Entry
from capsbench.planning.inputs import (
    require_same_channels,
    require_same_scale,
    require_viewable,
    resolve_inputs,
    resolve_resolution,
)
from capsbench.planning.search import search, shortened
from capsbench.planning.trials import Evaluation, OutsideMasks, Trial
from capsbench.planning.trying import frozen_by_rates, require_small_batches_to_work, tried_setup
from capsbench.plugins.finder import Finder
from capsbench.plugins.plugin import CustomStep
from capsbench.training.settings import Train


class Expander:
    """It remembers its checks and folds, since most cells share theirs."""

    def __init__(
        self, study: Study, datasets: Mapping[str, Dataset], workers: int, judge: Judge
    ) -> None:
        self._judge = judge
        self._chosen_teachers: dict[object, list[Entry]] = {}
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
        self._chosen_teachers.clear()
        for method in cell.methods:
            if method.outside:
                for fold, tested_on, *_ in designs:
                    masks = self._outside_masks(method.outside.predictions, fold, tested_on)
                    yield Entry(method.name, "", masks, fold)
            yield from self._contest(cell, method.name, method.tuning, designs)

    def _contest(
        self, cell: Cell, method: str, tuning: Tuning, designs: list[Design]
    ) -> Iterator[Entry]:
        """The entries of all a method's candidates. Each fold searches for itself."""
        with cell.document.locating((), "methods", method):
            if tuning.space:
                for design in designs:
                    expand = partial(self._entries, cell, method, design, True)
                    yield from search(tuning.space, expand, self._judge.final_scores)
                return
            for candidate, design in product(tuning.candidates, designs):
                yield from self._entries(
                    cell, method, design, len(tuning.candidates) > 1, candidate
                )

    def _entries(
        self,
        cell: Cell,
        method: str,
        design: Design,
        is_contested: bool,
        candidate: Candidate,
        share: float = 1,
    ) -> Iterator[Entry]:
        asked = shortened(candidate.setup, share) if share < 1 else candidate.setup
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
                    candidate.name,
                    trial,
                    fold,
                    setup.evaluate,
                    "search" if role == "candidate" and share < 1 else role,
                    reasons,
                    asked.evaluate,
                    is_contested,
                    setup.teacher.name if setup.teacher else None,
                    candidate.values,
                    share,
                )

    def _teachers(
        self, cell: Cell, method: str, setup: Setup, design: Design
    ) -> Generator[Entry, None, list[Entry]]:
        """Yield the trials of the method's teacher, and return the chosen one for each seed."""
        teacher = setup.teacher
        if not (teacher and teacher.tuning.candidates and self._unlabelled(cell, design)):
            return []
        if (key := (method, teacher.name, design)) not in self._chosen_teachers:
            entries = []
            for entry in self._contest(cell, teacher.name, teacher.tuning, [design]):
                yield entry._replace(method=method, role="teacher")
                entries.append(entry)
            self._chosen_teachers[key] = self._judge.choose_teacher(entries)
        return self._chosen_teachers[key]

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
        train = replace(train, precision=model.precision_for(train.precision))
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
