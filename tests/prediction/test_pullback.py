"""`predict --report`, on a phantom whose geometry is known."""

import html
import re
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from conftest import ring, run_in_process, write_dicom, write_study
from hypothesis import given
from hypothesis import strategies as st

from capsbench.cli.networks import predict
from capsbench.data.scan import Geometry, ScanFiles
from capsbench.ivus.pullback import Section
from capsbench.prediction.packed import PackedMask
from capsbench.prediction.recordings import Segmented, recordings
from capsbench.reporting.pullback import write_pages
from capsbench.store.plan import DataSummary

PIXEL = 0.04


def summary(*classes):
    return DataSummary("real", 1, 1, classes, (0, 1, 2), "mm", "", None)


def ellipse(radii, spacing=(PIXEL, PIXEL), shape=(160, 160), centre=0.3, angle=0.0):
    y, x = (
        (np.arange(side) - side / 2) * size - centre
        for side, size in zip(shape, spacing, strict=True)
    )
    turned = (x + 1j * y[:, None]) * np.exp(1j * angle)
    return np.hypot(turned.real / radii[0], turned.imag / radii[1]) < 1


def motorised(path, pixels, **tags):
    file = pydicom.dcmread(write_dicom(path, pixels, centimetres=(PIXEL / 10,) * 2))
    file.update(tags)
    file.save_as(path)
    return path


def measures(page):
    rows = re.findall(r'<td class="l">([^<]*)</td><td class="r">([\d.,]*)</td>', page.read_text())
    return {html.unescape(name): float(value.replace(",", "")) for name, value in rows}


@given(st.floats(0.6, 2), st.floats(0.6, 2), st.floats(0, 3), st.sampled_from([0.04, 0.06]))
def test_an_ellipse_has_its_area_and_its_axes(a, b, angle, height):
    section = Section.of(ellipse((a, b), (height, PIXEL), angle=angle), (height, PIXEL))
    assert section.area == pytest.approx(np.pi * a * b, rel=0.02)
    assert section[1:] == pytest.approx((2 * min(a, b), 2 * max(a, b)), abs=height)


def test_a_phantoms_page_has_its_true_measures(tmp_path):
    """A vessel of radius 2.5 mm. Its lumen narrows in a cone from 2 to 1 mm, at 8 of 20 mm."""
    positions = np.r_[0, 0, np.linspace(0, 20, 81), 20]
    radii = np.interp(positions, [4, 8, 12], [2, 1, 2])
    masks = np.array([2 * ellipse((2.5, 2.5)) - ellipse((r, r)) for r in radii], np.uint8)
    tags = {"IVUSPullbackStartFrameNumber": 3, "IVUSPullbackStopFrameNumber": 83}
    path = motorised(tmp_path / "run.dcm", masks * 100, IVUSPullbackRate=0.5, FrameTime=500, **tags)
    geometry = Geometry(masks.shape[1:], (PIXEL, PIXEL))
    scans = [
        Segmented(f"run_{n + 1:04d}", ScanFiles((path,), n), geometry, PackedMask(mask))
        for n, mask in enumerate(masks)
    ]
    write_pages(summary("lumen", "wall"), [], None, tmp_path, scans)
    found, lumen = measures(tmp_path / "run.html"), np.pi * (4 * 12 + 8 * 7 / 3)
    true = {
        "position": 8,
        "length": 20,
        "minimum lumen area": np.pi,
        "vessel area": 6.25 * np.pi,
        "mean vessel diameter": 5,
        "plaque burden": 84,
        "reference lumen area": 4 * np.pi,
        "area stenosis": 75,
        "lumen volume": lumen,
        "vessel volume": 125 * np.pi,
        "plaque volume": 125 * np.pi - lumen,
    }
    assert {name: found[name] for name in true} == pytest.approx(true, rel=0.01)
    assert found["least lumen diameter"] == pytest.approx(2, abs=PIXEL)


def test_numbered_files_make_one_pullback_for_each_patient():
    names = ["frame_01_0002_003", "frame_01_0005_003", "frame_02_0001_003", "x9", "x10", "x11"]
    patients = [None] * 4 + ["one"] * 2
    scans = [
        Segmented(name, ScanFiles((Path(f"{name}.png"),)), Geometry((8, 8)), None, patient)
        for name, patient in zip(names, patients, strict=True)
    ]
    found = {each.name: each.positions.tolist() for each in recordings(scans, 0.5)}
    assert found == {names[0]: [0, 1.5], names[2]: [0], "x9": [0], "x10": [0, 0.5]}


def test_a_volumes_page_has_each_classs_volume_and_keeps_names_as_text(tmp_path):
    mask = np.zeros((4, 8, 8), np.uint8)
    mask[1:3, 2:6, 2:6] = 1
    nibabel.save(nibabel.Nifti1Image(mask.T, np.diag([0.5, 1, 3, 1])), tmp_path / "v.nii")
    scan = Segmented(
        "<b>v",
        ScanFiles((tmp_path / "v.nii",)),
        Geometry(mask.shape, (3, 1, 0.5)),
        PackedMask(mask),
    )
    write_pages(summary("<i>$a$", "none"), [], None, tmp_path, [scan])
    assert measures(tmp_path / "<b>v.html") == {"<i>$a$": 48, "none": 0}
    assert not re.search("<[bi]>", (tmp_path / "<b>v.html").read_text())


def test_the_command_writes_one_page_that_loads_nothing_and_names_nobody(data, tmp_path):
    methods = {"net": {"model": "unet_res", "widths": [3, 3], "lr": 0.03}}
    results = run_in_process(
        write_study(tmp_path, methods, train={"steps": 60, "size": 16, "warmup": 0})
    )
    film = motorised(tmp_path / "film.dcm", np.array([ring(n)[0] for n in range(3)]))
    predict(str(results.folder), film, tmp_path / "new", report=True)
    (page,) = (tmp_path / "new").glob("*.html")
    text = page.read_text()
    assert measures(page)["length"] == 2 and "plaque volume" not in text
    assert "give --frame-spacing-mm" in text and "not for clinical use" in text
    assert set(re.findall(r'(?:src|href)="(\w+)', text)) == {"data"}
    assert "Secret" not in re.sub(r'base64,[^"]+', "", text)


def test_files_that_are_numbered_by_patient_make_no_pullback():
    names = ["patient01_ED", "patient02_ED", "Case_3_f1", "Case_3_f2", "Case_4_f1"]
    scans = [
        Segmented(name, ScanFiles((Path(f"{name}.png"),)), Geometry((8, 8)), None) for name in names
    ]
    assert [len(each.scans) for each in recordings(scans, None)] == [1, 1, 2, 1]


def test_a_lumens_time_points_are_not_laid_end_to_end(tmp_path):
    mask = np.ones((2, 8, 8), np.uint8)
    nibabel.save(nibabel.Nifti1Image(np.stack([mask.T] * 2, -1), np.eye(4)), tmp_path / "v.nii")
    geometry, files = Geometry(mask.shape, (1, 1, 1)), ScanFiles((tmp_path / "v.nii",))
    scans = [
        Segmented(f"v_{n}", files._replace(time=n), geometry, PackedMask(mask)) for n in range(2)
    ]
    write_pages(summary("lumen", "wall"), [], None, tmp_path, scans)
    assert measures(tmp_path / "v.html") == {"lumen": 128, "wall": 0}
