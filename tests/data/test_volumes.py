"""Volumes: their formats, orientation and grids, and from a study to a prediction."""

import json

import numpy as np
import polars as pl
import pytest
import SimpleITK as sitk
import tifffile
import torch
from conftest import backlog, examined, init, loaded, predict, report_text, run_in_process
from hypothesis import given, settings
from hypothesis import strategies as st
from monai import metrics
from safetensors.torch import load
from scipy.ndimage import gaussian_filter

import capsbench
from capsbench import InputError
from capsbench.data.splits.folds import split_dataset
from capsbench.data.splits.settings import Split
from capsbench.files import silently
from capsbench.geometry import RegionPair
from capsbench.metrics.outside import score_folder
from capsbench.metrics.scoring import score_case
from capsbench.prediction.postprocess import Evaluate, postprocessed
from capsbench.prediction.writing import write_masks
from capsbench.store.trials import TrialStore

SPACING = (0.5, 0.75, 1.25)


def ball(seed):
    """(z, y, x): a dark ball in a bright shell, and its mask."""
    random, shape = np.random.default_rng(seed), (7 + seed % 2, 16, 20)
    centre = np.array(shape) / 2 + random.uniform(-1, 1, 3)
    radius = np.linalg.norm((np.moveaxis(np.indices(shape), 0, 3) - centre) * (2, 1, 1), axis=3)
    mask = np.select([radius < 3.5, radius < 6], [1, 2]).astype("u1")
    return (np.array([110, 20, 210])[mask] + random.uniform(0, 40, shape)).astype("i2"), mask


def write(path, voxels, orientation="LPS", spacing=SPACING, origin=(4, -5, 6)):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    sitk.WriteImage(sitk.DICOMOrient(image, orientation), path)
    return path


def write_volumes(folder, count=2, suffix=".nii.gz", change=lambda image, n: image, **options):
    for number in range(count):
        image, mask = ball(number)
        write(folder / f"images/v{number}{suffix}", change(image, number), **options)
        write(folder / f"masks/v{number}{suffix}", mask, **options)
    return folder


def first_volume(dataset):
    return loaded(dataset.cases[0])


def geometry(path):
    image = sitk.ReadImage(path)
    return np.hstack([image.GetSize(), image.GetSpacing(), image.GetOrigin(), image.GetDirection()])


def test_thick_slices_are_cut_as_they_were_scanned(tmp_path):
    dataset = examined(write_volumes(tmp_path, spacing=(4, 1, 1)))
    assert np.array_equal(first_volume(dataset)[1], ball(0)[1].transpose(2, 0, 1)[:, ::-1])
    assert dataset.cases[0].geometry.spacing[0] == 4


def test_a_mask_must_lie_on_its_images_grid(tmp_path):
    path = write_volumes(tmp_path) / "masks/v0.nii.gz"
    write(path, ball(0)[1], "RAI")
    assert np.array_equal(first_volume(examined(tmp_path))[1], ball(0)[1])
    for options in ({"origin": (4, -5, 7)}, {"spacing": (1, 1, 1)}):
        write(path, ball(0)[1], **options)
        with pytest.raises(InputError, match=r"^\S*v0.nii.gz: lies on another grid than v0"):
            examined(tmp_path)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_a_file_that_is_cut_short_is_named(tmp_path, suffix):
    path = write_volumes(tmp_path, suffix=suffix) / f"images/v1{suffix}"
    path.write_bytes(path.read_bytes()[:-600])
    with pytest.raises(InputError, match=f"v1{suffix}: (the file is cut short|cannot be read)"):
        examined(tmp_path)


def test_a_change_behind_a_detached_header_is_seen(tmp_path):
    before = examined(write_volumes(tmp_path, suffix=".mhd")).fingerprint
    (tmp_path / "images/v0.raw").write_bytes((ball(0)[0] + 1).tobytes())
    assert examined(tmp_path).fingerprint != before


def test_the_decathlons_layout_with_modalities_on_a_fourth_axis(tmp_path):
    for number in range(2):
        image, mask = ball(number)
        parts = [sitk.ReadImage(write(tmp_path / "t.nii", each)) for each in (image, 2 * image)]
        (tmp_path / "imagesTr").mkdir(exist_ok=True)
        sitk.WriteImage(sitk.JoinSeries(parts), tmp_path / f"imagesTr/b_{number}.nii.gz")
        write(tmp_path / f"labelsTr/b_{number}.nii.gz", mask)
    write(tmp_path / "imagesTs/b_9.nii.gz", image)
    facts = {"labels": {"0": "background", "1": "a", "2": "b"}, "modality": {"0": "T2", "1": "CT"}}
    (tmp_path / "dataset.json").write_text(json.dumps(facts))
    dataset = examined(tmp_path)
    assert (dataset.classes, dataset.is_ct, len(dataset.cases)) == (("a", "b"), (False, True), 2)
    assert np.array_equal(first_volume(dataset)[0], [ball(0)[0], 2 * ball(0)[0]])


def test_nnunets_tiffs_take_their_spacing_from_the_json_beside_them(tmp_path):
    for folder in ("imagesTr", "labelsTr"):
        (tmp_path / folder).mkdir()
        for number in range(2):
            (tmp_path / f"{folder}/c{number}.json").write_text('{"spacing": [3, 0.5, 0.25]}')
            image, mask = ball(number)
            files = (
                {"_0000": image / 9, "_0001": image / -9} if folder == "imagesTr" else {"": mask}
            )
            for ending, voxels in files.items():
                tifffile.imwrite(tmp_path / f"{folder}/c{number}{ending}.tif", voxels)
    facts = {"labels": {"background": 0, "a": 1, "ignore": 2}, "file_ending": ".tif"}
    (tmp_path / "dataset.json").write_text(json.dumps(facts))
    dataset = examined(tmp_path)
    case = dataset.cases[0]
    assert (case.geometry.spacing, dataset.channels) == ((3, 0.5, 0.25), 2)
    assert dataset.classes == ("a",) and case.labelling.ignored_value == 2
    write_masks(
        tmp_path / "out/c0", [np.uint8(ball(0)[1] > 0)], (0, 1), case.geometry, case.files.path
    )
    assert score_folder(tmp_path / "out", dataset, silently, print)["dice"].to_list() == [1]


def test_a_flat_nifti_is_a_frame(tmp_path):
    for kind, voxels in zip(("images", "masks"), ball(0), strict=True):
        (tmp_path / kind).mkdir()
        (flat := sitk.GetImageFromArray(voxels[3])).SetSpacing((0.3, 0.15))
        sitk.WriteImage(flat, tmp_path / kind / "a.nii.gz")
    (case,) = examined(tmp_path).cases
    assert (case.geometry.is_volume, case.geometry.spacing) == (False, (0.15, 0.3))
    assert np.array_equal(loaded(case)[1], ball(0)[1][3])


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    """MRI, whose scale differs from one volume to the next."""
    folder = tmp_path_factory.mktemp("volumes") / "data"
    write_volumes(folder, 7, change=lambda image, n: image * 10.0 ** (n % 3), orientation="RAS")
    return init(folder, "--one-file-a-patient")[0]


@pytest.mark.parametrize(
    "split", [Split(images=3, folds=2), Split(images=3, draws=2), Split(folds=2, test="all")]
)
def test_splits_keep_volumes_whole_and_count_them(volumes, split):
    for fold in split_dataset(volumes, split):
        assert all(case.geometry.is_volume for part in fold.parts.values() for case in part)
        assert split.images in (None, len(fold.train) + len(fold.validation))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_distances_in_a_volume_are_monais(volumes, seed):
    noise = np.random.default_rng(seed).normal(size=(2, 9, 12, 14))
    masks = (gaussian_filter(noise, (0, 1.5, 2, 2)) > 0.01).astype("u1")
    masks[:, 4, 5, 5] = 1
    row = next(score_case(*masks, volumes.cases[0]))
    pair = [torch.tensor(mask)[None, None] for mask in masks]
    options = {"include_background": True, "spacing": SPACING[::-1]}
    wanted = {
        "dice": metrics.compute_dice(*pair),
        "hd95": metrics.compute_hausdorff_distance(*pair, percentile=95, **options),
        "assd": metrics.compute_average_surface_distance(*pair, symmetric=True, **options),
        "nsd": metrics.compute_surface_dice(*pair, [2 * min(SPACING)], **options),
    }
    assert {k: row[k] for k in wanted} == pytest.approx(
        {k: v.item() for k, v in wanted.items()}, 1e-5
    )


def test_post_processing_sees_the_whole_volume():
    mask = np.zeros((7, 9, 9), "u1")
    mask[1:6, 1:6, 1:6] = 1
    whole = mask.copy()
    mask[3, 3, 3], mask[0, 8, 8] = 0, 1
    assert np.array_equal(postprocessed(mask, Evaluate(False, True, True)), whole)


STUDY = """\
name: volumes
data: data
split: {folds: 2, run_folds: [0], test: {patients: 2}}
train: {steps: 150, size: 16, context: 1, batch: 4}
methods:
  unet: {model: unet_res, widths: [6, 8], lr: 1e-2}
  truth: {predictions: data/masks}
"""


def test_a_study_scores_volumes_and_predict_writes_them(volumes, tmp_path):
    (path := volumes.path.parent / "study.yaml").write_text(STUDY)
    results = run_in_process(path)
    rows = results.frames.filter(method="unet")
    assert len(rows) == 4 and rows["dice"].min() > 0.8 and set(rows["unit"]) == {"mm"}
    assert set(results.frames.filter(method="truth")["dice"]) == {1} and "unet" in report_text(
        results
    )
    capsbench.report(results, pictures=True).save_figures(tmp_path / "figures")
    assert list(tmp_path.glob("figures/contours*.png"))

    assert not predict(results, volumes.path, tmp_path / "new")
    assert geometry(tmp_path / "new/v0.nii.gz") == pytest.approx(
        geometry(volumes.cases[0].files.path)
    )
    again = score_folder(tmp_path / "new", volumes, silently, pytest.fail)
    both = rows.join(again, on=["frame", "class"])
    assert len(both) == 4 and both["hd95"].equals(both["hd95_right"])
    measured = pl.read_csv(tmp_path / "new/measurements.csv").row(0, named=True)
    wanted = (volumes.cases[0].read_mask() == 2).sum() * np.prod(SPACING)
    assert (measured["volume_class_2"], measured["unit"]) == (pytest.approx(wanted, 0.2), "mm3")


def test_cts_window_comes_from_the_training_volumes_only(tmp_path):
    def in_hounsfield_units(image, number):
        image[:, :2], image[:, -1] = -1000, 3000
        return image + 5 * number

    init(write_volumes(tmp_path / "data", 6, change=in_hounsfield_units), "--one-file-a-patient")
    (path := tmp_path / "study.yaml").write_text(STUDY)
    (trial,) = backlog(path).trials.values()
    marked = np.hstack([image[mask > 0] for image, mask in (loaded(c) for c in trial.training)])
    results = run_in_process(path)
    window = load(TrialStore(tmp_path / "runs")[trial.id].model().content)["window"]
    wanted = pytest.approx(np.quantile(marked, [0.005, 0.995]))
    assert window.flatten(1).T.tolist() == [wanted] * 3
    assert results.frames["dice"].min() > 0.8


def test_distances_do_not_depend_on_how_many_are_computed_at_once(monkeypatch):
    predicted, true = np.random.default_rng(0).random((2, 5, 9, 11)) < 0.2
    whole = RegionPair(predicted, true, SPACING).outside
    monkeypatch.setattr("capsbench.geometry.PIXELS_AT_ONCE", 17)
    for found, wanted in zip(RegionPair(predicted, true, SPACING).outside, whole, strict=True):
        assert len(found) and np.array_equal(found, wanted)
