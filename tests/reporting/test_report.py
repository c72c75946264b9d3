import base64
import csv
import io
import os
import re
import shutil
import subprocess
from functools import partial
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from conftest import STUDY, cli, report_text, run_in_process, write_dataset
from markdown_it import MarkdownIt
from scipy import stats

import capsbench
from capsbench import InputError
from capsbench.execution.runner import Request, Runner
from capsbench.metrics.definitions import METRICS
from capsbench.store.results import Results

CAPS, LUMEN, WALL = (
    "=1+1 <b>c_a%ps</b> :smile: ../x",
    "[red]$lumen$ & é中",
    "_a wall|with *a* very \\long name",
)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """At the lower rate, the baseline is untrained."""
    folder = tmp_path_factory.mktemp("report [é] *")
    write_dataset(folder / "data", patients=7)
    described = f"classes: {{1: '{LUMEN}', 2: '{WALL}'}}\nspacing_mm: 0.5"
    (folder / "data/dataset.yaml").write_text(described)
    text = STUDY.replace("steps: 20", "steps: 300").replace("capsnet", f"'{CAPS}'")
    text = text.replace("[2, 3]", "[3, 4], lr: 1e-2").replace("patients: 2", "patients: 3")
    grid = "grid: {methods.unet.lr: [1e-2, 1e-9], split.images: [6, 12]}"
    (folder / "study.yaml").write_text(text + grid)
    return run_in_process(folder / "study.yaml")


def test_tables_agree_with_each_other(results):
    assert results.frames.columns[:16] == [
        *("trial", "method", "fold", "seed", "test_set", "frame", "patient", "class"),
        *("dice", "jaccard", "hd", "ahd", "hd95", "assd", "nsd", "unit"),
    ]
    assert (len(results.frames), len(results.folds), len(results.history)) == (216, 32, 312)
    for fold in results.folds.iter_rows(named=True):
        same = {"trial": fold["trial"], "class": fold["class"]}
        assert results.frames.filter(**same)["ahd"].mean() == pytest.approx(fold["ahd"])
        best = results.history.filter(**same, epoch=fold["best_epoch"])
        assert best["validation_dice"].item() == fold["validation_dice"]
    assert set(results.folds["methods.unet.lr"]) == {1e-2, 1e-9}
    assert set(results.folds["kernel"]) == {"fused-cpu"}


@pytest.mark.parametrize(("metric", "sign"), [("dice", 1), ("assd", -1)])
def test_the_tables_follow_from_the_frames(results, metric, sign):
    frames = pl.read_parquet((results.folder / "frames.parquet").read_bytes())
    table = pl.read_csv(io.StringIO(capsbench.report(results, metrics=metric).render("csv")))

    def scores(row):
        """(folds, frames), with each frame's patient."""
        own = frames.filter(pl.col("trial").is_in(row["trials"].split()), **{"class": row["class"]})
        own = own.sort("fold", "frame")
        return own[metric].to_numpy().reshape(2, -1), own.filter(fold=0)["patient"].to_numpy()

    tested = []
    for row in table.filter(pl.col("class") != "mean of classes").rows(named=True):
        ours, patients = scores(row)
        assert (row["mean"], row["sd"]) == pytest.approx((ours.mean(), ours.mean(1).std(ddof=1)))
        if row["gain"] is None:
            continue
        (base,) = table.filter(cell=row["cell"], method="unet", **{"class": row["class"]}).rows(
            named=True
        )
        theirs = scores(base)[0]
        d = np.stack(
            [sign * (ours - theirs)[:, patients == p].mean(1) for p in sorted(set(patients))], 1
        )
        w = np.unique(patients, return_counts=True)[1] / len(patients)
        (K, P), m = d.shape, (d @ w).mean()
        a = (d @ w).var(ddof=1) / K
        b = (P - 1) / P * ((w * (d.mean(0) - m) / (1 - w)) ** 2).sum()

        freedoms = K - 1, max(1, 1 / (w**2).sum() - 1)

        def margin(level, a=a, b=b, freedoms=freedoms):
            return np.sqrt(stats.t.ppf(level / 2, freedoms) ** 2 @ [a, b])

        wanted = np.array([m, m - margin(0.05), m + margin(0.05)])
        assert [row["gain"], row["gain_low"], row["gain_high"]] == pytest.approx(
            wanted / theirs.mean()
        )
        assert margin(row["p"]) == pytest.approx(abs(m), rel=1e-5)
        number = partial(METRICS[metric].number, unit="mm", sign="+")
        assert f"{number(m)} {number(wanted[1])} to" in report_text(results, metrics=[metric])
        tested.append((row["p"], row["p_holm"]))
    assert len(tested) >= 2 and min(tested)[1] == pytest.approx(
        min(1, len(tested) * min(tested)[0])
    )


def test_no_format_claims_a_gain_over_an_untrained_baseline(results):
    report = capsbench.report(results)
    untrained = report.table.filter(pl.col("setting").str.contains("1e-09"), method=CAPS)
    assert (
        untrained["gain"].is_null().all()
        and untrained["verdict"].str.contains("not learned|improving").all()
    )
    opening = report_text(results).partition("Data:")[0]
    assert "unet has not learned" in opening and not re.search(r"\d{3}\.\d%", opening)


def test_the_terminal_report_fits_80_columns_and_ends_with_its_origin(results):
    text = capsbench.report(results, trials=True).render()
    assert (
        max(map(len, text.partition("capsbench run")[0].splitlines())) <= 80 and "\x1b" not in text
    )
    assert (
        text.index("Trials and cost")
        < text.index("by training images")
        < text.index("Data fingerprint")
    )
    assert CAPS in text and LUMEN in text and all(key in text for key in results.folds["trial"])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts, self.links = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.add(data)


def test_names_stay_text_in_html_markdown_and_csv(results):
    report = capsbench.report(results)
    markdown = MarkdownIt("commonmark").enable("table").render(report.render("md"))
    for page in (Page(markdown), html := Page(report.render("html"))):
        assert all(any(name in text for text in page.texts) for name in (CAPS, LUMEN, WALL))
        assert not page.tags & {
            "b",
            "em",
            "a",
            "script",
            "link",
        }
    assert len(html.links) == 7 and all(link.startswith("data:image/svg") for link in html.links)
    assert not any(b"<image" in base64.b64decode(link.partition(",")[2]) for link in html.links)
    assert {row["method"] for row in csv.DictReader(io.StringIO(report.render("csv")))} == {
        f"'{CAPS}",
        "unet",
    }


def test_latex_with_figures_and_frames_on_request(results, tmp_path):
    capsbench.report(results, pictures=True).save(
        tmp_path / "report.tex", figures=tmp_path / "my_figures"
    )
    kinds = ("scarcity", "forest", "patients", "learning", "loss", "cost", "agreement", "contours")
    wanted = {f"{kind}-1.{suffix}" for kind in kinds for suffix in ("pdf", "png")}
    assert {file.name for file in (tmp_path / "my_figures").iterdir()} == wanted
    text = (tmp_path / "report.tex").read_text()
    assert (
        r"=1+1 \textless{}b\textgreater{}c\_a\%ps" in text
        and r"\toprule" in text
        and r"\textbf" in text
    )
    if shutil.which("pdflatex"):
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "report.tex"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert done.returncode == 0, done.stdout[-2000:]


def test_metrics_classes_and_baseline_are_the_readers_choice(results):
    whole = capsbench.report(results, metrics=["assd"], baseline=CAPS).table
    chosen = capsbench.report(results, metrics=["assd"], classes=[WALL], baseline=CAPS).table
    assert chosen.equals(whole.filter(**{"class": WALL})) and set(chosen["metric"]) == {"assd"}
    assert set(chosen.drop_nulls("gain")["method"]) == {"unet"}
    for choice, message in [
        ({"metrics": ["dise"]}, "did you mean 'dice'"),
        ({"metrics": ["ivus_hd"]}, "needs IVUS data"),
        ({"classes": ["x"]}, "the class 'x' is unknown"),
        ({"baseline": "unnet"}, "did you mean 'unet'"),
    ]:
        with pytest.raises(InputError, match=message):
            capsbench.report(results, **choice)


def test_report_needs_neither_torch_nor_ray(results, tmp_path, monkeypatch):
    for name in ("torch", "ray"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert cli("report", results.folder).stdout == capsbench.report(results).render()
    assert cli("report", results.folder, "--to", tmp_path / "a.html", "--pictures").returncode == 0
    assert (
        cli("report", results.folder, "--to", tmp_path / "a.html", "--format", "csv").returncode
        == 2
    )
    again = cli("run", "study.yaml", cwd=results.folder.parents[1])
    assert again.returncode == 0 and len(again.stdout.splitlines()) <= 45
    assert again.stdout.index("95% interval") < again.stdout.index("has not learned")


@pytest.mark.parametrize("kept", [0, 5])
def test_an_unfinished_study_reports_what_it_has(study, tmp_path, kept):
    path = study("seeds: [0, 1]")
    trials = run_in_process(path).folds.sort("fold", "seed")["trial"].unique(maintain_order=True)
    for trial in trials[kept:]:
        shutil.rmtree(tmp_path / "runs/_store" / trial)
    runner = Runner(Request(path, tmp_path / "runs"))
    report = capsbench.report(runner.publish(runner.plan()), metrics=["all"])
    # A fold counts only with all its seeds.
    assert set(report.table["folds"].drop_nulls()) == ({1} if kept else set())
    assert ("!" in capsbench.report(tmp_path / "runs/demo", table=True).render()) == bool(kept)
    for kind in ("terminal", "md", "latex", "html"):
        assert "still to run" in " ".join(report.render(kind).split())


def test_a_new_spacing_rescores_without_training(study, data):
    path = study()
    in_pixels = run_in_process(path).folds
    (data / "dataset.yaml").write_text("classes: {1: lumen, 2: wall}\nspacing_mm: 0.5")
    in_mm = run_in_process(path).folds
    assert in_mm["seconds"].equals(in_pixels["seconds"])
    assert in_mm["hd"].to_list() == pytest.approx((in_pixels["hd"] / 2).to_list())
    assert (in_pixels["unit"][0], in_mm["unit"][0]) == ("px", "mm")


def test_a_newer_format_is_named(study):
    path = study()
    folder = run_in_process(path).folder
    (folder / "study.json").write_text('{"capsbench_format": 99}')
    with pytest.raises(InputError, match="format 99"):
        Results.open(folder)


def test_the_report_names_each_device_that_trained_a_trial(results):
    is_first = pl.col("fold") == 0
    folds = results.folds.with_columns(
        device=pl.when(is_first).then(pl.lit("NVIDIA A100")).otherwise("device")
    )
    mixed = Results(results.folder, results.plan, results.tables | {"folds": folds})
    assert "Devices: NVIDIA A100, cpu." in report_text(mixed)
