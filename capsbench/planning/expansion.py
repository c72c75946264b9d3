"""Expand a cell into trials and evaluations: one for each method, candidate, fold and seed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple

from capsbench.config.spec import Cell, FurtherTest, Outside, Setup
from capsbench.data.cases import Annotation, Case, Cases, Dataset
from capsbench.data.folders import MaskFolder
from capsbench.data.manifest import column_name
from capsbench.data.splits.folds import Fold, marked_for_testing, split_dataset
from capsbench.data.splits.settings import Split
from capsbench.data.splits.subsets import matching, without_patients_of
from capsbench.data.views import View, settled, viewed
from capsbench.errors import SettingError, refuse_all, require
from capsbench.hashing import digest
from capsbench.planning.trials import Evaluation, OutsideMasks, Trial
from capsbench.planning.trying import require_small_batches_to_work, tried_setup
from capsbench.prediction.postprocess import Evaluate
from capsbench.training.settings import Train


class Entry(NamedTuple):
    """What one method needs for one fold and seed."""

    method: str
    candidate: str
    source: Trial | OutsideMasks
    trained_on: Dataset
    fold: Fold
    seen: Fold
    """The fold as the network reads it."""
    evaluate: Evaluate = Evaluate()
    is_tested: bool = True
    """If not, it only provides the weights that a transfer starts from."""

    @property
    def evaluation(self) -> Evaluation | None:
        return Evaluation(self.source, self.seen.test, self.evaluate) if self.is_tested else None


class Expander:
    def __init__(self, datasets: Mapping[str, Dataset], predictions: Mapping[str, Path]) -> None:
        self._datasets, self._predictions = datasets, predictions
        self._mask_folder, self._mask_digest = cache(MaskFolder), cache(Annotation.file_digest)
        self._split = cache(split_dataset)
        self._without = cache(without_patients_of)
        self._retested = cache(lambda fold, test, design: replace(fold, test=test, design=design))
        self._matching, self._further = cache(matching), cache(_further_tests)
        self._viewed, self._seen = cache(self._view_cases), cache(self._view_fold)

    def _view_cases(self, cases: Cases, view: View) -> Cases:
        return viewed(cases, view, next(d for d in self._datasets.values() if cases[0] in d.cases))

    def _view_fold(self, fold: Fold, view: View) -> Fold:
        parts: dict[str, Any] = {k: self._viewed(part, view) for k, part in fold.parts.items()}
        return fold if parts == fold.parts else replace(fold, **parts)

    def _folds(self, cell: Cell, dataset: Dataset, split: Split, *within: str) -> list[Fold]:
        try:
            return self._split(dataset, split)
        except SettingError as error:
            dropped = len(self._datasets[dataset.name].by_patient) - len(dataset.by_patient)
            note = (
                f" ({dropped} of its patients were left out, because the target validates or "
                "tests on them)" * bool(dropped and within)
            )
            raise cell.document.error([*within, "split", error.key], error.cause + note) from None

    def _source(self, cell: Cell, target: Dataset, fold: Fold) -> tuple[Dataset, Fold]:
        """The source's fold of the same number, without anyone who validates or tests this one."""
        if cell.source is None:
            return target, fold
        held_out = fold.validation + fold.test
        source = self._without(self._datasets[cell.source.data], target, held_out)
        if source.classes != target.classes:
            cause = (
                f"has the classes {[*source.classes]}, but the study's data has "
                f"{[*target.classes]}; both need the same class names in the same order"
            )
            raise cell.document.error(["transfer", "from", "data"], cause)
        if source.noun != target.noun:
            cause = (
                f"holds {source.noun}s, but the study's data holds {target.noun}s; both must be of "
                "the same kind"
            )
            raise cell.document.error(["transfer", "from", "data"], cause)
        folds = self._folds(cell, source, cell.source.split, "transfer", "from")
        return source, next(each for each in folds if each.index == fold.index)

    def entries(self, cell: Cell) -> Iterator[Entry]:
        with cell.document.locating():
            dataset = self._matching(self._datasets[cell.header.data], cell.where)
        folds = self._folds(cell, dataset, cell.split)
        sources = [self._source(cell, dataset, fold) for fold in folds]
        if test := cell.further_test:
            seen = tuple(fold.train + fold.validation for _, fold in sources if cell.source)
            with cell.document.locating((), "also_test", test.name):
                other = self._matching(self._datasets[test.data], test.where)
                folds = self._further(
                    other, dataset, replace(cell.split, run_folds=None), tuple(folds), seen
                )
        starts = dict(zip(folds, sources, strict=True))
        for method in cell.methods:
            if outside := method.outside:
                yield from (
                    Entry(method.name, "", self._masks(outside, f), dataset, f, f) for f in folds
                )
            for candidate, setup in method.candidates.items():
                with cell.document.locating((), "methods", method.name):
                    setup = _for_inputs(setup, sources[0][0])
                    setup = tried_setup(setup, len(dataset.classes) + 1, cell.finder)
                    for fold, seed in product(folds, cell.header.seeds or [None]):
                        for rest in self._trials(cell, setup, seed, dataset, fold, starts[fold]):
                            yield Entry(method.name, candidate, *rest)

    def _trials(
        self,
        cell: Cell,
        setup: Setup,
        seed: int | None,
        dataset: Dataset,
        fold: Fold,
        start: tuple[Dataset, Fold],
    ) -> Iterator[tuple[Trial, Dataset, Fold, Fold, Evaluate, bool]]:
        def trial_on(
            train: Train | None, data: Dataset, own: Fold, parent: Trial | None = None
        ) -> tuple[Trial, Dataset, Fold, Fold]:
            train = train or setup.train
            seen = self._seen(own, View.of(train, setup.model.channels))
            return _trial(setup, train, seed, data, seen, parent), data, own, seen

        if not cell.source:
            yield *trial_on(setup.train, dataset, fold), setup.evaluate, True
            return
        first = trial_on(setup.source_train, *start)
        yield *first, Evaluate(), False
        if cell.mode == "zero_shot":
            retested = self._retested(start[1], fold.test, fold.design)
            yield *trial_on(setup.source_train, start[0], retested), setup.evaluate, True
        else:
            yield *trial_on(setup.fine_train, dataset, fold, first[0]), setup.evaluate, True

    def offered_patients(self, test: FurtherTest) -> int:
        return len(self._matching(self._datasets[test.data], test.where).by_patient)

    def _masks(self, outside: Outside, fold: Fold) -> OutsideMasks:
        path = str(self._predictions[outside.predictions])
        folder = Path(path.replace("{fold}", str(fold.index)))
        found = {s[0].scan_name: self._mask_folder(folder).of_frame(s[0]) for s in fold.test.scans}
        missing = [name for name, mask in found.items() if mask is None]
        refuse_all(
            folder,
            [
                f"{folder}: has no mask for the test frame {name}; add one with that name"
                for name in missing
            ],
        )
        masks, first = tuple(filter(None, found.values())), fold.test[0]
        content = digest([*map(self._mask_digest, masks)], first.mask_values, first.lumen)
        return OutsideMasks(masks, content)


def _further_tests(
    other: Dataset,
    own: Dataset,
    split: Split,
    folds: tuple[Fold, ...],
    sources: tuple[tuple[Case, ...], ...],
) -> list[Fold]:
    """Give each fold a test set from `other`, without any patient who might be trained on."""
    cause = (
        f"has the classes {[*other.classes]}, but the study's data has {[*own.classes]}; both need "
        "the same class names in the same order"
    )
    require(other.classes == own.classes, "data", cause)
    require(
        other.noun == own.noun,
        "data",
        f"holds {other.noun}s, but the study's data holds {own.noun}s; both must be of the same "
        "kind",
    )
    other = without_patients_of(other, own, chain(*sources))
    if split.column and column_name(split.column) in other.columns:
        other = marked_for_testing(other, split.column)
    strangers = list(
        dict.fromkeys(c.group for c in without_patients_of(other, own, own.cases).cases)
    )
    # Under cross-validation, the study's own patients meet one network each. Then all do.
    is_once = split.test == "all" and len(strangers) < len({case.group for case in other.cases})
    design = "folds" if split.test == "all" and not is_once else folds[0].design

    @cache
    def tested(test: Cases, turn: int | None) -> Cases:
        kept = without_patients_of(other, own, set(own.cases) - set(test)).cases
        elsewhere = set(strangers) - set(
            strangers if turn is None else strangers[turn :: split.count]
        )
        cases = Cases(case for case in kept if case.group not in elsewhere)
        cause = (
            "leaves no test frame, because each one shares its patient id or its pixels with the "
            "training data; if these are different people, give them different ids"
        )
        require(cases, "data" if other.name != own.name else "where", cause)
        return cases

    return [
        replace(f, test=tested(f.test, f.index if is_once else None), design=design) for f in folds
    ]


def _for_inputs(setup: Setup, dataset: Dataset) -> Setup:
    """Settle the channels and the normalisation on the data that training starts from."""
    first, channels = settled(setup.source_train or setup.train, dataset)
    fine = setup.fine_train
    if fine and setup.source_train:
        for key in ("grey", "context"):
            require(getattr(fine, key) == getattr(first, key), key, "must be as in the source")
        fine = replace(fine, normalise=first.normalise) if fine.normalise == "auto" else fine
    return replace(
        setup,
        model=replace(setup.model, channels=channels),
        train=setup.train if setup.source_train else first,
        source_train=setup.source_train and first,
        fine_train=fine,
    )


def _trial(
    setup: Setup,
    train: Train,
    seed: int | None,
    dataset: Dataset,
    fold: Fold,
    parent: Trial | None = None,
) -> Trial:
    if not setup.model.has_bfloat16:
        train = replace(train, precision="float32")
    require_small_batches_to_work(setup.model, train, len(dataset.classes) + 1, len(fold.train))
    return Trial(
        setup.model,
        setup.loss,
        setup.lr,
        train if seed is None else replace(train, seed=seed),
        fold.train,
        fold.validation,
        fold.index,
        len(dataset.classes) + 1,
        "simulated" if parent and parent.origin == "simulated" else dataset.origin,
        parent,
    )
