"""Mirroring and post-processing, as they are chosen from the training masks."""

import numpy as np
import pytest
from conftest import backlog, init, save
from phantoms import Volume, write_nifti


def planned(tmp_path, settings=""):
    (tmp_path / "data/dataset.yaml").write_text("link_near_copies: false")
    init(tmp_path / "data", "--one-file-a-patient")
    (tmp_path / "s.yaml").write_text(
        "data: data\nsplit: {folds: 1, test: {patients: 1}, validation: {patients: 1}}\n"
        "methods: {m: {model: unet_fast}}\n" + settings
    )
    (trial,) = backlog(tmp_path / "s.yaml").plan.cells[0].trials
    return trial.settings["train"]["augment"]["flip"], trial.evaluate


def write_frames(folder, columns_of_classes):
    for number in range(8):
        mask = np.zeros((64, 64), "u1")
        for value, column in enumerate(columns_of_classes(number), start=1):
            mask[8 * value : 8 * value + 8, column : column + 8] = value
        noise = np.random.default_rng(number).integers(200, size=mask.shape, dtype="u1")
        save(folder / f"images/{number}.png", noise)
        save(folder / f"masks/{number}.png", mask)


@pytest.mark.parametrize(
    ("columns", "flip"),
    [
        (lambda n: [28, 28], "horizontal"),
        (lambda n: [8 + 6 * n], "horizontal"),
        (lambda n: [10 + n], False),
        (lambda n: [10, 46], False),
        (lambda n: [6 * n, 6 * n + 10], False),
    ],
    ids=["central", "anywhere", "one of two kidneys", "both kidneys", "twins anywhere"],
)
def test_left_and_right_are_swapped_only_if_no_class_keeps_to_one_side(tmp_path, columns, flip):
    write_frames(tmp_path / "data", columns)
    assert planned(tmp_path) == (flip, {"mirror": flip} if flip else {})


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ("train: {recipe: paper, size: 32}", (True, {})),
        ("train: {augment: {flip: false}}", (False, {})),
        ("evaluate: {mirror: false}", ("horizontal", {})),
    ],
)
def test_the_papers_recipe_and_given_settings_are_kept(tmp_path, settings, wanted):
    write_frames(tmp_path / "data", lambda n: [28])
    assert planned(tmp_path, settings) == wanted


@pytest.mark.parametrize(
    ("count", "split", "keeps"), [(23, 0, True), (23, 4, False), (9, 0, False)]
)
def test_only_a_class_that_is_always_one_piece_loses_its_others(tmp_path, count, split, keeps):
    for number in range(count):
        mask = np.zeros((12, 12, 8), "u1")
        mask[2:6, 2:6, 2:6], mask[8:11, 8:11, 2:6] = 1, number < split
        noise = np.random.default_rng(number).normal(size=mask.shape).astype("f4")
        write_nifti(tmp_path / f"data/images/{number}.nii", Volume(noise))
        write_nifti(tmp_path / f"data/masks/{number}.nii", Volume(mask))
    assert planned(tmp_path)[1].get("largest_component", False) == keeps
