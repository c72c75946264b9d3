"""Expand a cell into trials: one for each method, candidate, fold and seed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Generic, TypeVar

from capsbench.data.folders import MaskFolder
from capsbench.data.frames import Annotation, Dataset
from capsbench.data.splits import Fold, Split, split_dataset, without_patients_of
from capsbench.errors import SettingError, refuse_all
from capsbench.files import digest
from capsbench.models.matching import matching_unet
from capsbench.models.plugin import Plugin
from capsbench.models.settings import Custom, check_loss
from capsbench.study.spec import Cell, Given, Setup
from capsbench.study.trials import GivenTrial, Trial
from capsbench.training.settings import Train

T = TypeVar("T", bound=Trial | GivenTrial, covariant=True)


@dataclass(frozen=True, eq=False)
class Slot(Generic[T]):
    """A trial's place in a study. One trial can fill several, and still trains once."""

    cell: int
    method: str
    candidate: str
    dataset: Dataset
    trial: T
    is_source: bool = False
    """It only provides the weights that the cell's transfer starts from."""


class Expander:
    def __init__(self, datasets: Mapping[str, Dataset], predictions: Mapping[str, Path]) -> None:
        self._datasets, self._predictions = datasets, predictions
        self._mask_folder, self._mask_digest = cache(MaskFolder), cache(Annotation.file_digest)
        self._split = cache(split_dataset)
        self._without = cache(without_patients_of)
        self._retested = cache(lambda fold, target: replace(fold, test=target.test))

    def _folds(self, cell: Cell, dataset: Dataset, split: Split, *within: str) -> list[Fold]:
        try:
            return self._split(dataset, split)
        except SettingError as error:
            dropped = len(self._datasets[dataset.name].by_patient) - len(dataset.by_patient)
            note = f" ({dropped} of its patients validate or test the target)" * bool(dropped)
            raise cell.document.error([*within, "split", error.key], error.cause + note) from None

    def _source(self, cell: Cell, target: Dataset, fold: Fold) -> tuple[Dataset, Fold]:
        """The source's fold of the same number, without anyone who validates or tests this one."""
        if cell.source is None:
            return target, fold
        source = self._without(
            self._datasets[cell.source.data], target, fold.validation + fold.test
        )
        if source.classes != target.classes:
            cause = f"has the classes {[*source.classes]}, but the target {[*target.classes]}"
            raise cell.document.error(["transfer", "from", "data"], cause)
        folds = self._folds(cell, source, cell.source.split, "transfer", "from")
        return source, next(each for each in folds if each.index == fold.index)

    def slots(self, cell: Cell, number: int) -> Iterator[Slot]:
        dataset = self._datasets[cell.header.data]
        folds = self._folds(cell, dataset, cell.split)
        sources = [self._source(cell, dataset, fold) for fold in folds]
        classes = len(dataset.classes) + 1
        for method in cell.methods:
            if method.given:
                for fold in folds:
                    yield Slot(
                        number, method.name, "", dataset, self._given(method.given, fold, dataset)
                    )
            for name, setup in method.candidates.items():
                setup = _sized(cell, method.name, setup, classes)
                pairs = zip(folds, sources, strict=True)
                for (fold, (source, source_fold)), seed in product(
                    pairs, cell.header.seeds or [None]
                ):
                    trial = _trial(setup, setup.train, seed, fold, dataset)
                    if cell.source:
                        start = _trial(setup, setup.source_train, seed, source_fold, source)
                        yield Slot(number, method.name, name, source, start, is_source=True)
                        trial = _trial(setup, setup.fine_train, seed, fold, dataset)
                        trial = self._transferred(trial, start, cell.mode == "zero_shot")
                    yield Slot(number, method.name, name, dataset, trial)

    def _given(self, given: Given, fold: Fold, dataset: Dataset) -> GivenTrial:
        folder = Path(str(self._predictions[given.predictions]).replace("{fold}", str(fold.index)))
        found = {frame.name: self._mask_folder(folder).of_frame(frame) for frame in fold.test}
        missing = [name for name, mask in found.items() if mask is None]
        refuse_all(folder, [f"{folder}: has no mask for the test frame {name}" for name in missing])
        masks = tuple(filter(None, found.values()))
        return GivenTrial(masks, digest([*map(self._mask_digest, masks)]), fold, dataset.origin)

    def _transferred(self, trial: Trial, source: Trial, zero_shot: bool) -> Trial:
        origin = "simulated" if source.origin == "simulated" else trial.origin
        if zero_shot:
            trial = replace(source, fold=self._retested(source.fold, trial.fold))
        return replace(trial, origin=origin, source=source, zero_shot=zero_shot)


def _sized(cell: Cell, name: str, setup: Setup, classes: int) -> Setup:
    try:
        # A user's code is tried here, at every size that it will train at.
        for train in filter(None, (setup.train, setup.source_train, setup.fine_train)):
            if isinstance(setup.model, Custom):
                setup = replace(setup, model=setup.model.tried(classes, train.size))
        if isinstance(setup.loss, Plugin):
            check_loss(setup.loss, classes)
        return replace(setup, model=matching_unet(setup.match, classes)) if setup.match else setup
    except SettingError as error:
        raise cell.document.error(["methods", name, error.key], error.cause) from None


def _trial(
    setup: Setup, train: Train | None, seed: int | None, fold: Fold, dataset: Dataset
) -> Trial:
    train = train or setup.train
    train = train if seed is None else replace(train, seed=seed)
    classes = len(dataset.classes) + 1
    return Trial(setup.model, setup.loss, setup.lr, train, fold, classes, dataset.origin)
