"""DICOM series as hospitals export them, with each kind of mask."""

import shutil
from unittest.mock import patch

import highdicom
import numpy as np
import pydicom
import pytest
from conftest import backlog, examined, init, init_as_advised, loaded, save
from phantoms import (
    AFFINE,
    Volume,
    new_dicom,
    phantom,
    write_nifti,
    write_series,
    write_structures,
)
from pydicom import uid
from pydicom.sr.codedict import codes

from capsbench import InputError
from capsbench.data.loading import load_dataset
from capsbench.data.reading import read_scan
from capsbench.data.scan import ScanFiles


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


def is_the_phantoms(dataset, count=2):
    wanted = [[each.slices for each in phantom(seed)] for seed in range(count)]
    return np.array_equal([loaded(case) for case in dataset.cases], wanted)


@pytest.mark.parametrize(
    ("series", "mask"),
    [
        ("case{}/dicom", "case{}/mask.nii.gz"),
        ("case{}", "case{}/label.nii"),
        ("images/case{}", "masks/case{}.nii"),
        ("scans/case{}/2020/CT", "labels/case{}_gt.nii"),
    ],
)
def test_a_series_is_one_volume_with_a_volume_as_its_mask(folder, series, mask):
    for seed in range(2):
        image, truth = phantom(seed)
        write_series(folder / series.format(seed), image, f"Secret{seed}")
        write_nifti(folder / mask.format(seed), truth)
    dataset = init(folder)[0]
    assert is_the_phantoms(dataset) and list(dataset.by_patient) == ["patient_1", "patient_2"]
    assert "Secret" not in (folder / "manifest.csv").read_text()


def test_copies_scouts_and_reports_among_the_slices_change_nothing(folder):
    image = phantom(0)[0]
    files = write_series(folder, image, names="{}.dcm")
    shutil.copy(files[3], folder / "3 (1).dcm")
    scout = pydicom.dcmread(files[0])
    scout.ImageType, scout.ImageOrientationPatient = ["ORIGINAL", "LOCALIZER"], [1, 0, 0, 0, 0, 1]
    scout.save_as(folder / "scout.dcm")
    new_dicom(uid.BasicTextSRStorage).save_as(folder / "report.dcm", enforce_file_format=True)
    assert np.array_equal(read_scan(ScanFiles((folder,))).grey, image.slices)


def test_a_tilted_gantry_keeps_each_voxels_volume(folder):
    sheared = AFFINE.copy()
    sheared[1, 2] = 0.5
    write_series(folder, phantom(0, sheared)[0])
    geometry = read_scan(ScanFiles((folder,))).geometry
    assert geometry.spacing == (1.5, 0.6, 0.8) and geometry.grid.affine == pytest.approx(sheared)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("missing", r"IM\d+: lies 3 mm from the slice before it, IM\d+, but others are 1.5 mm"),
        ("no pixels", "{}: cannot be read"),
        ("no header", "{}: .*cut short"),
        ("twice", r"its series has 2 slice\(s\) at this position"),
        ("turned", "{}: has another orientation"),
    ],
)
def test_a_broken_series_is_refused_with_the_file_and_the_cause(folder, fault, cause):
    files = write_series(folder, phantom(0)[0])
    file = files[4 if fault == "missing" else -1]
    data = pydicom.dcmread(file)
    if fault == "missing":
        file.unlink()
    elif fault.startswith("no"):
        file.write_bytes(file.read_bytes()[: -200 if fault == "no pixels" else 420])
    elif fault == "twice":
        data.SOPInstanceUID = uid.generate_uid()
        data.save_as(folder / "again")
    else:
        data.ImageOrientationPatient = [0, 1, 0, 1, 0, 0]
        data.save_as(file)
    with pytest.raises(InputError, match=cause.format(file.name)):
        read_scan(ScanFiles((folder,)))


def test_a_step_that_changes_a_little_is_not_averaged(folder):
    for number, file in enumerate(write_series(folder, phantom(0)[0])[5:], start=1):
        (data := pydicom.dcmread(file)).ImagePositionPatient[2] += 0.25 * number
        data.save_as(file)
    with pytest.raises(InputError, match="unevenly spaced"):
        read_scan(ScanFiles((folder,)))


def test_a_series_in_two_folders_is_refused(folder):
    files = write_series(folder / "a", phantom(0)[0])
    (folder / "b").mkdir()
    for file in files[5:]:
        file.rename(folder / "b" / file.name)
    with pytest.raises(InputError, match="are parts of one series"):
        examined(folder)


def test_each_file_of_a_series_is_parsed_a_fixed_number_of_times(folder):
    image, mask = phantom(0, size=(20, 18, 60))
    for file, picture in zip(write_series(folder / "images", image), mask.slices, strict=True):
        save(folder / f"masks/{file.name}.png", picture)
    with patch("pydicom.dcmread", wraps=pydicom.dcmread) as parse:
        assert len(examined(folder).cases) == 1
    assert parse.call_count == 2 * 60


def write_pictures(folder, drawn=lambda number: True):
    for seed in range(2):
        image, mask = phantom(seed)
        files = write_series(folder / f"p{seed}/dicom", image, f"P{seed}", "{}.dcm")
        for number in filter(drawn, range(len(files))):
            save(folder / f"p{seed}/masks/{files[number].stem}.png", mask.slices[number])
    return folder


def test_a_picture_for_each_slice_makes_the_volumes_mask(folder):
    assert is_the_phantoms(init(write_pictures(folder))[0])
    (folder / "manifest.csv").unlink()
    frames = init(folder, "--slices-as-frames")[0]
    assert len(frames.cases) == 20 and not frames.has_volumes


def test_pictures_are_paired_with_slices_by_their_numbers(folder):
    for path in list(write_pictures(folder).glob("*/*/*")):
        number = int(path.stem)
        name = f"i{number:04d},0000b.dcm" if path.suffix == ".dcm" else f"liver_GT_{number:03d}.png"
        path.rename(path.with_name(name))
    assert is_the_phantoms(init(folder)[0])


@pytest.mark.parametrize(("answer", "number"), [("skip", 3), ("empty", 0)])
def test_slices_without_a_picture_are_ignored_or_empty(folder, answer, number):
    dataset = init(write_pictures(folder, lambda n: 0 < n < 8), f"--unmasked {answer}")[0]
    mask = loaded(dataset.cases[0])[1]
    assert (
        np.array_equal(mask[1:8], phantom(0)[1].slices[1:8]) and (mask[[0, 8, 9]] == number).all()
    )


def write_seg(path, files, regions, **options):
    sources = list(map(pydicom.dcmread, files))
    for source in sources:
        source.update(dict.fromkeys(["PatientName", "PatientBirthDate", "PatientSex", "StudyID"]))
        source.update(dict.fromkeys(["AccessionNumber", "StudyDate", "StudyTime"]))
    segments = [
        highdicom.seg.SegmentDescription(n, name, codes.SCT.Organ, codes.SCT.Organ, "MANUAL")
        for n, name in enumerate(["liver", "spleen"], start=1)
    ]
    uids, kind = [uid.generate_uid(), 1, uid.generate_uid(), 1], options.pop("kind", "BINARY")
    highdicom.seg.Segmentation(sources, regions, kind, segments, *uids, *"abcd").save_as(path)


@pytest.mark.parametrize("form", ["BINARY", "LABELMAP", "flipped and cropped"])
def test_a_seg_lands_on_its_series_in_a_flat_export(folder, form):
    for seed in range(2):
        image, mask = phantom(seed)
        files = write_series(folder, image, f"P{seed}", f"{seed}.{{}}.dcm")
        if form.isupper():
            write_seg(folder / f"x{9 - seed}.dcm", files, mask.slices, kind=form)
            continue
        part = mask.cropped((1, 2, 0), (18, 16, 9)).stored_as((0, 1, 2), (1, -1, -1))
        place = pydicom.dcmread(files[0]).FrameOfReferenceUID
        volume = highdicom.Volume(part.slices, part.affine[:, [2, 1, 0, 3]], "PATIENT", place)
        write_seg(folder / f"x{9 - seed}.dcm", files, volume)
    dataset = init(folder)[0]
    assert dataset.classes == ("liver", "spleen") and is_the_phantoms(dataset)
    assert "0.0.dcm#series" in (folder / "manifest.csv").read_text()


def test_two_readers_of_one_series_are_not_merged_unasked(folder):
    for seed in range(2):
        image, mask = phantom(seed)
        files = write_series(folder / f"p{seed}/ct", image, f"P{seed}")
        write_seg(folder / f"p{seed}/a.dcm", files, mask.slices)
    write_seg(folder / "p1/b.dcm", files, np.roll(mask.slices, 2, 2))
    message, dataset = init_as_advised(folder)
    assert "has the same segments as a.dcm" in message and is_the_phantoms(dataset)


def square(low, high, z):
    return np.array([[low, low, z], [high, low, z], [high, high, z], [low, high, z]])


def write_plans(folder):
    for seed in range(2):
        files = write_series(folder / f"p{seed}/ct", phantom(seed)[0], f"P{seed}")
        structures = {
            "Body" if seed else "BODY": [square(0.5, 15.5, z) for z in range(10)],
            "Ring": [square(*sides, z) for z in (3, 4) for sides in ((2.5, 12.5), (4.5, 10.5))],
            "Isocentre": [np.array([[5, 5, 5]])],
        }
        write_structures(folder / f"plans/{7 - seed}.dcm", structures, series=files)
    ring = np.zeros((10, 18, 20), bool)
    ring[3:5, 3:13, 3:13] = True
    ring[:, 5:11, 5:11] = False
    return ring


def test_a_structure_set_gives_classes_by_name_with_their_holes(folder):
    ring = write_plans(folder)
    message, dataset = init_as_advised(folder)
    assert "--wins Ring" in message and dataset.classes == ("BODY", "Ring")
    for case in dataset.cases:
        mask = loaded(case)[1]
        assert np.array_equal(mask == 2, ring) and np.count_nonzero(mask) == 15 * 15 * 10


def test_structures_can_be_chosen_and_renamed(folder):
    ring = write_plans(folder)
    with pytest.raises(InputError, match="no mask has a segment 'Rign'; choose from BODY, Ring"):
        init(folder, "--segment Rign")
    dataset = init(folder, "--segment ring=wall")[0]
    assert dataset.classes == ("wall",) and np.array_equal(loaded(dataset.cases[1])[1], ring)
    (folder / "dataset.yaml").write_text("classes: {1: wall}")
    with pytest.raises(InputError, match="the segments BODY, Ring are not among the classes"):
        load_dataset("d", folder)


def test_a_contour_beyond_the_last_slice_shows_an_incomplete_series(folder):
    files = write_series(folder / "ct", phantom(0)[0])
    write_structures(folder / "rs.dcm", {"a": [square(1.5, 9.5, z) for z in (8, 9)]}, series=files)
    files[-1].unlink()
    with pytest.raises(InputError, match=r"rs.dcm: a contour of 'a' lies on none of the slices"):
        examined(folder)


def test_a_patient_is_known_again_in_another_datasets_series(tmp_path):
    for name, people in (("own", "ABCD"), ("other", "XABCD")):
        for number, person in enumerate(people):
            image, mask = phantom(number + 10 * len(people))
            noise = np.random.default_rng([number, len(people)]).normal(0, 300, image.voxels.shape)
            image = Volume(noise.clip(-900, 900).astype("i2"))
            write_series(tmp_path / f"{name}/c{number}/ct", image, person)
            write_nifti(tmp_path / f"{name}/c{number}/mask.nii", mask)
        init(tmp_path / name)
    (tmp_path / "s.yaml").write_text(
        "data: own\nsplit: {folds: 2, test: {patients: 1}}\nalso_test: {b: {data: other}}\n"
        "methods: {m: {model: unet_fast}}"
    )
    plan = backlog(tmp_path / "s.yaml").plan
    own, further = (plan.splits[cell.trials[0].split].test for cell in plan.cells)
    follow_up = f"c{int(next(iter(own))[1]) + 1}/ct"
    assert list(further) == ["c0/ct", follow_up]
