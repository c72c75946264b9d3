"""Split a dataset by patient into training, validation and test frames.

Patients whose images are near-copies count as one here. See docs/reference/method.md.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, islice, pairwise, zip_longest
from typing import Literal

from capsbench.data.cases import Case, Cases, Dataset
from capsbench.data.splits.exposure import Exposure
from capsbench.data.splits.settings import DEFAULT_TEST_SHARE, Selection, Split
from capsbench.data.splits.subsets import column_values, matching
from capsbench.errors import SettingError, require, suggest
from capsbench.hashing import digest

Design = Literal["folds", "repeats", "draws", "cross_validation"]
Patients = dict[str, list[Case]]
"""In their order, each with its frames in theirs."""

# One frame or patient in so many validates.
DRAW_VALIDATION, CROSS_VALIDATION = 5, 10
# With published folds, few validate, so that the training sets stay near the published ones.
GIVEN_FOLDS_VALIDATION = 20
PARTS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True, eq=False)
class Fold:
    index: int
    dataset: Dataset
    """Where its training and validation cases come from."""
    train: Cases
    validation: Cases
    test: Cases
    design: Design = "folds"

    @cached_property
    def exposure(self) -> Exposure:
        return Exposure.of(self.dataset, self.train + self.validation)

    @property
    def parts(self) -> dict[str, Cases]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


def split_dataset(dataset: Dataset, split: Split) -> list[Fold]:
    """Make the chosen folds. Raises `SettingError` if the dataset is too small."""
    split = with_column_folds(dataset, split)
    patients = _order_patients(dataset, split)
    given = _folds_by_column(dataset, patients, split)
    test, fixed = _set_aside(dataset, patients, split)
    rest = {p: frames for p, frames in patients.items() if p not in test and p not in fixed}
    if isinstance(split.patients, tuple):
        named = _listed_patients(split.patients, patients, "patients")
        both = ", ".join(sorted(named.keys() - rest.keys()))
        require(
            not both,
            "patients",
            f"lists test patients or validation patients ({both}); list others",
        )
        rest = named

    def in_order(frames: Iterable[Case]) -> Cases:
        chosen = set(frames)
        return Cases(case for case in dataset.cases if case in chosen)

    design: Design
    tests = [in_order(_cases_of(test))] * split.count
    if split.test == "all":
        require(split.count <= len(rest), "folds", f"needs {split.count} patients, not {len(rest)}")
        design, groups = "cross_validation", _balanced_groups(rest, split.count)
        if given:
            groups = [{p: rest[p] for p in fold if p in rest} for fold in given]
        one_in = GIVEN_FOLDS_VALIDATION if given else CROSS_VALIDATION
        untested = {p: rest[p] for p in rest if not any(p in group for group in groups)}
        tests = [in_order(_cases_of(group)) for group in groups]
        pools = [
            _draw_pool(_interleave([*groups[k + 1 :], *groups[:k], untested]), split, fixed, one_in)
            for k in range(split.count)
        ]
    elif split.draws:
        design = "draws"
        orders = islice(draw_orders(list(rest), split.seed), split.draws)
        pools = [_draw_pool({p: rest[p] for p in o}, split, fixed, DRAW_VALIDATION) for o in orders]
    elif given and not fixed:
        design, pools = "folds", []
        for fold in given:
            others = {p: frames for p, frames in rest.items() if p not in fold}
            pools.append(_draw_pool(others, split, {p: rest[p] for p in fold if p in rest}, 0))
    elif fixed:
        design, pools = "repeats", [_draw_pool(rest, split, fixed, 0)] * split.count
    else:
        require(split.count > 1, "folds", "must be 2 or more, unless validation patients are named")
        design, pools = "folds", _folds_of_one_pool(rest, split, in_order)

    folds = []
    for index in split.chosen_folds:
        train, validation = map(in_order, pools[index])
        folds.append(Fold(index, dataset, train, validation, tests[index], design))
        for part, frames in folds[-1].parts.items():
            cause = (
                f"leaves only empty masks in the {part} frames of fold {index}; use more "
                "frames or another seed"
            )
            require(any(frame.has_foreground for frame in frames), "folds", cause)
    return folds


def _cases_of(patients: Patients) -> list[Case]:
    return list(chain(*patients.values()))


def _order_patients(dataset: Dataset, split: Split) -> Patients:
    patients: Patients = {}
    for case in sorted(dataset.cases, key=lambda case: digest(split.seed, case.name)):
        patients.setdefault(case.group, []).append(case)
    order = sorted(patients, key=lambda patient: digest(split.seed, patient))
    if split.order == "largest_first":
        order.sort(key=lambda patient: -len(patients[patient]))
    return {patient: patients[patient] for patient in order}


def _listed_patients(names: Sequence[str], patients: Patients, key: str) -> Patients:
    groups = {case.patient: case.group for case in _cases_of(patients)}
    for name in names:
        if name not in groups:
            raise SettingError(key, f"lists the unknown patient '{name}'; {suggest(name, groups)}")
    chosen = {groups[name] for name in names}
    return {patient: frames for patient, frames in patients.items() if patient in chosen}


def _set_aside(dataset: Dataset, patients: Patients, split: Split) -> tuple[Patients, Patients]:
    """Choose the test patients, and any validation patients that all folds share."""
    parts = _parts_by_column(dataset, patients, split)
    wanted = {"test": split.test, "validation": split.validation}
    for key, part in wanted.items():
        if isinstance(part, Selection) and isinstance(part.patients, tuple):
            parts[key] = _listed_patients(part.patients, patients, key)
    both = ", ".join(sorted(parts["test"].keys() & parts["validation"].keys()))
    require(not both, "validation", f"lists test patients ({both}); list others")
    for key, part in wanted.items():
        if isinstance(part, Selection) and not parts[key]:
            last = [p for p in patients if not any(p in each for each in parts.values())][::-1]
            count = part.patients or max(1, round(DEFAULT_TEST_SHARE * len(patients)))
            if part.images:
                count = _fewest_holding(part.images, (patients[p] for p in last))
            parts[key] = {p: patients[p] for p in last[: int(count)]}  # type: ignore[arg-type]
        whole = f"the data's {len(patients)} patients and {len(dataset.cases)} frames"
        left = sum(map(len, parts.values())) < len(patients)
        require(left, key, f"leaves nothing to train on among {whole}")
    return parts["test"], parts["validation"]


def _parts_by_column(dataset: Dataset, patients: Patients, split: Split) -> dict[str, Patients]:
    parts: dict[str, Patients] = {"test": {}, "validation": {}}
    if not split.column:
        return parts
    for group, mark in _marks(dataset, split.column).items():
        if mark in parts:
            parts[mark][group] = patients[group]
    for key, is_given in (("test", split.test != Selection()), ("validation", split.validation)):
        require(not (is_given and parts[key]), key, "is also given by the column; leave it out")
    return parts


def _marks(dataset: Dataset, column: str) -> dict[str, str]:
    """Each group's part, or its fold's number."""
    first: dict[str, tuple[str, Case]] = {}
    for case, value in zip(dataset.cases, column_values(dataset, column, "column"), strict=True):
        mark = str(int(value)) if value.isdecimal() else PARTS.get(value.lower(), "")
        cause = "each value must be train, validation, test or the number of a fold"
        require(mark, "column", f"holds '{value}' for {case.name}; {cause}")
        theirs, other = first.setdefault(case.group, (mark, case))
        why = "are of one patient" if case.patient == other.patient else "are linked by near-copies"
        cause = f"puts {other.name} in {theirs} and {case.name} in {value}, but they {why}"
        require(theirs == mark, "column", cause)
    return {group: mark for group, (mark, _) in first.items()}


def _fold_numbers(marks: dict[str, str]) -> list[str]:
    return sorted(set(filter(str.isdecimal, marks.values())), key=int)


def with_column_folds(dataset: Dataset, split: Split) -> Split:
    """A column of fold numbers sets the folds. Without another test set, each is tested in turn."""
    marks = _marks(dataset, split.column) if split.column else {}
    if not (count := len(_fold_numbers(marks))):
        return split
    require(not split.draws, "draws", "cannot be used with a column of folds; remove one")
    cause = f"is {split.folds}, but the column has {count}; leave it out, or use run_folds"
    require(split.folds in (None, count), "folds", cause)
    has_test_set = split.test != Selection() or "test" in marks.values()
    return replace(split, folds=count, test=split.test if has_test_set else "all")


def _folds_by_column(dataset: Dataset, patients: Patients, split: Split) -> list[Patients]:
    marks = _marks(dataset, split.column) if split.column else {}
    return [
        {patient: frames for patient, frames in patients.items() if marks[patient] == number}
        for number in _fold_numbers(marks)
    ]


def marked_for_testing(dataset: Dataset, column: str) -> Dataset:
    """The cases that the column marks as test, or all if it marks none."""
    marks = {v for v in column_values(dataset, column, "where") if PARTS.get(v.lower()) == "test"}
    return matching(dataset, ((column, tuple(marks)),)) if marks else dataset


def _fewest_holding(images: int, patients: Iterable[list[Case]]) -> int:
    return 1 + sum(total < images for total in accumulate(map(len, patients)))


def _balanced_groups(patients: Patients, count: int) -> list[Patients]:
    groups: list[Patients] = [{} for _ in range(count)]
    loads = [0] * count
    for patient in sorted(patients, key=lambda patient: -len(patients[patient])):
        lightest = loads.index(min(loads))
        groups[lightest][patient] = patients[patient]
        loads[lightest] += len(patients[patient])
    order = list(patients)
    return [{p: group[p] for p in order if p in group} for group in groups]


def _interleave(groups: list[Patients]) -> Patients:
    return dict(filter(None, chain(*zip_longest(*(group.items() for group in groups)))))


def _first(patients: Patients, count: int) -> Patients:
    require(count <= len(patients), "patients", f"is {count}, but only {len(patients)} are left")
    return dict(islice(patients.items(), count))


def _take_in_turn(patients: Patients, images: int | None, least: int = 1) -> list[Case]:
    """Take frames from each patient in turn, so that a larger pool holds a smaller one."""
    cases = list(filter(None, chain(*zip_longest(*patients.values()))))
    images = images or len(cases)
    held = f"the pool's {len(patients)} patient(s) have only {len(cases)} frames"
    require(images <= len(cases), "images", f"is {images}, but {held}")
    enough = images >= max(least, len(patients))
    require(
        enough, "images", f"is {images}: fewer than one for each fold and each patient; raise it"
    )
    return cases[:images]


Pool = tuple[list[Case], list[Case]]
"""Training and validation frames."""


def _folds_of_one_pool(
    patients: Patients, split: Split, in_order: Callable[[Iterable[Case]], Cases]
) -> list[Pool]:
    folds = split.count
    if isinstance(split.patients, int):
        patients = _first(patients, split.patients)
    elif not split.patients:
        remedy = (
            f"use fewer folds, or allow folds within a patient with 'patients: {len(patients)}'"
        )
        left = f"only {len(patients)} are left after the test set"
        require(folds <= len(patients), "folds", f"needs {folds} patients, but {left}; {remedy}")
        count = _fewest_holding(split.images, patients.values()) if split.images else len(patients)
        patients = _first(patients, min(max(count, folds), len(patients)))
    pool = in_order(_take_in_turn(patients, split.images, folds))
    if len(patients) < folds:
        # Consecutive frames stay together, since neighbours in a pullback look alike.
        bounds = (len(pool) * fold // folds for fold in range(folds + 1))
        groups = [set(pool[start:stop]) for start, stop in pairwise(bounds)]
    else:
        chosen = set(pool)
        taken = {p: [case for case in frames if case in chosen] for p, frames in patients.items()}
        groups = [set(_cases_of(group)) for group in _balanced_groups(taken, folds)]
    return [([case for case in pool if case not in group], list(group)) for group in groups]


def draw_orders(patients: list[str], seed: int) -> Iterator[list[str]]:
    """Each draw's order of the patients. It begins with those whom earlier draws reach last.

    So the first D draws of S patients are disjoint whenever D x S patients exist, and a draw
    depends on neither D nor S.
    """
    earliest = dict.fromkeys(patients, len(patients))
    for number in itertools.count():
        yield patients
        earliest |= {p: min(place, earliest[p]) for place, p in enumerate(patients)}
        patients = sorted(patients, key=lambda p: (-earliest[p], digest(seed, number, p)))


def _draw_pool(patients: Patients, split: Split, fixed: Patients, one_in: int) -> Pool:
    """Draw a pool from the first patients. A larger pool's parts hold a smaller one's."""
    if isinstance(split.patients, int):
        patients = _first(patients, split.patients)
    if fixed:
        held = f"only {len(frames := _cases_of(patients))} frames are left"
        require((split.images or 0) <= len(frames), "images", f"is {split.images}, but {held}")
        train = _take_in_turn(patients, split.images) if split.patients else frames[: split.images]
        return train, _cases_of(fixed)
    cause = "must leave two patients: one to train on, and one to validate"
    require(len(patients) > 1, "patients", cause)

    def validates(place: int) -> bool:
        return place == 1 or (place >= one_in and place % one_in == one_in - 1)

    if split.patients or not split.images:
        validating = {p for place, p in enumerate(patients) if validates(place)}
        pool = _take_in_turn(patients, split.images)
        train = [case for case in pool if case.group not in validating]
        return train, [case for case in pool if case.group in validating]
    held = f"only {len(_cases_of(patients))} frames are left"
    require(
        1 < split.images <= len(_cases_of(patients)), "images", f"must be 2 or more, and {held}"
    )
    parts: Pool = [], []
    waiting, unused = iter(patients.values()), [deque[Case](), deque[Case]()]
    for place in range(split.images):
        side = int(validates(place))
        if not unused[side]:
            unused[side].extend(next(waiting, ()))
        side = side if unused[side] else 1 - side
        parts[side].append(unused[side].popleft())
    return parts
