"""Expand a cell into trials and evaluations: one for each method, candidate, fold and seed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from capsbench.config.spec import Cell, Setup, Study
from capsbench.data.cases import Dataset
from capsbench.data.entries import files_digest
from capsbench.data.labels.outside import MaskFolder
from capsbench.data.splits.folds import Fold
from capsbench.errors import refuse_all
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
from capsbench.planning.trying import require_small_batches_to_work, tried_setup
from capsbench.plugins.finder import Finder
from capsbench.prediction.postprocess import Evaluate
from capsbench.training.settings import Train


class Entry(NamedTuple):
    """What one method needs for one fold and seed."""

    method: str
    candidate: str
    source: Trial | OutsideMasks
    fold: Fold
    evaluate: Evaluate | None = Evaluate()
    """None if it is not tested, and only provides the weights that a transfer starts from."""
    reasons: Mapping[str, str] = {}
    """Each setting that was chosen from the data, with its value and why."""

    @property
    def evaluation(self) -> Evaluation | None:
        return Evaluation(self.source, self.fold.test, self.evaluate) if self.evaluate else None


class Expander:
    """It remembers its checks and folds, since most cells share theirs."""

    def __init__(self, study: Study, datasets: Mapping[str, Dataset], workers: int) -> None:
        self._datasets, self._predictions, self._workers = (
            tuple(datasets.values()),
            study.predictions,
            workers,
        )
        cells = [chain[0] for chain in study.chains]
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
                for fold, tested_on, _ in designs:
                    masks = self._outside_masks(method.outside.predictions, fold, tested_on)
                    yield Entry(method.name, "", masks, fold)
            for candidate, setup in method.candidates.items():
                with cell.document.locating((), "methods", method.name):
                    for design in designs:
                        yield from self._entries(cell, method.name, candidate, setup, design)

    def _entries(
        self, cell: Cell, method: str, candidate: str, setup: Setup, design: Design
    ) -> Iterator[Entry]:
        target, source = design.fold.dataset, design.source.dataset if design.source else None
        setup, reasons = self._resolve_resolution(setup, design.fold.train, target)
        setup = self._fitted(setup, target, source, cell.dataset in self._retrained, cell.finder)
        for seed in cell.header.seeds or [None]:
            for trial, fold, evaluate in self._trials(cell, setup, design, seed):
                yield Entry(method, candidate, trial, fold, evaluate, reasons)

    def _trials(
        self, cell: Cell, setup: Setup, design: Design, seed: int | None
    ) -> Iterator[tuple[Trial, Fold, Evaluate | None]]:
        """The trial that is tested, after the one that it starts from."""
        fold, source, unit = design.fold, design.source, design.fold.dataset.unit
        if source and setup.source_train and setup.fine_train:
            trial = self._trial(setup, setup.source_train, seed, source, unit)
            yield trial, source, None
            with cell.document.locating((), "transfer", "from"):
                require_same_channels(source.dataset, fold.dataset)
                self._require_same_scale(
                    source.train, fold.train, fold.dataset.name, trial.normalisations
                )
            if cell.mode == "zero_shot":
                fold = self._zero_shot(source, fold)
            else:
                trial = self._trial(setup, setup.fine_train, seed, fold, unit, parent=trial)
        else:
            trial = self._trial(setup, setup.train, seed, fold, unit)
        self._require_viewable(
            fold.test, design.tested_on, trial.view, trial.sampling, self._datasets
        )
        if (test := cell.further_test) and design.tested_on.whole is not fold.dataset.whole:
            with cell.document.locating((), "also_test", test.name):
                require_same_channels(fold.dataset, design.tested_on)
                self._require_same_scale(fold.train, fold.test, test.data, trial.normalisations)
        yield trial, fold, setup.evaluate

    def _trial(
        self,
        setup: Setup,
        train: Train,
        seed: int | None,
        fold: Fold,
        unit: str,
        parent: Trial | None = None,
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
            workers=1 if model.is_per_image else self._workers,
        )
        for cases in (fold.train, fold.validation):
            self._require_viewable(cases, dataset, trial.view, trial.sampling, self._datasets)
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
