"""Datasets as they are published: with folds, with an image twice, or on a read-only mount."""

import json
import os

import polars as pl
import pytest
from conftest import backlog, init, init_as_advised, predict, ring, run_in_process, save

from capsbench import InputError
from capsbench.discovery.choices import Choices
from capsbench.discovery.starter import write_starter
from capsbench.files import silently

FOLDS = [["c1", "c4", "c7"], ["c0", "c5"], ["c2", "c3", "c6"]]
NAMES = {name for fold in FOLDS for name in fold}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "nnUNet_raw/Dataset001"
    for number in range(8):
        save(folder / f"imagesTr/c{number}_0000.png", ring(number)[0])
        save(folder / f"labelsTr/c{number}.png", ring(number)[1])
    (folder / "dataset.json").write_text('{"labels": {"background": 0, "core": 1, "rim": 2}}')
    return folder


def write_folds(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps([{"train": sorted(NAMES - {*f}), "val": f} for f in FOLDS]))


def parts(study):
    splits = backlog(study).plan.splits
    return [{key: set(part.values()) for key, part in each.labelled.items()} for each in splits]


@pytest.mark.parametrize("place", ["nnUNet_raw", "nnUNet_preprocessed"])
def test_each_of_nnunets_folds_is_tested_in_turn(folder, tmp_path, place):
    write_folds(tmp_path / place / "Dataset001/splits_final.json")
    init(folder, "--one-file-a-patient")
    found = parts(folder.parent / "new.yaml")
    assert [fold["test"] for fold in found] == list(map(set, FOLDS))
    assert all(fold["train"] | fold["validation"] == NAMES - fold["test"] for fold in found)

    text = "data: Dataset001\nmethods: {m: {model: unet_fast}}\nsplit: {column: split%s}"
    (study := folder.parent / "short.yaml").write_text(text % "")
    assert parts(study) == found
    study.write_text(text % ", folds: 2")
    with pytest.raises(InputError, match="is 2, but the column has 3"):
        parts(study)


def test_beside_a_test_set_the_folds_validate(folder):
    write_folds(folder / "splits_final.json")
    save(folder / "imagesTs/t_0000.png", ring(9)[0])
    save(folder / "labelsTs/t.png", ring(9)[1])
    init(folder, "--one-file-a-patient")
    wanted = [{"train": NAMES - {*f}, "validation": {*f}, "test": {"t"}} for f in FOLDS]
    assert parts(folder.parent / "new.yaml") == wanted


def test_folds_that_divide_a_patient_are_not_used(folder):
    write_folds(folder / "splits_final.json")
    (folder / "who.csv").write_text(
        "case,patient\n" + "".join(f"c{n},p{n // 2}\n" for n in range(8))
    )
    assert "own folds are not used" in init(folder)[1]
    assert not any(fold["test"] & fold["train"] for fold in parts(folder.parent / "new.yaml"))


def test_an_image_under_two_patients_is_left_out_but_one_that_a_patient_repeats_is_not(tmp_path):
    for patient, seeds in enumerate([(0, 0), (1, 2), (3, 1), (4, 5)]):
        for frame, seed in enumerate(seeds):
            save(tmp_path / f"d/p{patient}/f{frame}.png", ring(seed)[0])
            save(tmp_path / f"d/p{patient}/f{frame}_gt.png", ring(seed)[1])
    message, dataset = init_as_advised(tmp_path / "d")
    assert "--exclude p2/f1.png" in message and len(dataset.cases) == 7


def test_a_read_only_dataset_gets_its_manifest_beside_the_study(folder, tmp_path, monkeypatch):
    (folder / "dataset.yaml").write_text("spacing_mm: 0.5")
    before, access = sorted(folder.rglob("*")), os.access
    monkeypatch.setattr("os.access", lambda path, mode: path != folder and access(path, mode))
    choices, study = Choices(one_file_a_patient=True, ignore="9"), tmp_path / "work/s.yaml"
    assert write_starter(folder, study, choices, silently).data == tmp_path / "work/s-data"
    assert sorted(folder.rglob("*")) == before and (folder / "dataset.yaml").read_text()[-1] == "5"
    with pytest.raises(InputError, match="s-data: already exists"):
        write_starter(folder, study, choices, silently)

    data = study.read_text().partition("\ndata: ")[2].splitlines()[0]
    study.write_text(
        f"data: {data}\nsplit: {{folds: 2, run_folds: [0]}}\ntrain: {{steps: 2, size: 32}}\n"
        "methods: {m: {model: unet_fast}}"
    )
    results = run_in_process(study)
    assert set(results.frames.select("class", "unit").rows()) == {("core", "mm"), ("rim", "mm")}
    predict(results, folder, tmp_path / "out")
    assert set(pl.read_csv(tmp_path / "out/measurements.csv")["unit"]) == {"mm2"}
