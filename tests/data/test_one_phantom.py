"""One phantom gives the same results in every format, orientation and unit."""

import tempfile
import zlib
from pathlib import Path

import highdicom
import nibabel
import nrrd
import numpy as np
import polars as pl
import pydicom
import pytest
import SimpleITK as sitk
import tifffile
from conftest import examined, init, loaded, predict, run_in_process
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import (
    AFFINE,
    PER_MM,
    RAS,
    Volume,
    phantom,
    write_enhanced,
    write_itk,
    write_nifti,
    write_series,
)
from scipy.spatial.transform import Rotation

from capsbench import InputError
from capsbench.files import silently
from capsbench.metrics.outside import score_folder

UNITS = {
    **dict.fromkeys([".nii", ".nii.gz", ".hdr"], ("mm", "um", "m")),
    **dict.fromkeys([".nrrd", ".nhdr", ".mha", ".mhd"], ("mm", "cm", "um")),
    **dict.fromkeys(["series", "enhanced"], ("mm",)),
}
STUDY = """\
data: data
split: {folds: 2, run_folds: [0], test: {patients: 1}}
train: {steps: 60}
methods: {fast: {model: unet_fast, dims: 3, widths: [8, 8], lr: 0.02}}
"""
SCORES = ["dice", "hd", "ahd", "hd95", "assd", "nsd"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    for seed in range(1, 6):
        for kind, volume in zip(("images", "masks"), phantom(seed), strict=True):
            write_nifti(folder / f"data/{kind}/c{seed}.nii", volume)
    init(folder / "data", "--one-file-a-patient")
    (folder / "study.yaml").write_text(STUDY)
    return run_in_process(folder / "study.yaml")


def write(stem, volume, kind, unit):
    if kind == "series":
        return write_series(stem, volume)[0].parent
    if kind == "enhanced":
        return write_enhanced(stem / "all.dcm", volume).parent
    if kind in (".nii", ".nii.gz", ".hdr"):
        pair = nibabel.Nifti1Pair if kind == ".hdr" else nibabel.Nifti1Image
        return write_nifti(Path(f"{stem}{kind}"), volume, unit, pair)
    return write_itk(Path(f"{stem}{kind}"), volume, unit)


def read_by_another_library(path, unit):
    """NIfTI is written by nibabel, and the others by ITK."""
    affine = np.eye(4)
    if path.suffix == ".nrrd":
        voxels, header = nrrd.read(str(path))
        affine[:3] = np.vstack([header["space directions"], header["space origin"]]).T
        assert header.get("space units", ["mm"] * 3) == [unit] * 3
    elif path.suffix == ".mha":
        text = path.read_bytes().partition(b"ElementDataFile = LOCAL\n")
        header = dict(line.split(" = ") for line in text[0].decode().splitlines())
        size, steps, sides, origin = (
            np.array(header[key].split(), float)
            for key in ("DimSize", "TransformMatrix", "ElementSpacing", "Offset")
        )
        voxels = np.frombuffer(zlib.decompress(text[2]), "u1").reshape(size.astype(int)[::-1]).T
        affine[:3] = np.vstack([steps.reshape(3, 3) * sides[:, None], origin]).T
        assert header.get("DistanceUnits", "mm") == unit
    else:
        image, unit = sitk.ReadImage(path), "mm"
        voxels, steps = sitk.GetArrayFromImage(image).T, np.reshape(image.GetDirection(), (3, 3))
        affine[:3] = np.column_stack([steps * image.GetSpacing(), image.GetOrigin()])
    return Volume(voxels, np.diag([*[1 / PER_MM[unit]] * 3, 1]) @ affine)


def classes_at(volume, image):
    """The volume's value at the position of each of the image's voxels."""
    numbers = np.indices(image.voxels.shape).reshape(3, -1).T
    places = nibabel.affines.apply_affine(np.linalg.solve(volume.affine, image.affine), numbers)
    assert np.abs(places - places.round()).max() < 0.01
    return volume.voxels[tuple(places.round().astype(int).T)].reshape(image.voxels.shape)


@pytest.fixture(scope="module")
def reference(trained, tmp_path_factory):
    """The prediction for the plainest file, its sizes, and its scores."""
    folder = tmp_path_factory.mktemp("reference")
    for kind, volume in zip(("images", "masks"), phantom(0), strict=True):
        write_nifti(folder / f"data/{kind}/c.nii", volume)
    predict(trained, folder / "data/images", folder / "out")
    scores = score_folder(folder / "out", examined(folder / "data"), silently, pytest.fail)
    assert 0.7 < scores["dice"].min() < 1
    mask = np.asarray(nibabel.load(folder / "out/c.nii").dataobj)
    return mask, pl.read_csv(folder / "out/measurements.csv"), scores.select(SCORES).to_numpy()


orientations = st.tuples(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3))


@pytest.mark.parametrize("kind", UNITS)
@settings(max_examples=4)
@given(st.data(), orientations, orientations, st.tuples(*[st.integers(-15, 15)] * 3))
def test_every_file_gives_the_same_results(trained, reference, kind, data, first, second, tilt):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec(tilt, degrees=True).as_matrix()
    (image, mask), unit = phantom(0, turn @ AFFINE), data.draw(st.sampled_from(UNITS[kind]))
    mask_kind = data.draw(st.sampled_from(list(UNITS)[:7]))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = write(folder / "data/images/c", image.stored_as(*first), kind, unit)
        mask_unit = data.draw(st.sampled_from(UNITS[mask_kind]))
        write(folder / "data/masks/c", mask.stored_as(*second), mask_kind, mask_unit)
        dataset = examined(folder / "data")
        assert np.array_equal(loaded(dataset.cases[0]), (image.slices, mask.slices))
        assert dataset.cases[0].geometry.spacing == pytest.approx((1.5, 0.6, 0.8), 1e-4)

        predict(trained, path, folder / "out", as_dicom_seg=path.is_dir())
        wanted, sizes, scores = reference
        volumes = pl.read_csv(folder / "out/measurements.csv").select("^volume.*$").row(0)
        assert volumes == pytest.approx(sizes.select("^volume.*$").row(0), 1e-4)
        if path.is_dir():
            seg = highdicom.seg.segread(folder / "out/c.seg.dcm")
            assert seg.PatientID == "Secret"
            assert np.array_equal(classes_in_seg(seg, image), wanted)
            (folder / "out/c.seg.dcm").rename(folder / "c.seg.dcm")
        (written,) = (p for p in folder.glob("out/c.*") if p.suffix != ".img")
        assert b"Secret" not in written.read_bytes()
        assert np.array_equal(classes_at(read_by_another_library(written, unit), image), wanted)
        found = score_folder(folder / "out", dataset, silently, pytest.fail)
        assert found.select(SCORES).to_numpy() == pytest.approx(scores, 1e-3)


def classes_in_seg(seg, image):
    """With pydicom alone, from each frame's own position."""
    shared, mask = seg.SharedFunctionalGroupsSequence[0], np.zeros(image.voxels.shape, "u1")
    along, down = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    height, width = shared.PixelMeasuresSequence[0].PixelSpacing
    frames = pydicom.pixels.pixel_array(seg).reshape(-1, seg.Rows, seg.Columns)
    for frame, facts in zip(frames, seg.PerFrameFunctionalGroupsSequence, strict=True):
        places = np.argwhere(frame) @ [down * height, along * width]
        places += np.array(facts.PlanePositionSequence[0].ImagePositionPatient, float)
        voxels = nibabel.affines.apply_affine(np.linalg.inv(image.affine), places).round()
        number = facts.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        mask[tuple(voxels.astype(int).T)] = number
    return mask


@pytest.mark.parametrize("kind", ["ImageJ", "OME"])
def test_a_calibrated_tiff_is_the_same_volume(trained, reference, tmp_path, kind):
    options = {"imagej": True, "resolution": (1 / 800, 1 / 600)}
    facts = {"unit": "micron", "spacing": 1500}
    if kind == "OME":
        options, facts = {"ome": True}, {"PhysicalSizeX": 800, "PhysicalSizeY": 600}
        facts |= {"PhysicalSizeZ": 0.15, "PhysicalSizeZUnit": "cm"}
    voxels = phantom(0)[0].slices.astype("f4")
    tifffile.imwrite(tmp_path / "c.tif", voxels, metadata=facts | {"axes": "ZYX"}, **options)
    predict(trained, tmp_path / "c.tif", tmp_path / "out")
    with tifffile.TiffFile(tmp_path / "out/c.tif") as written:
        assert np.array_equal(written.asarray().T, reference[0])
        sizes = written.imagej_metadata["spacing"], *1 / np.array(written.pages[0].resolution)
    assert sizes == pytest.approx((1.5, 0.8, 0.6))


def test_a_prediction_keeps_both_forms_and_a_voxel_has_the_matrixs_volume(trained, tmp_path):
    sheared = RAS @ AFFINE
    sheared[:3, 3], sheared[1, 2] = (5, 6, 7), 0.4
    image = nibabel.Nifti1Image(phantom(0)[0].voxels, None)
    image.header.set_qform(RAS @ AFFINE, "scanner")
    image.header.set_sform(sheared, "mni")
    image.header["descrip"] = "Secret"
    image.to_filename(tmp_path / "c.nii")
    predict(trained, tmp_path / "c.nii", tmp_path / "out")
    written = nibabel.load(tmp_path / "out/c.nii")
    for form in ("get_qform", "get_sform"):
        (found, code), (wanted, own) = (getattr(e.header, form)(True) for e in (written, image))
        assert code == own and np.array_equal(found, wanted)
    volume = pl.read_csv(tmp_path / "out/measurements.csv")["volume_class_1"].item()
    assert volume == pytest.approx((written.get_fdata() == 1).sum() * 0.8 * 0.6 * 1.5)
    assert not written.header["descrip"].item()


@pytest.mark.parametrize("kind", [".nii.gz", ".nrrd", "series"])
def test_a_cine_gets_a_mask_for_each_time_point(trained, reference, tmp_path, kind):
    still = phantom(0)[0].voxels
    empty = np.minimum(still, phantom(0)[0].voxels.clip(-1000, 0))
    path = write(tmp_path / "cine", Volume(np.stack([still, empty, still], 3)), kind, "mm")
    predict(trained, path, tmp_path / "out", as_dicom_seg=kind == "series")
    if kind == ".nrrd":
        masks = np.moveaxis(nrrd.read(str(tmp_path / "out/cine.nrrd"))[0], 0, 3)
    else:
        masks = nibabel.load(tmp_path / "out/cine.nii.gz").get_fdata()
    assert np.array_equal(masks[..., 0], reference[0]) and np.array_equal(
        masks[..., 2], reference[0]
    )
    assert np.count_nonzero(masks[..., 1]) < 0.1 * np.count_nonzero(reference[0])
    rows = pl.read_csv(tmp_path / "out/measurements.csv")["frame"]
    assert rows.to_list() == ["cine_0001", "cine_0002", "cine_0003"]
    assert len(list(tmp_path.glob("out/*.seg.dcm"))) == (3 if kind == "series" else 0)


def test_a_seg_is_written_only_when_asked_and_is_read_back(trained, reference, tmp_path):
    image, mask = phantom(0)
    for file in write_series(tmp_path / "data/c/ct", image):
        data = pydicom.dcmread(file)
        del data.StudyInstanceUID, data.FrameOfReferenceUID, data.SliceThickness
        data.save_as(file)
    write_nifti(tmp_path / "data/c/mask.nii", mask)
    predict(trained, tmp_path / "data", tmp_path / "plain")
    assert sorted(path.name for path in tmp_path.glob("plain/*")) == [
        "ct.nii.gz",
        "measurements.csv",
    ]
    predict(trained, file, tmp_path / "out", as_dicom_seg=True)
    (tmp_path / "out/ct.nii.gz").unlink()
    scores = score_folder(tmp_path / "out", examined(tmp_path / "data"), silently, pytest.fail)
    assert scores.select(SCORES).to_numpy() == pytest.approx(reference[2], 1e-3)
    with pytest.raises(InputError, match="holds no DICOM image"):
        predict(trained, write_nifti(tmp_path / "c.nii", image), tmp_path / "no", as_dicom_seg=True)
