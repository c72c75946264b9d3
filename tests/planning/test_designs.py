"""Cross-validation, draws, manifest columns, further test sets and several datasets."""

import re
import shutil
import subprocess

import polars as pl
import pytest
from conftest import backlog, cli, report_text, run_in_process, write_dataset

import capsbench
from capsbench import InputError
from capsbench.prediction.choosing import choose_trials

METHODS = """\
train: {steps: 4, size: 16}
methods:
  wide: {model: unet_res, widths: [3, 3]}
  narrow: {model: unet_res, widths: [2, 2]}
baseline: narrow
"""


def with_columns(folder, patients=12, first=0):
    """Each patient has two frames of view A and one of B. The last two have only B."""
    listing = write_dataset(folder, patients, first=first) / "manifest.csv"
    header, *rows = listing.read_text().splitlines()
    views = ["B" if n % 3 == 2 or n // 3 >= patients - 2 else "A" for n in range(len(rows))]
    parts = [["Train", "train", "val", "test"][n // 3 % 4] for n in range(len(rows))]
    lines = map(",".join, zip(rows, views, parts, strict=True))
    listing.write_text("\n".join([f"{header},View,split", *lines]))


@pytest.fixture
def write(tmp_path):
    with_columns(tmp_path / "data")

    def write(text):
        (tmp_path / "study.yaml").write_text(text + "\n" + METHODS)
        return tmp_path / "study.yaml"

    return write


def people(frames):
    return set(frames.values())


def test_a_split_column_is_followed_or_named(write):
    (split,) = {
        str(s): s for s in backlog(write("data: data\nsplit: {column: split}")).plan.splits
    }.values()
    assert (people(split.validation), people(split.test)) == (
        {"p2", "p6", "p10"},
        {"p3", "p7", "p11"},
    )
    path = write("data: data\nsplit: {folds: 2}")
    assert "but this study makes its own split" in " ".join(
        cli("plan", path, "--no-estimate").stdout.split()
    )
    with pytest.warns(match="add 'column: split'"):
        assert "makes its own split" in report_text(run_in_process(path))


@pytest.mark.parametrize("split", ["{folds: 2}", "{test: all, folds: 3}", "{draws: 3, images: 4}"])
def test_a_further_test_needs_no_training_and_holds_no_one_who_trained(write, split):
    head = f"data: data\nwhere: {{view: A}}\nsplit: {split}\n"
    before, planned = (
        backlog(write(head)),
        backlog(write(head + "also_test: {b: {where: {view: B}}}")),
    )
    assert planned.trials.keys() == before.trials.keys()
    own, further = ([planned.folds[t.split] for t in cell.trials] for cell in planned.plan.cells)
    for fold, other in zip(own, further, strict=True):
        assert {case.columns["view"] for case in (*fold.train, *fold.test)} == {"A"}
        assert {case.columns["view"] for case in other.test} == {"B"}
        assert {c.patient for c in other.test}.isdisjoint(
            c.patient for c in fold.train + fold.validation
        )
    tested = [case.name for fold in further[: len(further) // 2] for case in fold.test]
    assert {"p10_0", "p11_0"} <= set(tested)
    assert (len(tested) == len(set(tested)) == 16) == ("all" in split)


def test_a_further_test_follows_the_split_column(write):
    text = (
        "data: data\nwhere: {view: A}\nsplit: {column: split}\nalso_test: {b: {where: {view: B}}}"
    )
    assert people(backlog(write(text)).plan.splits[-1].test) == {"p3", "p7", "p11"}


def test_another_hospital_with_the_same_ids_is_not_tested_unseen(write, tmp_path):
    write_dataset(tmp_path / "other", 3, first=50)
    path = write("data: data\nsplit: {test: [p9]}\nalso_test: {away: {data: other}}")
    with pytest.raises(
        InputError, match="each one shares its patient id or its pixels with the training data"
    ):
        backlog(path)


DATASETS = """\
datasets:
  heart: {data: data, where: {view: A}, also_test: {view B: {where: {view: B}}}}
  head: {split: {test: all}, train: {augment: {flip: true}}}
split: {folds: 2}
"""


@pytest.mark.filterwarnings("ignore:The manifest")
def test_several_datasets_are_reported_ranked_and_tabled(write, tmp_path):
    with_columns(tmp_path / "head", first=20)
    results = run_in_process(write(DATASETS))
    assert set(results.frames["test_set"]) == {"heart", "view B", "head"}
    assert set(results.folds["dataset"]) == {"heart", "head"} and set(results.frames["view"]) == {
        "A",
        "B",
    }
    text = report_text(results)
    assert "heart, tested on view B: Dice %" in text and "Each patient is tested once" not in text
    assert re.search(
        r"method heart head mean rank place holds \w+ \(\?\) [12] [12] [\d.]+ 1 \d+%", text
    )
    with pytest.raises(InputError, match="several datasets; choose --cell 0 for heart"):
        choose_trials(results, None, None, None)

    assert cli("report", results.folder, "--table", "--to", tmp_path / "table.tex").returncode == 0
    table = (tmp_path / "table.tex").read_text()
    assert r"\label{tab:study}" in table and "documentclass" not in table
    assert "the standard deviation over 2 folds" in table
    # It is too wide for one piece, but no test set's scores or costs are torn apart.
    headings = re.findall(r"\\multicolumn\{(\d)\}\{c\}\{(hea[^}]+)", table)
    scores = [("3", "heart"), ("3", "heart, view B"), ("3", "head")]
    assert headings == [*scores, ("4", "heart"), ("4", "head")]
    for kind in ("txt", "md", "csv", "html", "tex") * 2:
        capsbench.report(results, table=True).save(tmp_path / f"table.{kind}")
    assert pl.read_csv(tmp_path / "table.csv").shape == (2, 20)
    if shutil.which("pdflatex"):
        (tmp_path / "paper.tex").write_text(
            r"\documentclass{article}\usepackage{array,booktabs,graphicx}"
            r"\begin{document}\input{table}\end{document}"
        )
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True
        )
        assert b"(1 page" in done.stdout and b"Overfull" not in done.stdout


@pytest.mark.filterwarnings("ignore:The manifest")
def test_subgroups_class_means_and_averages_follow_from_the_frames(write):
    results = run_in_process(write("data: data\nsplit: {test: all, folds: 3}"))
    frames = results.frames.filter(method="wide")
    table = capsbench.report(results, by="View", metrics="hd", methods=["wide"]).table
    for view, own in frames.group_by("view"):
        row = table.filter(setting=f"view {view[0]}", method="wide", **{"class": "mean of classes"})
        assert row["mean"].item() == pytest.approx(
            own.filter(pl.col("class") != "vessel")["hd"].mean()
        )
        row = table.filter(setting=f"view {view[0]}", method="wide", **{"class": "vessel"})
        assert row["mean"].item() == pytest.approx(own.filter(**{"class": "vessel"})["hd"].mean())
        assert row["patients"].item() == own["patient"].n_unique() and row["margin"].item() > 0
    by_patient = capsbench.report(results, by="view", metrics="hd", average="patients").table
    wanted = frames.filter(view="B", **{"class": "wall"}).group_by("patient").agg(pl.mean("hd"))
    found = by_patient.filter(setting="view B", method="wide", **{"class": "wall"})
    assert found["mean"].item() == pytest.approx(wanted["hd"].mean())
    assert "did you mean 'view'" in cli("report", results.folder, "--by", "veiw").stderr


def test_a_study_holds_a_comparison_and_ablations(write):
    path = write("data: data\ngroups: {rate: {method: wide, vary: {lr: [1e-3]}}}")
    tables = [(cell.table, list(cell.methods)) for cell in backlog(path).plan.cells]
    assert tables == [("", ["wide", "narrow"]), ("rate", ["wide, lr 0.001", "wide"])]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("where: {veiw: A}", ":2: where names the column 'veiw', which data lacks; did you mean"),
        ("where: {view: a}", "finds no case whose view is 'a'"),
        (
            "split: {column: view}",
            "holds 'A' for p0_0; each value must be train, validation, test or",
        ),
        ("split: {column: split, test: all}", "is also given by the column"),
        ("split: {draws: 3}", "need images or patients"),
        ("split: {draws: 3, folds: 3}", "and folds are both given"),
        ("split: {test: [p0], validation: [p0]}", "lists test patients (p0)"),
        (
            "split: {test: all}\nstages: {a: {method: wide, vary: {lr: [1]}}}",
            "other folds are tested on",
        ),
        ("also_test: {b: {}}", "needs data, where, or both"),
        ("datasets: {a: {baseline: wide}}", "datasets.a.baseline is not a known key"),
        ("report: {metrics: [dise]}", "did you mean 'dice'"),
    ],
)
def test_mistakes_are_named(write, text, message):
    with pytest.raises(InputError) as refusal:
        backlog(write(f"data: data\n{text}"))
    assert message in str(refusal.value)
