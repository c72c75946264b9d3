"""The settings that `size: auto` chooses, and studies that train and predict under them."""

import numpy as np
import onnxruntime
import pytest
import SimpleITK as sitk
import torch
import yaml
from conftest import backlog, predict, run_in_process, save
from safetensors.torch import load_file

from capsbench import InputError
from capsbench.data.reading import read_scan
from capsbench.data.scan import ScanFiles
from capsbench.prediction.choosing import choose_trials
from capsbench.prediction.export import write_onnx
from capsbench.prediction.loading import load_ensemble
from capsbench.store.trials import TrialStore

SPLIT = {"folds": 1, "test": ["p0"], "validation": ["p1"]}
FAST = {"model": "unet_fast"}
MONAI = {
    "model": "monai.networks.nets:UNet",
    "dims": 3,
    "args": {
        "spatial_dims": 3,
        "in_channels": 1,
        "out_channels": 2,
        "channels": [4, 8],
        "strides": [2],
    },
}


def write_manifest(folder, suffix, count):
    rows = [f"i{n}{suffix},m{n}{suffix},p{n}" for n in range(count)]
    (folder / "manifest.csv").write_text("\n".join(["image,mask,patient", *rows]))
    (folder / "dataset.yaml").write_text("link_near_copies: false\noutlines: keep")


def write_frames(folder, draw_mask, count=4):
    for number in range(count):
        mask = draw_mask(number).astype("u1")
        noise = np.random.default_rng(number).integers(60, size=mask.shape, dtype="u1")
        save(folder / f"i{number}.png", 150 * mask + noise)
        save(folder / f"m{number}.png", mask)
    write_manifest(folder, ".png", count)


def wire(number):
    y, x = np.indices((300, 340))
    return (y - x // 8 - 20 * number - 50) // 2 == 0


def disc(number):
    y, x = np.indices((480, 480))
    return np.hypot(y - 200 - 9 * number, x - 240) < 100


def ball_image(number, spacing, extent=(22, 26, 24)):
    """A ball 14 mm across, in voxels of any size. Axes are in the order of the array's."""
    shape = np.rint(np.divide(extent, spacing)).astype(int)
    places = (np.moveaxis(np.indices(shape), 0, -1) + 0.5) * spacing
    random = np.random.default_rng(number)
    mask = np.linalg.norm(places - random.uniform(9, 13, 3), axis=-1) < 7
    noisy = 100 + 100 * mask + random.normal(0, 10, shape)
    images = [sitk.GetImageFromArray(each) for each in (noisy.astype("f4"), mask.astype("u1"))]
    for image in images:
        image.SetSpacing(spacing[::-1])
    return images


def write_balls(folder, spacings):
    folder.mkdir()
    for number, spacing in enumerate(spacings):
        for kind, image in zip("im", ball_image(number, spacing), strict=True):
            sitk.WriteImage(image, folder / f"{kind}{number}.nii")
    write_manifest(folder, ".nii", len(spacings))


def write_study(folder, train=None, **methods):
    study = {"data": "data", "split": SPLIT, "train": train or {}, "methods": methods}
    (folder / "study.yaml").write_text(yaml.safe_dump(study))
    return folder / "study.yaml"


def trials_of(path):
    planned = backlog(path)
    return {trial.method: planned.trials[trial.id] for _, trial in planned.plan.entries()}


def test_a_thin_wire_keeps_its_pixels_and_is_learned(tmp_path):
    write_frames(tmp_path / "data", wire)
    path = write_study(tmp_path, {"steps": 40, "warmup": 0}, net=FAST | {"widths": [8, 8]})
    assert trials_of(path)["net"].train.spacing == (1, 1)
    results = run_in_process(path)
    assert not results.plan.warnings and results.folds["dice"].min() > 0.75


@pytest.mark.parametrize("train", [{"size": 32}, {"spacing": 8}])
def test_a_setting_that_loses_a_class_gives_the_best_dice_that_is_left(tmp_path, train):
    write_frames(tmp_path / "data", wire)
    (warning,) = backlog(write_study(tmp_path, train, net=FAST)).plan.warnings
    assert "too thin to be kept" in warning and "a Dice of about 0%" in warning


def test_frames_with_large_classes_are_shrunk_whatever_the_test_masks_hold(tmp_path):
    write_frames(tmp_path / "data", disc)
    chosen = trials_of(write_study(tmp_path, net=FAST))["net"].train
    assert (chosen.size, chosen.patch) == (64, None)
    save(tmp_path / "data/m0.png", np.eye(480, dtype="u1") | np.eye(480, k=1, dtype="u1"))
    assert trials_of(tmp_path / "study.yaml")["net"].train == chosen


@pytest.mark.parametrize(("slice_mm", "dims"), [(1, 3), (3, 2)])
def test_u_nets_are_3d_where_voxels_are_cubes_and_a_match_stays_like_its_capsules(
    tmp_path, slice_mm, dims
):
    write_balls(tmp_path / "data", [(slice_mm, 1, 1)] * 4)
    capsnet, unet = {"model": "matwo", "shape": [2, 3]}, {"model": "unet_res", "match": "capsnet"}
    trials = trials_of(write_study(tmp_path, fast=FAST, capsnet=capsnet, unet=unet))
    assert len(trials["fast"].train.patch) == dims
    assert trials["capsnet"].train == trials["unet"].train
    assert (len(trials["unet"].train.patch), trials["unet"].train.context) == (2, 1)


def test_each_choice_can_be_overridden_and_the_papers_recipe_makes_none(tmp_path):
    write_balls(tmp_path / "data", [(1, 1, 1)] * 4)
    given = {"spacing": 2, "patch": [8, 8, 16], "batch": 5}
    methods = {
        "given": FAST | {"train": given},
        "flat": FAST | {"dims": 2},
        "whole": FAST | {"train": {"size": 32}},
        "paper": {"model": "nnunet", "train": {"recipe": "paper"}},
    }
    trains = {name: t.train for name, t in trials_of(write_study(tmp_path, **methods)).items()}
    assert (trains["given"].spacing, trains["given"].patch) == ((2, 2, 2), (8, 8, 16))
    assert trains["given"].batch == 5 and len(trains["flat"].patch) == 2
    assert (trains["whole"].size, trains["whole"].patch) == (32, None)
    paper = trains["paper"]
    assert (paper.size, paper.batch, paper.optimiser, paper.context) == (256, 1, "adam", 0)


@pytest.mark.parametrize(
    ("train", "method", "message"),
    [
        ({"size": 32, "patch": [32, 32]}, FAST, "patch.* size are both given"),
        ({"size": 32}, FAST | {"dims": 3}, "size makes 2D frames"),
        ({"context": 2}, FAST | {"dims": 3}, "context is only for 2D"),
        ({}, {"model": "matwo", "dims": 3}, "dims"),
        ({"spacing": 0.001}, FAST, "would be resampled to .* the limit is"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, train, method, message):
    write_balls(tmp_path / "data", [(1, 1, 1)] * 4)
    with pytest.raises(InputError, match=message):
        backlog(write_study(tmp_path, train, net=method))


@pytest.mark.parametrize(
    "change",
    [
        {"grid": {"train.size": [32, 48]}, "tune": {"net": {"train.spacing": [1, 2]}}},
        {"grid": {"train.size": [32, 48], "train.spacing": [1, 2]}},
        {"grid": {"train.spacing": [1, 2]}, "methods": {"net": FAST | {"train": {"size": 32}}}},
    ],
)
def test_a_grid_that_another_resolution_would_override_is_refused(tmp_path, change):
    write_balls(tmp_path / "data", [(1, 1, 1)] * 4)
    path = write_study(tmp_path, net=FAST)
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | change))
    with pytest.raises(InputError, match="would override"):
        backlog(path)


def test_a_match_needs_its_rivals_resolution(tmp_path):
    write_balls(tmp_path / "data", [(1, 1, 1)] * 4)
    unet = {"model": "unet_res", "match": "fast"}
    trials = trials_of(write_study(tmp_path, fast=FAST, unet=unet))
    assert trials["unet"].params == pytest.approx(trials["fast"].params, rel=0.02)
    with pytest.raises(InputError, match="same size, spacing and patch as fast"):
        backlog(write_study(tmp_path, fast=FAST | {"train": {"spacing": 2}}, unet=unet))


def test_all_folds_have_the_same_dims(tmp_path):
    write_balls(tmp_path / "data", [(1, 0.55, 0.55), (1, 0.45, 0.45)] * 3)
    path = write_study(tmp_path, net=FAST)
    study = yaml.safe_load(path.read_text()) | {"split": {"folds": 5, "test": ["p0"]}}
    path.write_text(yaml.safe_dump(study))
    assert len({trial.model.dims for trial in backlog(path).trials.values()}) == 1


def test_a_3d_network_is_never_given_turned_anatomy(tmp_path):
    write_balls(tmp_path / "data", [(1, 1, 3), *[(1, 1, 1)] * 3])
    assert trials_of(write_study(tmp_path, net=FAST))["net"].model.dims == 2
    with pytest.raises(InputError, match="has sagittal slices, but the 3D network takes axial"):
        backlog(write_study(tmp_path, net=FAST | {"dims": 3}))


def test_predict_refuses_a_volume_that_lacks_a_modality(tmp_path):
    write_balls(tmp_path / "data", [(1, 1, 1)] * 4)
    for path in tmp_path.glob("data/i*.nii"):
        sitk.WriteImage(image := sitk.ReadImage(path), tmp_path / "one.nii")
        sitk.WriteImage(sitk.JoinSeries([image, image * 2, image + 9]), path)
    results = run_in_process(write_study(tmp_path, {"steps": 1}, net=METHODS["fast"]))
    with pytest.raises(InputError, match=r"has 1 channel\(s\), but the training data has 3"):
        predict(results, tmp_path / "one.nii", tmp_path / "masks")
    write_balls(tmp_path / "other", [(1, 1, 1)] * 6)
    path = write_study(tmp_path, net=FAST)
    path.write_text(path.read_text() + "also_test: {b: {data: other}}")
    with pytest.raises(InputError, match=r"other has 1 channel\(s\)"):
        backlog(path)


METHODS = {
    "fast": FAST | {"widths": [6, 8]},
    "residual": {"model": "unet_res", "widths": [4, 6], "evaluate": {"mirror": "horizontal"}},
    "nnunet": {"model": "nnunet", "widths": [4, 6, 6]},
    "monai": MONAI,
    "capsules": {"model": "matwo", "shape": [2, 3], "train": {"batch": 4}},
}
MIXED_SPACINGS = [(1.5, 0.8, 0.8), (1, 1, 1), (1, 1, 1), (1.2, 1, 1), (1, 1.1, 1.1)]


@pytest.mark.parametrize("name", METHODS)
def test_predict_and_export_give_the_scored_masks_on_each_scans_own_grid(tmp_path, name):
    write_balls(tmp_path / "data", MIXED_SPACINGS)
    patch = [16, 16] if name == "capsules" else [16, 16, 16]
    train = {"steps": 60, "warmup": 0, "patch": patch}
    results = run_in_process(write_study(tmp_path, train, net=METHODS[name] | {"lr": 0.02}))
    assert results.folds["dice"].min() > 0.8
    (trial,) = choose_trials(results, None, None, None).trials
    (scored,), _ = TrialStore.beside(results.folder).evaluation(trial.id, trial.evaluation).masks()

    (new := tmp_path / "new").mkdir()
    image = sitk.ReadImage(tmp_path / "data/i0.nii")
    for orientation in ("LPS", "RAS", "PIL"):
        sitk.WriteImage(sitk.DICOMOrient(image, orientation), new / f"{orientation}.nii")
    predict(results, new, tmp_path / "masks")
    for orientation in ("LPS", "RAS", "PIL"):
        (path,) = (tmp_path / "masks").glob(f"{orientation}.nii*")
        mask = sitk.DICOMOrient(sitk.ReadImage(path), "LPS")
        assert np.array_equal(sitk.GetArrayFromImage(mask), scored)

    with load_ensemble(results, [trial], pytest.fail) as ensemble:
        write_onnx(ensemble, results.plan.data["data"], tmp_path / "net.onnx", {}, lambda _: None)
    if name != "capsules":
        voxels = read_scan(ScanFiles((tmp_path / "data/i0.nii",))).pixels[None]
        inputs = {
            "image": (voxels - voxels.mean()) / voxels.std(),
            "spacing": np.array(MIXED_SPACINGS[0], float),
        }
        (mask,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(["mask"], inputs)
        assert np.count_nonzero(mask[0] != scored) <= 0.01 * scored.sum()


def test_longer_training_on_patches_ends_as_a_fresh_one_does(tmp_path):
    write_balls(tmp_path / "data", MIXED_SPACINGS)
    method = METHODS["fast"]
    run_in_process(write_study(tmp_path, {"steps": 28}, net=method))
    path = write_study(tmp_path, {"steps": 40}, net=method)
    trial = trials_of(path)["net"]
    weights = []
    for out in ("runs", "fresh"):
        run_in_process(path, tmp_path / out)
        weights.append(load_file(tmp_path / out / "_store" / trial.id / "weights.safetensors"))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
