"""Gains, intervals and verdicts, from made-up scores."""

import runpy
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsbench.reporting.analysis.advice import need
from capsbench.reporting.analysis.comparison import MEAN, compare, fold_parts
from capsbench.reporting.analysis.scarcity import images_to_match
from capsbench.reporting.analysis.statistics import holm

# Published means of Tables 9 and 10 (Bargsten et al. 2021), capsules then U-Net, for each of
# 50, 150 and 250 images and 32k, 102k and 420k parameters.
PUBLISHED = {
    ("wall", "dice"): "71.05 59.42 72.00 61.31 73.99 68.71 77.17 73.17 78.74 75.12 79.07 78.92 "
    "79.11 75.79 79.98 76.67 81.16 80.15",
    ("lumen", "dice"): "90.63 78.60 91.73 76.07 91.58 87.04 93.00 90.28 93.22 90.58 93.84 93.38 "
    "93.52 92.07 92.99 92.24 94.59 94.21",
    ("wall", "ahd"): ".060 .158 .062 .203 .046 .086 .036 .066 .036 .055 .035 .038 "
    ".036 .060 .033 .065 .027 .031",
    ("lumen", "ahd"): ".022 .097 .016 .126 .017 .053 .013 .032 .014 .028 .013 .015 "
    ".017 .049 .010 .028 .010 .008",
}


def row(method, fold=0, value=0.5, cell=0, **changes):
    names = {"cell": cell, "method": method, "fold": fold, "class": "wall", "patient": "p"}
    flags = {"not_learned": False, "still_improving": False}
    return names | {"dice": value, "ahd": value} | flags | changes


def compared(rows, one_table=True, margins=None):
    """The rows of the methods other than `base`."""
    trial = pl.format("{} {} {}", "cell", "method", "fold")
    frames = pl.DataFrame(rows).with_columns(evaluation=trial, seed=0, test_set=pl.lit(""))
    folds = frames.unique(["evaluation", "class"])
    table = pl.lit(0) if one_table else pl.col("cell")
    cells = folds.select("cell", table=table, baseline=pl.lit("base")).unique()
    cells = cells.with_columns(overlap=0.0, tested_once=False, regions=pl.lit(["both"]))
    result = compare(fold_parts(frames, folds, cells, ["dice", "ahd"]), folds, cells, margins or {})
    return result.filter(pl.col("method") != "base", pl.col("class") != MEAN)


def test_the_papers_largest_gains():
    rows = []
    for name, cell, (index, method) in product(
        ("wall", "lumen"), range(9), enumerate(["a", "base"])
    ):
        values = {m: float(PUBLISHED[name, m].split()[2 * cell + index]) for m in ("dice", "ahd")}
        rows.append(row(method, cell=cell, **values, **{"class": name}))
    largest = dict(compared(rows).group_by("metric").agg(pl.max("gain")).rows())
    assert (f"{largest['dice']:.1%}", f"{largest['ahd']:.1%}") == ("20.6%", "87.3%")


def test_methods_meet_only_on_folds_that_both_finished():
    table = compared([row("a", 0, 0.6), row("a", 1, 0.9), row("base", 0, 0.5)])
    assert table["gain"].to_list() == pytest.approx([-0.2, 0.2])
    assert set(table.select("folds", "shared_folds", "verdict").rows()) == {(2, 1, "no interval")}


def test_one_test_patient_gives_no_interval():
    rows = [
        row(m, fold, v + fold / 50) for m, v in (("a", 0.9), ("base", 0.5)) for fold in range(5)
    ]
    assert set(compared(rows).select("gain_low", "verdict").rows()) == {(None, "no interval")}


def test_equal_methods_show_no_difference():
    rows = [row(m, fold, patient=p) for m, fold, p in product(("a", "base"), (0, 1), "pq")]
    assert set(compared(rows).select("gain_high", "p", "verdict").rows()) == {
        (0, 1, "no clear difference")
    }


def test_an_invented_structure_counts_where_the_baseline_rightly_has_no_score():
    scores = {"a": (0.8, 0.8, 0.0), "base": (0.8, 0.8, None)}
    rows = [
        row(m, f, v, patient=p)
        for m in scores
        for f in (0, 1)
        for p, v in zip("pqr", scores[m], strict=True)
    ]
    (dice,) = compared(rows).filter(metric="dice").rows(named=True)
    assert dice["gain_low"] < dice["gain"] == pytest.approx(-1 / 3)


@pytest.mark.parametrize("flag", ["not_learned", "still_improving"])
@pytest.mark.parametrize("culprit", ["a", "base"])
def test_one_untrained_fold_withholds_every_gain_of_its_cell(flag, culprit):
    rows = [
        row(method, fold, cell=cell, **{"class": name})
        | {flag: (cell, method, fold, name) == (0, culprit, 1, "wall")}
        for cell, method, fold, name in product((0, 1), ("a", "base"), (0, 1), ("lumen", "wall"))
    ]
    words = "base " * (culprit == "base") + flag.replace("_", " ")
    verdicts = set(compared(rows).select("cell", "gain", "verdict").rows())
    assert verdicts == {(0, None, words), (1, 0.0, "no interval")}


def simulated(cells, frames, patient_sd, fold_sd, effect=0.0):
    """Differences that vary by patient, by fold and by frame, around `effect`."""
    random, folds = np.random.default_rng(0), 5
    patient = np.repeat(np.arange(len(frames)), frames)
    lead = (
        effect
        + random.normal(0, patient_sd, (cells, 1, len(frames)))[..., patient]
        + random.normal(0, fold_sd, (cells, folds, 1))
        + random.normal(0, 0.01, (cells, folds, len(patient)))
    )
    cell, fold, frame = np.indices(lead.shape).reshape(3, -1)
    base = pl.DataFrame({"cell": cell, "fold": fold, "patient": patient[frame]})
    same = {key: pl.lit(value) for key, value in row("base").items() if key not in base}
    base = base.with_columns(**same)
    return pl.concat([base, base.with_columns(method=pl.lit("a"), dice=0.5 + lead.ravel())])


@pytest.mark.parametrize("design", ["folds", "draws", "overlapping draws", "cross_validation"])
@pytest.mark.parametrize(("folds", "sizes"), [(2, [1] * 30), (5, [28, 3, 3, 3, 3]), (10, [1] * 20)])
def test_null_differences_are_rarely_called_clear_in_any_design(design, folds, sizes):
    """The script tries many more settings."""
    script = runpy.run_path(Path(__file__).parents[2] / "scripts/interval_rates.py")
    for sources in script["SOURCES"]:
        assert (
            max(script["wrong_share"](design, folds, np.array(sizes, float), sources, False, 2000))
            <= 0.06
        )


def test_the_verdicts_follow_the_interval():
    scores = simulated(600, [4] * 12, 0.01, 0.005, effect=0.01)
    table = compared(scores, one_table=False, margins={"dice": 0.01}).filter(metric="dice")
    assert (table["verdict"] == "equivalent").mean() < 0.06
    assert (table["p"] < 0.05).equals(table["difference_low"] > 0, check_names=False)
    wide = compared(scores, one_table=False, margins={"dice": 0.05}).filter(metric="dice")
    assert set(wide["verdict"]) == {"equivalent"}


@pytest.mark.parametrize(
    ("patient_sd", "fold_sd", "lacking"),
    [(0.001, 0.03, [True, False]), (0.05, 0.001, [False, True])],
)
def test_the_advice_names_what_is_lacking(patient_sd, fold_sd, lacking):
    table = compared(simulated(60, [4] * 12, patient_sd, fold_sd, 0.02), one_table=False)
    unclear = table.filter(
        pl.col("difference") > 0.02, metric="dice", verdict="no clear difference"
    )
    needs = [need(score, tested_once=False) for score in unclear.rows(named=True)]
    assert needs and all([*map(bool, each)] == lacking for each in needs)


def test_a_real_difference_is_found_and_holm_guards_the_table():
    assert (
        compared(simulated(20, [4] * 12, 0.02, 0.01, 0.1)).filter(metric="dice")["verdict"]
        == "better"
    ).all()
    null = compared(simulated(200, [4] * 5, 0.02, 0.01)).filter(metric="dice")
    assert (null["p"] < 0.05).any() and (null["verdict"] == "no clear difference").all()


@given(st.lists(st.none() | st.floats(0, 1), min_size=1, max_size=8))
def test_holm_equals_its_definition(values):
    known = sorted(p for p in values if p is not None)
    wanted = [
        p if p is None else min(1, max((len(known) - i) * q for i, q in enumerate(known) if q <= p))
        for p in values
    ]
    table = pl.DataFrame({"p": values, "family": 0}, {"p": pl.Float64, "family": pl.Int64})
    assert table.select(holm(pl.col("p")).over("family"))["p"].to_list() == wanted


def test_images_to_match_follow_the_trained_part_of_the_curve():
    def line(*means):
        return {
            n: {"mean": m, "fault": None if m else "not learned", "metric": "dice"}
            for n, m in zip((10, 40, 160), means, strict=True)
        }

    wanted = {"mean": 0.7, "metric": "dice"}
    assert images_to_match(line(0.5, 0.6, 0.8), 10, wanted) == pytest.approx(80)
    assert images_to_match(line(0.5, 0.6, 0.65), 10, wanted) is None
    assert images_to_match(line(0.6, 0, 0.8), 10, wanted) == pytest.approx(40)
