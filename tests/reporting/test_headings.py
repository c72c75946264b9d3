"""Each number stands under what it is, also in the results of earlier releases."""

import io
import re
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from conftest import report_text

import capsbench
from capsbench.reporting.analysis.study import Analysis
from capsbench.reporting.document import Picture
from capsbench.reporting.figures.gallery import Gallery
from capsbench.reporting.sources import Sources
from capsbench.reporting.text.plan import parameter_line, training_lines
from capsbench.store.results import Results

VESSEL_METRICS = ["ivus_jaccard", "ivus_hd", "ivus_area_difference"]


@pytest.fixture(params=["format1", "format2"])
def results(request):
    """The stored sample, as if both of its methods had learned."""
    stored = Results.open(Path(__file__).parents[1] / "stored" / request.param / "demo")
    folds = stored.folds.with_columns(not_learned=False, still_improving=False)
    return replace(stored, tables={**stored.tables, "folds": folds})


@pytest.mark.parametrize("metric", VESSEL_METRICS)
def test_the_vessels_values_are_stored_under_the_wall_and_reported_as_the_vessels(results, metric):
    table = capsbench.report(results, metrics=[metric, "dice"]).table.filter(method="unet")
    means = {(row["class"], row["metric"]): row["mean"] for row in table.rows(named=True)}
    stored = results.folds.filter(method="unet", **{"class": "wall"})
    assert means["vessel", metric] == pytest.approx(stored[metric].item())
    assert means["wall", "dice"] == pytest.approx(stored["dice"].item())
    assert not means.keys() & {("wall", metric), ("vessel", "dice")}


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize("kind", ["terminal", "md", "latex", "csv", "html"])
def test_no_format_puts_the_vessel_under_the_wall(results, kind, table):
    report = capsbench.report(results, metrics=VESSEL_METRICS, classes=["wall"], table=table)
    text = re.sub(r"base64,[^\"]+", "", report.render(kind))
    # The findings before the scores, and the notes after them, say where the wall was missed.
    scores = text.partition("Trials and cost")[0].rpartition("Results")[2]
    assert "vessel" in scores and "wall" not in scores


def test_findings_notes_and_figures_name_the_vessel(results):
    text = report_text(results, metrics=["ivus_area_difference"], classes=["vessel"])
    assert "for capsnet on vessel." in text and re.search(r"\(patient p\d, vessel\)", text)
    analysis = Analysis(results, ["ivus_area_difference"])
    blocks = Gallery(analysis, Sources(results.plan, {}), False, ()).figures(0)
    figures = {block.name: block for block in blocks if isinstance(block, Picture)}
    for name in ("forest-1", "patients-1"):
        titles = [axis.get_title() for axis in figures[name].draw().axes]
        assert titles == ["lumen", "vessel", "mean of classes"]


def test_a_papers_table_has_one_heading_for_each_subject(results):
    metrics = ["ivus_hd", "dice", "ivus_jaccard"]
    report = capsbench.report(results, metrics=metrics, table=True, costs=False)
    assert pl.read_csv(io.StringIO(report.render("csv"))).columns[-3:] == [
        "data vessel IVUS HD px",
        "data vessel IVUS Jaccard %",
        "data wall Dice %",
    ]


def test_frozen_parameters_are_shown_apart(results):
    assert "frozen" not in report_text(results)
    assert "frozen_params" not in capsbench.report(results).table
    (cell,) = results.plan.cells
    for trial in cell.trials:
        trial.frozen_params = 3000 if trial.method == "capsnet" else 0
    line = "Parameters: 415 trainable and 3,000 frozen for capsnet; 3,433 for unet."
    assert parameter_line(cell) == line
    report = capsbench.report(results)
    assert "| trainable parameters | frozen parameters |" in report.render("md")
    assert "| 415 | 3,000 |" in report.render("md") and "| 3,433 | 0 |" in report.render("md")
    counts = report.table.select("params", "trainable_params", "frozen_params")
    assert set(counts.rows()) == {(3415, 415, 3000), (3433, 3433, 0)}


def test_training_lines_leave_out_what_is_off_and_name_the_workers(results):
    (cell,) = results.plan.cells
    before = list(training_lines(cell))
    for trial in cell.trials:
        train = trial.settings["train"]
        train["augment"] = train.get("augment", {}) | {"custom": None}
        train |= {"context": 0, "grey": False}
    assert list(training_lines(cell)) == before
    for trial in cell.trials:
        trial.settings["workers"] = 2
    assert ", workers 2; augment:" in next(training_lines(cell))
