"""Ensembles, costs, worst cases, chosen cases and the agreement of sizes."""

import io
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from conftest import predict, report_text, run_in_process, write_dataset, write_study
from PIL import Image
from torch import zeros
from torch.utils.flop_counter import FlopCounterMode

import capsbench
from capsbench import InputError
from capsbench.geometry import class_dice
from capsbench.reporting.analysis.agreement import Agreement, agreements
from capsbench.reporting.analysis.study import Analysis
from capsbench.reporting.document import Picture, Row, Table
from capsbench.reporting.figures.style import add_key, looks, panels
from capsbench.reporting.formats import latex

METHODS = {
    name: {"model": "unet_res", "widths": [w, w], "lr": 0.03} for name, w in (("a", 3), ("b", 4))
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    data = write_dataset(folder / "data", patients=4)
    (data / "dataset.yaml").write_text("classes: {1: lumen, 2: wall}\nspacing_mm: 0.5\n")
    head, *rows = (data / "manifest.csv").read_text().splitlines()
    rows = [f"{row},{'AAB'[number % 3]}" for number, row in enumerate(rows)]
    (data / "manifest.csv").write_text("\n".join([f"{head},site", *rows]))
    split, train = {"folds": 2, "test": ["p0", "p1"]}, {"steps": 60, "size": 16, "warmup": 0}
    return run_in_process(write_study(folder, METHODS, split=split, train=train, baseline="a"))


def mask(folder, name):
    return np.array(Image.open(folder / f"{name}.png"))


def figures(results, **options):
    blocks = capsbench.report(results, **options)._blocks(illustrated=True)
    return {block.name: block.draw for block in blocks if isinstance(block, Picture)}


def test_the_ensembles_score_is_that_of_predicts_masks(results, tmp_path):
    data = results.folder.parents[1] / "data"
    predict(results, data / "images", tmp_path, method="b")
    names = results.plan.splits[0].test
    dice = np.array([class_dice(mask(tmp_path, n), mask(data / "masks", n), 3) for n in names])

    def ensembles(**options):
        table = capsbench.report(results, ensemble=True, metrics="dice", **options).table
        return table.filter(pl.col("class") != "vessel", method="b")["ensemble"].to_list()

    assert ensembles() == pytest.approx([*dice.mean(0), dice.mean()])
    assert ensembles(by="site")[3:5] == pytest.approx(dice[2::3].mean(0))
    printed = capsbench.report(results, ensemble=True, table=True).render("csv")
    row = pl.read_csv(io.StringIO(printed)).filter(row="b, ensemble")
    assert row["data cost FLOPs"].to_list() == [None]


def test_folds_that_test_other_patients_have_no_ensemble(data, tmp_path):
    (data / "dataset.yaml").write_text("classes: {1: lumen}\nignore: 2\n")
    keys = {"split": {"folds": 2, "test": "all"}, "train": {"steps": 1, "size": 16}}
    results = run_in_process(write_study(tmp_path, {"a": METHODS["a"]}, **keys))
    with pytest.raises(InputError, match="share a test set"):
        capsbench.report(results, ensemble=True)
    figure = figures(results, cases=[f"p{n}_0" for n in range(4)])["contours-1"]()
    assert {axis.get_xlabel()[-6:] for axis in figure.axes[1::2]} == {"fold 0", "fold 1"}
    assert figure.legends[0].texts[-1].get_text() == " ignored in the score"


def test_the_papers_table_has_the_costs(results):
    table = pl.read_csv(io.StringIO(capsbench.report(results, table=True).render("csv")))
    assert [name.split()[-1] for name in table.columns[-4:]] == [
        "parameters",
        "FLOPs",
        "training",
        "prediction",
    ]
    with FlopCounterMode(display=False) as counter:
        capsbench.build_model({"model": "unet_res", "widths": [3, 3]}, 3).to("meta")(
            zeros(1, 1, 16, 16, device="meta")
        )
    assert table["data cost FLOPs"][0] == f"{counter.get_total_flops() / 1000:.3g} k"


def test_the_worst_cases_are_listed_in_order(results):
    frames = results.frames.filter(pl.col("class") != "vessel", method="b")
    worst = (
        frames.group_by("frame", "patient")
        .agg(pl.mean("hd"))
        .sort("hd", "frame", descending=[True, False])
    )
    frame, patient, distance = worst.row(0)
    assert f"b: {frame} {patient} {distance:.3f}" in report_text(results, metrics="hd", worst=2)


def test_figures_show_the_chosen_cases_and_name_the_baseline(results):
    drawn = figures(results, cases=["p1_2", "p0_0"])
    contours = drawn["contours-1"]()
    assert [axis.get_title() for axis in contours.axes[:3]] == ["truth", "a (baseline)", "b"]
    assert [axis.get_ylabel() for axis in contours.axes[::3]] == ["p1_2", "p0_0"]
    assert len(contours.legends[0].texts) == 3
    assert drawn["cost-1"]().legends[0].texts[0].get_text() == " a (baseline)"
    with pytest.raises(InputError, match="--case p3_0: is no test case"):
        capsbench.report(results, cases=["p3_0"])


def test_scores_keep_the_sizes_in_square_millimetres(results):
    truth = mask(results.folder.parents[1] / "data/masks", "p0_1")
    row = results.frames.filter(frame="p0_1", **{"class": "lumen"}).row(0, named=True)
    assert (row["true_size"], row["true_vessel_size"]) == (
        (truth == 1).sum() / 4,
        (truth > 0).sum() / 4,
    )
    analysis = Analysis(results)
    found = {each.subject: each for each in agreements(analysis, analysis.parts[0])}
    assert list(found) == ["lumen area", "wall area", "vessel area", "plaque burden"]
    assert found["plaque burden"].true[1] == pytest.approx(
        100 * (truth == 2).sum() / (truth > 0).sum()
    )
    assert "lumen area in mm²: a 12" in report_text(results)


def test_agreement_is_that_of_pingouin():
    """The values are from pingouin 0.7.0: ICC(A,1) of intraclass_corr, and plot_blandaltman."""
    pairs = np.array([[7.1, 5.2, 9.9, 4.0, 6.5, 8.8], [6.4, 5.5, 8.7, 3.1, 6.6, 7.5]])
    found = Agreement(0, "", "", "", *pairs)
    assert (found.icc, found.bias) == pytest.approx((0.9138422914526994, 0.6166666666666669))
    assert found.limits == pytest.approx((-0.6976542479758217, 1.9309875813091555))
    assert Agreement(0, "", "", "", np.ones(3), np.ones(3)).icc is None


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_long_wide_table_with_a_long_name_stays_on_its_pages(tmp_path):
    names = ["swin_unetr_pretrained_with_deep_supervision", *map(str, range(50))]
    rows = [Row([name, *["12.34 ± 5.67"] * 9]) for name in names]
    table = Table("Scores", list("abcdefghij"), rows, "lrrrrrrrrr", label="tab:a")
    (tmp_path / "t.tex").write_text(latex.render([table], ""), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "t.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log and b"Float too large" not in log
    assert latex.fragment([table]).count("12.34") == 9 * len(names)


def test_a_key_with_long_names_stays_inside_its_figure():
    figure, (axis,) = panels("", 1, 2)
    add_key(figure, looks(f"{number}_pretrained_encoder" * 4 for number in range(12)))
    figure.draw_without_rendering()
    key = figure.legends[0].get_window_extent()
    assert 0 <= key.x0 < key.x1 <= figure.bbox.x1
    assert axis.get_window_extent().height > 1.5 * figure.dpi
