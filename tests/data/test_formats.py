"""Frames as DICOM, NumPy and stacks; nnU-Net's layout; and `init` and `check`."""

import json
import shutil

import numpy as np
import pytest
from conftest import cli, examined, loaded, read_image, ring, write_dicom
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

import capsbench
from capsbench import InputError
from capsbench.data.formats.decoders import read_spacing
from capsbench.discovery.choices import Choices
from capsbench.discovery.starter import write_starter
from capsbench.files import silently
from capsbench.metrics.outside import score_folder


@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, min_side=5, max_side=9)))
def test_every_encoding_gives_the_same_picture(tmp_path, grey):
    Image.fromarray(grey).save(tmp_path / "a.png")
    deep, colours = grey.astype(np.uint16) * 257, np.stack([grey] * 3, -1)
    for number, array in enumerate(
        [grey, deep, colours, grey[None], grey[..., None], grey.astype("f4") / 255]
    ):
        np.save(tmp_path / f"{number}.npy", array)
    files = [
        *tmp_path.glob("*.npy"),
        write_dicom(tmp_path / "two.dcm", grey),
        write_dicom(tmp_path / "one.DCM", 255 - grey, "MONOCHROME1"),
        write_dicom(tmp_path / "IM0001", 65535 - deep, "MONOCHROME1", bits=16),
        write_dicom(tmp_path / "1.2.840.5", colours, "RGB"),
    ]
    assert all(np.array_equal(read_image(file), read_image(tmp_path / "a.png")) for file in files)


def pullback(folder, masks):
    images, truths = map(np.stack, zip(*map(ring, range(3)), strict=True))
    write_dicom(folder / "run.dcm", images, centimetres=(0.002, 0.005))
    pages = [Image.fromarray(mask) for mask in truths]
    pages[0].save(folder / "masks.tif", save_all=True, append_images=pages[1:])
    np.save(folder / "masks.npy", truths.astype(int))
    pages[1].save(folder / "second.png")
    (folder / "manifest.csv").write_text(f"image,patient,mask,frame\nrun.dcm,007,{masks}\n")
    return images, truths


@pytest.mark.parametrize(
    ("masks", "numbers"),
    [
        ("masks.tif", [1, 2, 3]),
        ("masks.npy", [1, 2, 3]),
        ("masks.npy,3", [3]),
        ("second.png,2", [2]),
    ],
)
def test_a_pullback_gives_each_frame_with_its_spacing(tmp_path, masks, numbers):
    images, truths = pullback(tmp_path, masks)
    frames = examined(tmp_path).cases
    assert [(f.name, f.geometry.spacing) for f in frames] == [
        (f"run_{n:04d}", (0.02, 0.05)) for n in numbers
    ]
    for frame, number in zip(frames, numbers, strict=True):
        image, mask = loaded(frame)
        assert np.array_equal(np.rint(255 * image), images[number - 1]) and np.array_equal(
            mask, truths[number - 1]
        )


@pytest.mark.parametrize("masks", ["second.png", "second.png,0", "second.png,4"])
def test_one_mask_for_a_pullback_needs_its_frame_number(tmp_path, masks):
    pullback(tmp_path, masks)
    with pytest.raises(
        InputError, match=r"manifest.csv:2: .* from 1 to 3, in a column named frame"
    ):
        examined(tmp_path)


def test_unusable_files_are_named(tmp_path):
    whole = write_dicom(tmp_path / "cut.dcm", ring(0)[0])
    assert read_spacing(whole) is None
    whole.write_bytes(whole.read_bytes()[:-100])
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.uint8, (32768, 32768))
    np.save(tmp_path / "last.npy", np.zeros((40, 48, 12), np.uint8))
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(ring(0)[0]).save(tmp_path / "turned.jpg", exif=exif)
    for name, cause in [
        ("cut.dcm", "cannot be read"),
        ("objects.npy", "cannot be read"),
        ("huge.npy", "limit of"),
        ("turned.jpg", "EXIF"),
        ("last.npy", "frames may come last"),
    ]:
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_image(tmp_path / name)


def test_frames_on_another_grey_scale_are_refused(data):
    np.save(data / "images/p0_0.npy", np.array(Image.open(data / "images/p1_0.png"), "f4"))
    listing = data / "manifest.csv"
    listing.write_text(listing.read_text().replace("images/p0_0.png", "images/p0_0.npy"))
    with pytest.raises(InputError, match=r"different scales: .*\(uint8\).*p0_0.npy \(float32\)"):
        examined(data)


def test_predictions_counted_from_zero_are_refused(tmp_path):
    _, truths = pullback(tmp_path, "second.png,2")
    (tmp_path / "theirs").mkdir()
    for number, mask in enumerate(truths):
        Image.fromarray(mask).save(tmp_path / f"theirs/run_{number:04d}.png")
    with pytest.raises(InputError, match="counted from 1"):
        score_folder(tmp_path / "theirs", examined(tmp_path), silently, print)


def test_check_lists_problems_of_every_kind_at_once(data):
    (data / "images/p0_0.png").unlink()
    Image.new("L", (5, 5)).save(data / "masks/p1_0.png")
    Image.new("L", (30, 24), 7).save(data / "masks/p2_0.png")
    shutil.copy(data / "images/p3_0.png", data / "images/p4_0.png")
    with (data / "manifest.csv").open("a") as manifest:
        manifest.write("images/a.png,masks/a.png,\n")
    done = cli("check", data)
    assert done.returncode == 2 and "5 problems" in done.stderr
    for words in ("no patient", "No such file", "is 5 x 5", "values 7", "same pixels"):
        assert words in done.stderr


def test_check_summarises_and_draws(data, tmp_path):
    done = cli("check", data, "--json", "--overlays", tmp_path / "sheet.png")
    facts = json.loads(done.stdout)
    images, masks = (
        np.stack([Image.open(f) for f in data.glob(f"{k}/*")]) for k in ("images", "masks")
    )
    assert (facts["frames"], facts["patients"]) == (18, 6)
    assert facts["pixels"] == {"lumen": (masks == 1).sum(), "wall": (masks == 2).sum()}
    assert facts["mean_intensity"] == pytest.approx(images.mean() / 255)
    assert Image.open(tmp_path / "sheet.png").width > 500


def test_contours_in_a_folder_and_check_counts_those_that_cross(data, tmp_path):
    shutil.rmtree(data / "masks")
    (data / "masks").mkdir()
    (data / "manifest.csv").unlink()
    for image in data.glob("images/*"):
        right = 28 if image.stem.endswith("0") else 18
        (data / f"masks/lum_{image.stem}.txt").write_text(f"10,8\n{right},8\n{right},16\n10,16")
        (data / f"masks/med_{image.stem}.txt").write_text("5,4\n25,4\n25,20\n5,20")
    write_starter(data, tmp_path / "study.yaml", Choices(patient="p."), silently)
    assert "Note: 6 frame(s) whose lumen contour crosses" in cli("check", data).stdout


@pytest.fixture
def bare(data):
    (data / "manifest.csv").unlink()
    return data


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (None, "'\\^\\[\\^_/\\]\\+' would give 6"),
        ("(", "not a regular"),
        ("p[0-4]", "no patient in 'p5_0'"),
        (".*", "its own patient"),
    ],
)
def test_init_never_guesses_the_patients(bare, tmp_path, pattern, message):
    with pytest.raises(InputError, match=message):
        write_starter(bare, tmp_path / "study.yaml", Choices(patient=pattern), silently)
    assert not (bare / "manifest.csv").exists() and not (tmp_path / "study.yaml").exists()


def test_init_pairs_masks_writes_a_study_and_replaces_nothing(bare, tmp_path):
    (bare / "masks/p0_0.png").rename(bare / "masks/p0_0_mask.PNG")
    for litter in ("images/._p0_0.png", "images/Thumbs.db", "masks/notes.txt"):
        (bare / litter).write_text("litter")
    assert cli("init", "data", "--patient", r"p(\d)", cwd=tmp_path).returncode == 0
    assert set(examined(bare).by_patient) == set("012345")
    assert len(capsbench.plan(tmp_path / "study.yaml", out=tmp_path)) == 12
    assert "already exists" in cli("init", "data", cwd=tmp_path).stderr


def test_nnunets_layout_is_read_but_split_only_once_patients_are_known(bare, study, tmp_path):
    (bare / "dataset.yaml").unlink()
    (bare / "images").rename(bare / "imagesTr")
    (bare / "masks").rename(bare / "labelsTr")
    for image in list(bare.glob("imagesTr/*")):
        image.rename(image.with_stem(f"{image.stem}_0000"))
    facts = {"labels": {"background": 0, "core": 1, "rim": 2}, "file_ending": ".png"}
    (bare / "dataset.json").write_text(json.dumps(facts))
    assert examined(bare).classes == ("core", "rim")
    with pytest.raises(InputError, match="which images belong to the same patient"):
        capsbench.plan(study())
    write_starter(bare, tmp_path / "new.yaml", Choices(patient="^[^_]+"), silently)
    dataset = examined(bare)
    assert (len(dataset.by_patient), dataset.classes) == (6, ("core", "rim"))
    assert (
        cli("score", bare / "labelsTr", "--data", bare, "--to", tmp_path / "s.parquet").returncode
        == 0
    )
