from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsbench.data.cases import Case, Cases, Dataset, Labelling
from capsbench.data.entries import Entry
from capsbench.data.splits import settings as split_settings
from capsbench.data.splits.folds import split_dataset
from capsbench.data.splits.settings import Selection
from capsbench.errors import SettingError
from capsbench.ivus.simulator.sets import SETS

Split = partial(split_settings.Split, order="largest_first")


def dataset(sizes):
    survey, labelling = SimpleNamespace(values=(0, 1)), Labelling((0, 1))
    frames = Cases(
        Case(f"{patient}_{n:03d}", Entry(None, None, patient), survey, labelling, patient)
        for patient, size in sizes.items()
        for n in range(size)
    )
    return Dataset("d", Path(), frames, labelling, False, False, (False,))


def patients(frames):
    return Counter(frame.patient for frame in frames)


def pool(fold):
    return {*fold.train, *fold.validation}


IVUS20, IVUS40 = (dataset(SETS[name].patients) for name in ("ivus20", "ivus40"))
FIVE = Selection(patients=5)


def test_the_papers_three_scenarios_at_20_mhz():
    scenarios = [
        split_dataset(IVUS20, Split(images, count, test=FIVE))
        for images, count in ((50, 1), (150, 5), (250, 5))
    ]
    for folds, size in zip(scenarios, (10, 30, 50), strict=True):
        assert [(len(f.train), len(f.validation), len(f.test)) for f in folds] == [
            (4 * size, size, 185)
        ] * 5
        assert all(len(patients(fold.validation)) == 1 for fold in folds)
    assert len({fold.test for folds in scenarios for fold in folds}) == 1
    assert len(patients(pool(scenarios[0][0]))) == 1
    assert pool(scenarios[0][0]) < pool(scenarios[2][0]) > pool(scenarios[1][0])


def test_the_papers_scenario_at_40_mhz():
    folds = split_dataset(IVUS40, Split(images=50, test=Selection(images=27)))
    assert [(len(f.train), len(f.validation), len(f.test)) for f in folds] == [(40, 10, 27)] * 5


def test_listed_patients():
    fold = split_dataset(IVUS20, Split(patients=("06",), test=Selection(patients=("01", "02"))))[0]
    assert (set(patients(pool(fold))), set(patients(fold.test))) == ({"06"}, {"01", "02"})


@given(
    st.lists(st.integers(1, 9), min_size=8, max_size=20),
    st.integers(2, 5),
    st.integers(0, 9),
    st.data(),
)
def test_no_patient_is_on_two_sides(sizes, count, seed, data):
    frames = dataset({f"p{number}": size for number, size in enumerate(sizes)})
    everything = split_dataset(frames, Split(folds=count, seed=seed))
    images = data.draw(st.integers(count, len(pool(everything[0]))))
    folds = split_dataset(frames, Split(images, folds=count, seed=seed))
    assert len(patients(folds[0].test)) == round(0.3 * len(sizes))
    assert sum(len(fold.validation) for fold in folds) == images
    assert {frame for fold in folds for frame in fold.validation} == pool(folds[0])
    for fold in folds:
        assert fold.test == everything[0].test and len(pool(fold)) == images
        assert max(Counter(p for part in fold.parts.values() for p in patients(part)).values()) == 1
    loads = [len(fold.validation) for fold in folds]
    assert max(loads) - min(loads) <= max(patients(pool(folds[0])).values())


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        (Split(images=251, test=FIVE), "have only 250 frames"),
        (Split(images=60, patients=1, test=FIVE), "have only 50 frames"),
        (Split(images=3, test=FIVE), "fewer than one for each fold"),
        (Split(patients=6, test=FIVE), "only 5 are left"),
        (Split(folds=6, test=FIVE), "needs 6 patients"),
        (Split(test=Selection(patients=10)), "leaves nothing to train on"),
        (Split(patients=("6",), test=FIVE), "did you mean '06'"),
        (Split(patients=("02",), test=FIVE), "lists test patients"),
    ],
)
def test_a_pool_that_cannot_be_filled_is_refused(split, cause):
    with pytest.raises(SettingError, match=cause):
        split_dataset(IVUS20, split)


RandomSplit = split_settings.Split
SIZES = st.lists(st.integers(1, 6), min_size=24, max_size=40)


def numbered(sizes, links=()):
    """With the first of each pair in `links` made a near-copy's partner of the second."""
    data, groups = dataset({f"p{number}": size for number, size in enumerate(sizes)}), {}
    for first, second in links:
        groups |= dict.fromkeys([f"p{first}", f"p{second}"], f"p{first}")
    cases = (replace(case, group=groups.get(case.patient, case.patient)) for case in data.cases)
    return replace(data, cases=tuple(cases))


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"test": "all"},
        {"test": "all", "images": 9, "validation": Selection(patients=("p3",))},
        {"draws": 7, "images": 9},
        {"draws": 7, "patients": 4, "validation": Selection(patients=2)},
        {"validation": Selection(patients=("p0",)), "test": Selection(patients=("p2", "p9"))},
    ],
    ids=str,
)
@given(SIZES, st.integers(0, 99))
def test_no_design_puts_a_patient_or_a_near_copy_on_two_sides(design, sizes, seed):
    data = numbered(sizes, [(0, 1), (2, 3), (4, 20)])
    for fold in split_dataset(data, RandomSplit(seed=seed, **design)):
        sides = [{case.group for case in part} for part in fold.parts.values()]
        assert all(sides) and not any(a & b for a, b in combinations(sides, 2))


@given(SIZES, st.integers(2, 10), st.integers(0, 99))
def test_cross_validation_tests_every_frame_once_and_trains_on_the_rest(sizes, count, seed):
    data = numbered(sizes)
    folds = split_dataset(data, RandomSplit(test="all", folds=count, seed=seed))
    assert Counter(case for fold in folds for case in fold.test) == Counter(data.cases)
    assert all({*pool(fold), *fold.test} == set(data.cases) for fold in folds)


@given(SIZES, st.sampled_from(["images", "patients"]), st.integers(2, 9), st.integers(1, 9))
def test_draws_nest_across_sizes_and_more_draws_keep_the_first(sizes, key, small, more):
    data = numbered(sizes)
    few, many, large = (
        split_dataset(data, RandomSplit(draws=draws, **{key: size}, test=FIVE))
        for draws, size in ((3, small), (8, small), (8, small + more))
    )
    assert [fold.parts for fold in few] == [fold.parts for fold in many[:3]]
    for fold, larger in zip(many, large, strict=True):
        assert set(fold.train) <= set(larger.train) and fold.test == larger.test
        assert set(fold.validation) <= set(larger.validation)
        assert len(pool(fold) if key == "images" else patients(pool(fold))) == small


@given(st.integers(10, 60), st.integers(2, 10), st.integers(0, 99))
def test_draws_are_disjoint_while_patients_last(count, size, seed):
    split = RandomSplit(draws=count // size, patients=size, test=FIVE, seed=seed)
    folds = split_dataset(numbered([1] * (count + 5)), split)
    assert len({case.patient for fold in folds for case in pool(fold)}) == size * len(folds)


def test_the_default_test_set_is_random_and_not_the_smallest_patients():
    data = numbered(range(1, 31))
    tests = [split_dataset(data, RandomSplit(test=FIVE, seed=seed))[0].test for seed in range(200)]
    assert len({tuple(patients(test)) for test in tests[:5]}) == 5
    assert sum(map(len, tests)) / 1000 == pytest.approx(15.5, abs=1)
