"""Who trains, validates and is tested in each fold of a cell. Every leak is prevented here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from capsbench.config.spec import Cell, FurtherTest
from capsbench.data.cases import Cases, Dataset
from capsbench.data.manifest import column_name
from capsbench.data.splits.exposure import Exposure
from capsbench.data.splits.folds import (
    Fold,
    marked_for_testing,
    split_dataset,
    with_column_folds,
)
from capsbench.data.splits.settings import Split
from capsbench.data.splits.subsets import Where, is_matching, matching
from capsbench.data.unlabelled import unlabelled_scans
from capsbench.errors import SettingError, require
from capsbench.planning.unlabelled import unlabelled_cases


class Design(NamedTuple):
    """One fold of a cell."""

    fold: Fold
    """Of the study's own data, but with the cases that this cell tests."""
    tested_on: Dataset
    source: Fold | None
    """Where a transfer's first training takes place."""
    own: Fold
    """With the study's own test cases."""


class Designs:
    """Cells that share their data and split get the very same folds, which are made once."""

    def __init__(self, datasets: Mapping[str, Dataset], cells: Sequence[Cell]) -> None:
        self._datasets = datasets
        transfers = (cell for cell in cells if cell.source)
        self._transfers = {(c.header.data, c.where, c.split, c.source): c for c in transfers}
        self._matching, self._split = cache(matching), cache(split_dataset)
        self._without_held_out = cache(_without_held_out)
        self._with_further_test, self._unlabelled = (
            cache(_with_further_test),
            cache(unlabelled_cases),
        )
        self._usable_scans = cache(_usable_scans)
        setups = (
            s for cell in cells for method in cell.methods for s in method.candidates.values()
        )
        self._uses_unlabelled = any(setup.may_use_unlabelled for setup in setups)

    def of(self, cell: Cell) -> list[Design]:
        own = folds = self._own_folds(cell)
        sources, tested_on = self._source_folds(cell, folds), folds[0].dataset
        if test := cell.further_test:
            exposure = self._exposure_through_transfers(folds)
            with cell.document.locating((), "also_test", test.name):
                tested_on = self.offered(test)
                split = replace(with_column_folds(folds[0].dataset, cell.split), run_folds=None)
                has_scans = self._uses_unlabelled or self._datasets[cell.header.data].unlabelled
                scans = self._scans(cell) if has_scans else None
                folds = self._with_further_test(tuple(folds), tested_on, split, exposure, scans)
        parts = zip(folds, sources, own, strict=True)
        return [Design(fold, tested_on, source, own) for fold, source, own in parts]

    def unlabelled(self, cell: Cell, design: Design) -> Cases:
        """The images that a fold may learn from without their masks."""
        return self._unlabelled(design.own, self._scans(cell), cell.split.column)

    def _scans(self, cell: Cell) -> Dataset:
        return self._usable_scans(self._datasets[cell.header.data], cell.where)

    def offered(self, test: FurtherTest) -> Dataset:
        """A further test set, before anyone is removed from it."""
        return self._matching(self._datasets[test.data], test.where)

    def _own_folds(self, cell: Cell) -> list[Fold]:
        with cell.document.locating():
            dataset = self._matching(self._datasets[cell.header.data], cell.where)
        with cell.document.locating((), "split"):
            folds = self._split(dataset, cell.split)
        if cell.stage and folds[0].design == "cross_validation":
            cause = (
                "cannot be used with cross-validation, such as 'test: all', because a stage's "
                "winner would be chosen on patients that other folds are tested on; use one fixed "
                "test set"
            )
            raise cell.document.error(["stages"], cause)
        return folds

    def _source_folds(self, cell: Cell, folds: list[Fold]) -> list[Fold | None]:
        """The source's fold of each number, without anyone who validates or tests the target's."""
        if cell.source is None:
            return [None] * len(folds)
        whole, sources = self._datasets[cell.source.data], list[Fold | None]()
        with cell.document.locating((), "transfer", "from"):
            _require_same_task(whole, folds[0].dataset)
        for fold in folds:
            source = self._without_held_out(whole, fold)
            try:
                candidates = self._split(source, cell.source.split)
            except SettingError as error:
                cause = error.cause
                if removed := len(whole.by_patient) - len(source.by_patient):
                    cause += (
                        f" ({removed} of its patients were left out, because the target validates "
                        "or tests on them)"
                    )
                raise cell.document.error(["transfer", "from", "split", error.key], cause) from None
            if not (same := [each for each in candidates if each.index == fold.index]):
                cause = (
                    f"has no fold {fold.index}; give the study's split and this one the same folds"
                )
                raise cell.document.error(["transfer", "from", "split"], cause)
            sources.append(same[0])
        return sources

    def _exposure_through_transfers(self, folds: list[Fold]) -> Exposure:
        """Whoever trains a source network in any cell that has the same test sets as these folds.

        Such cells are compared, so they must all leave the same people out of a further test set.
        """
        tests, exposures = {fold.test for fold in folds}, []
        for cell in self._transfers.values():
            others = self._own_folds(cell)
            if others[0].dataset is folds[0].dataset and {fold.test for fold in others} == tests:
                exposures += [fold.exposure for fold in self._source_folds(cell, others) if fold]
        return reduce(or_, exposures, Exposure())


def _without_held_out(source: Dataset, fold: Fold) -> Dataset:
    return Exposure.of(fold.dataset, fold.validation + fold.test).remove_from(source)


def _usable_scans(dataset: Dataset, where: Where) -> Dataset:
    """The unlabelled scans in the part of a dataset that a study uses."""
    scans = unlabelled_scans(dataset)
    return scans.subset(case for case in scans.cases if is_matching(case, where))


def _require_same_task(other: Dataset, own: Dataset) -> None:
    cause = (
        f"has the classes {[*other.classes]}, but the study's data has {[*own.classes]}; both need "
        "the same class names in the same order, which 'classes' in dataset.yaml can give them"
    )
    require(other.classes == own.classes, "data", cause)
    cause = f"holds {other.noun}s, but the study's data holds {own.noun}s; both must be of one kind"
    require(other.noun == own.noun, "data", cause)


def _with_further_test(
    folds: tuple[Fold, ...],
    offered: Dataset,
    split: Split,
    sources: Exposure,
    scans: Dataset | None,
) -> list[Fold]:
    """Give each fold a test set from `offered`, without anyone whom the study might train on.

    `scans` are the unlabelled ones, if the study might learn from them.
    """
    own = folds[0].dataset

    def exposure_without(own_test: Cases) -> Exposure:
        exposure = Exposure.of(own, set(own.cases) - set(own_test))
        if scans:
            exposure |= Exposure.of(scans, Exposure.of(own, own_test).remove_from(scans).cases)
        return exposure

    _require_same_task(offered, own)
    if split.column and column_name(split.column) in offered.columns:
        offered = marked_for_testing(offered, split.column)
    offered = sources.remove_from(offered)
    strangers = _groups(exposure_without(Cases()).remove_from(offered))
    design = folds[0].design
    # Under cross-validation each of the study's own patients meets one network. If there are any
    # among these, the strangers are shared out among the folds too.
    shares_out = split.test == "all" and len(strangers) < len(_groups(offered))
    if split.test == "all" and not shares_out:
        design = "folds"

    @cache
    def further_test(own_test: Cases, turn: int | None) -> Cases:
        exposure = exposure_without(own_test)
        elsewhere = set() if turn is None else set(strangers) - set(strangers[turn :: split.count])
        cases = Cases(c for c in exposure.remove_from(offered).cases if c.group not in elsewhere)
        cause = (
            "leaves no test frame, because each one shares its patient id or its pixels with the "
            "training data; if these are different people, give them different ids"
        )
        require(cases, "data" if offered.name != own.name else "where", cause)
        return cases

    return [
        replace(
            fold, test=further_test(fold.test, fold.index if shares_out else None), design=design
        )
        for fold in folds
    ]


def _groups(dataset: Dataset) -> list[str]:
    return list(dict.fromkeys(case.group for case in dataset.cases))
