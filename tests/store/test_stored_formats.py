"""Each folder in `stored` was written by a release, and must open in every later one.

Never remake one. `format1` and `format2` hold the study of conftest.py, with fold 0 finished and
one trial of fold 1 stopped. `format2-kinds` and `format3` hold those of kinds_of_data.py, with
their reports.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from conftest import backlog, cli, predict, report_text, run_in_process
from kinds_of_data import FORMAT_2_STUDIES, STUDIES, write_study

import capsbench
from capsbench.store.results import Results
from capsbench.store.trials import TrialStore


def copy_sample(name, folder):
    return shutil.copytree(Path(__file__).parents[1] / "stored" / name, folder / "runs")


@pytest.fixture(params=["format1", "format2"])
def runs(tmp_path, request):
    return copy_sample(request.param, tmp_path)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def assert_predicts_its_stored_masks(results, images, to):
    """Returns the warnings. Another processor may round a pixel or two differently."""
    store, warnings = TrialStore.beside(results.folder), []
    for trial in (trial for _, trial in results.plan.entries() if trial.finished):
        warnings += predict(results, images, to / trial.id, trial.method, trial.fold)
        stored, _ = store.evaluation(trial.stored_under, trial.evaluation).masks()
        for name, mask in zip(results.plan.splits[trial.split].test, stored, strict=True):
            (file,) = (to / trial.id).glob(f"{name}.*")
            assert np.count_nonzero(sitk.GetArrayFromImage(sitk.ReadImage(file)) != mask) <= 2
    assert to.exists()
    return warnings


def test_its_results_open_and_give_the_same_masks(runs, data, tmp_path):
    before = contents(runs)
    assert "2 of 4 finished" in report_text(runs / "demo")
    assert not assert_predicts_its_stored_masks(Results.open(runs / "demo"), data, tmp_path / "new")
    for command in (["list", runs], ["logs", runs / "demo"], ["status", runs / "demo"]):
        done = cli(*command)
        assert done.returncode == 0 and "resume" not in done.stdout, done.stderr
    assert contents(runs) == before


@pytest.mark.parametrize(
    ("sample", "kind"),
    [("format2-kinds", kind) for kind in FORMAT_2_STUDIES] + [("format3", k) for k in STUDIES],
)
def test_every_kind_of_preparation_gives_the_same_masks_and_report_after_a_move(
    tmp_path, sample, kind
):
    results = Results.open(copy_sample(sample, tmp_path) / kind)
    write_study(tmp_path, kind)
    warnings = assert_predicts_its_stored_masks(results, tmp_path / kind, tmp_path / "new")
    is_unchecked = any("cannot check that the code" in text for text in warnings)
    assert is_unchecked == ((sample, kind) == ("format2-kinds", "colour"))

    capsbench.report(results).save(tmp_path / "report.md")
    reports = (path.read_text() for path in (results.folder / "report.md", tmp_path / "report.md"))
    before, after = (text.partition("Reported with")[0] for text in reports)
    reworded = ", so it is not compared there", ". Its scores there are shown, but get no verdict"
    assert after == before.replace(*reworded)
    capsbench.report(results, pictures=True, data={kind: tmp_path / kind}).save_figures(
        tmp_path / "f"
    )
    assert list(tmp_path.glob("f/contours*.png"))


def test_an_old_network_is_exported(tmp_path):
    folder = copy_sample("format2-kinds", tmp_path) / "ct"
    done = cli("export", folder, "--to", tmp_path / "ct.onnx")
    assert done.returncode == 0 and (tmp_path / "ct.onnx").exists(), done.stderr


def test_a_run_says_that_it_trains_anew_and_leaves_the_old_results(runs, study, tmp_path):
    before, path = contents(runs), study()
    with pytest.warns(UserWarning, match="earlier release.* not reused.* go to .*demo-2"):
        assert len(backlog(path).tasks) == 4
    with pytest.warns(UserWarning, match="earlier release"):
        assert run_in_process(path).folder == runs / "demo-2"
    assert run_in_process(path).folder == runs / "demo-2"
    assert json.loads((runs / "demo-2/study.json").read_text())["capsbench_format"] == 3
    assert cli("clean", runs, "--yes").returncode == 0
    assert before.items() <= contents(runs).items()
