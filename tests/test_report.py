from itertools import product

import numpy as np
import polars as pl
import pytest
from conftest import STUDY, cli, run_in_process, write_dataset

from capsbench import InputError
from capsbench.reporting.comparison import gains, summarise
from capsbench.reporting.convergence import judge
from capsbench.reporting.terminal import render_report
from capsbench.store.results import Results
from capsbench.store.schemas import METRICS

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


def row(method, fold=0, value=0.5, **changes):
    flags = {"not_learned": False, "still_improving": False}
    names = {
        "cell": 0,
        "method": method,
        "is_baseline": method == "base",
        "fold": fold,
        "class": "wall",
    }
    return names | dict.fromkeys(METRICS, value) | flags | changes


def test_the_papers_largest_gains():
    rows = []
    for name, cell, (index, method) in product(
        ("wall", "lumen"), range(9), enumerate(["a", "base"])
    ):
        values = {m: float(PUBLISHED[name, m].split()[2 * cell + index]) for m in ("dice", "ahd")}
        rows.append(row(method, cell=cell, **values, **{"class": name}))
    largest = dict(gains(pl.DataFrame(rows)).group_by("metric").agg(pl.max("gain")).rows())
    assert (f"{largest['dice']:.1%}", f"{largest['ahd']:.1%}") == ("20.6%", "87.3%")


def test_mean_and_sample_deviation_over_folds():
    table = summarise(pl.DataFrame([row("a", 0, 0.2), row("a", 1, 0.4), row("b")]))
    dice = table.filter(metric="dice").select("mean", "sd").rows()
    assert dice == [pytest.approx((0.3, 0.02**0.5)), (0.5, None)]


def test_methods_meet_only_on_folds_that_both_finished():
    folds = pl.DataFrame([row("a", 0, 0.6), row("a", 1, 0.9), row("base", 0, 0.5)])
    changes = dict(gains(folds).select("metric", "gain").rows())
    assert (changes["dice"], changes["hd"]) == pytest.approx((0.2, -0.2))


@pytest.mark.parametrize("flag", ["not_learned", "still_improving"])
@pytest.mark.parametrize("culprit", ["a", "base"])
def test_one_untrained_fold_withholds_every_gain_of_its_cell(flag, culprit):
    rows = [
        row(method, fold, cell=cell, **{"class": name})
        | {flag: (cell, method, fold, name) == (0, culprit, 1, "wall")}
        for cell, method, fold, name in product((0, 1), ("a", "base"), (0, 1), ("lumen", "wall"))
    ]
    verdicts = set(gains(pl.DataFrame(rows)).select("cell", "gain", "withheld").rows())
    assert verdicts == {(0, None, flag.replace("_", " ")), (1, 0.0, None)}


@pytest.mark.parametrize(
    ("wall", "not_learned", "improving"),
    [
        ([0.1, 0.5, 0.7, 0.7, 0.7, 0.7, 0.73, 0.7], False, False),
        ([0.1, 0.5, 0.7, 0.7, 0.7, 0.7, 0.75, 0.7], False, True),
        ([0.1, 0.1, 0.1, 0.1, 0.1, 0.9, 0.1, 0.1], False, False),
        ([0.0, 0.19, 0.03, 0.03, 0.03, 0.03, 0.03, 0.03], True, False),
        ([0.8], False, True),
    ],
)
def test_the_two_rules(wall, not_learned, improving):
    history = pl.DataFrame(
        {"trial": "t", "epoch": e, "step": 10 * e, "class_number": c, "validation_dice": dice}
        for e, value in enumerate(wall, start=1)
        for c, dice in ((1, 0.9), (2, value))
    )
    best = pl.DataFrame({"trial": ["t"], "best_epoch": [int(np.argmax(wall)) + 1]})
    verdicts = judge(history, best).sort("class_number").select("not_learned", "still_improving")
    assert verdicts.rows() == [(False, improving), (not_learned, improving)]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report [é] *")
    write_dataset(folder / "data")
    described = (
        "classes: {1: '[red]lumen', 2: a wall with a very long name indeed}\nspacing_mm: 0.5"
    )
    (folder / "data/dataset.yaml").write_text(described)
    text = STUDY.replace("steps: 20", "steps: 300").replace("capsnet", "'[b]caps:smile:'")
    (folder / "study.yaml").write_text(
        text.replace("[2, 3]", "[3, 4], lr: 1e-2") + "grid: {methods.unet.lr: [1e-2, 1e-9]}"
    )
    return run_in_process(folder / "study.yaml")


def test_tables_agree_with_each_other(results):
    assert results.frames.columns[:15] == [
        *("trial", "method", "fold", "seed", "test_set", "frame", "patient", "class"),
        *("dice", "jaccard", "hd", "ahd", "hd95", "assd", "unit"),
    ]
    assert (len(results.frames), len(results.folds), len(results.history)) == (72, 16, 480)
    for fold in results.folds.iter_rows(named=True):
        same = {"trial": fold["trial"], "class": fold["class"]}
        assert results.frames.filter(**same)["ahd"].mean() == pytest.approx(fold["ahd"])
        best = results.history.filter(**same, epoch=fold["best_epoch"])
        assert best["validation_dice"].item() == fold["validation_dice"]
    assert set(results.folds["methods.unet.lr"]) == {1e-2, 1e-9}
    assert set(results.folds["kernel"]) == {"fused-cpu", "torch"}


def test_the_report_fits_80_columns_and_claims_no_gain_over_an_untrained_baseline(results):
    text = render_report(results).plain
    assert max(map(len, text.splitlines())) <= 80
    assert "[b]caps:smile:" in text and "[red]lumen" in text
    assert "unet.lr 1e-09: unet has not learned" in text
    gain_lines = [line for line in text.splitlines() if line.split()[:1] == ["gain"]]
    assert [(line.count("%"), line.count("not learned")) for line in gain_lines] == [(3, 0)] * 2 + [
        (0, 3)
    ] * 2


def test_report_needs_neither_torch_nor_ray(results, tmp_path, monkeypatch):
    for name in ("torch", "ray"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert cli("report", results.folder).stdout == render_report(results).plain
    again = cli("run", "study.yaml", cwd=results.folder.parents[1])
    assert (again.returncode, again.stdout) == (0, render_report(results).plain)


def test_a_new_spacing_rescores_without_training(study, data):
    path = study()
    in_pixels = run_in_process(path).folds
    (data / "dataset.yaml").write_text("spacing_mm: 0.5")
    in_mm = run_in_process(path).folds
    assert in_mm["seconds"].equals(in_pixels["seconds"])
    assert in_mm["hd"].to_list() == pytest.approx((in_pixels["hd"] / 2).to_list())
    assert (in_pixels["unit"][0], in_mm["unit"][0]) == ("px", "mm")


def test_damaged_or_newer_files_are_named(study):
    path = study()
    folder = run_in_process(path).folder
    (folder / "study.json").write_text('{"capsbench_format": 99}')
    with pytest.raises(InputError, match="format 99"):
        Results.open(folder)
    next(folder.parent.glob("_store/*/history.parquet")).write_bytes(b"PAR1")
    with pytest.raises(
        InputError, match=r"history.parquet: the file is damaged; delete the folder"
    ):
        run_in_process(path)
