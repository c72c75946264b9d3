import numpy as np
import polars as pl
import pydicom
import pytest
from conftest import STUDY, cli, examined, predict, ring, run_in_process, write_dataset, write_dicom
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image

from capsbench import InputError
from capsbench.ivus.contours import fill_contour
from capsbench.prediction import inputs
from capsbench.prediction.choosing import choose_trials
from capsbench.prediction.writing import contours
from capsbench.preparation import reading


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    write_dataset(folder / "data")
    text = STUDY.replace("steps: 20", "steps: 200").replace(
        "match: capsnet", "widths: [4, 6], lr: 1e-2"
    )
    (folder / "study.yaml").write_text(text.replace("[2, 3]", "[2, 3], lr: 1e-8"))
    return run_in_process(folder / "study.yaml")


def test_one_fold_gives_the_masks_that_the_study_scored(results, tmp_path):
    data = results.folder.parents[1] / "data"
    done = cli(
        "predict", results.folder, data, "--method", "unet", "--fold", 1, "--to", tmp_path / "new"
    )
    assert done.returncode == 0 and "not for clinical use" in done.stdout, done.stderr
    assert (
        cli("score", tmp_path / "new", "--data", data, "--to", tmp_path / "s.parquet").returncode
        == 0
    )
    both = results.frames.filter(method="unet", fold=1).join(
        pl.read_parquet(tmp_path / "s.parquet"), on=["frame", "class"]
    )
    assert len(both) == 18 and both["dice"].equals(both["dice_right"])


def test_the_winners_ensemble_measures_a_pullback_and_copies_no_patient_field(results, tmp_path):
    images, truths = map(np.stack, zip(*(ring(seed) for seed in (901, 902)), strict=True))
    file = write_dicom(tmp_path / "pullback.dcm", images.repeat(2, 2), centimetres=(0.01, 0.005))
    done = cli("predict", results.folder, file, "--to", tmp_path / "new")
    assert "2 networks of unet" in done.stdout, done.stderr
    table = pl.read_csv(tmp_path / "new/measurements.csv")
    assert table["frame"].to_list() == ["pullback_0001", "pullback_0002"] and set(
        table["unit"]
    ) == {"mm2"}
    assert table["lumen_area"].to_list() == pytest.approx((truths == 1).sum((1, 2)) * 0.01, rel=0.2)
    assert table["plaque_burden"].to_list() == pytest.approx(
        (1 - table["lumen_area"] / table["vessel_area"]).to_list()
    )
    assert Image.open(tmp_path / "new/pullback_0001.png").size == (60, 24)
    outputs = [file.read_bytes() for file in (tmp_path / "new").rglob("*.*")]
    assert len(outputs) == 5 and not any(
        b"Secret" in text for text in [*outputs, done.stdout.encode()]
    )


def predicted(results, images, to):
    """The warnings, and each written file's content."""
    warnings = predict(results, images, to, "unet")
    return warnings, {
        file.relative_to(to).as_posix(): file.read_bytes() for file in to.rglob("*.*")
    }


def test_only_frames_that_find_no_room_are_decoded_twice(results, tmp_path, monkeypatch):
    file = write_dicom(tmp_path / "pullback.dcm", np.stack([ring(seed)[0] for seed in range(5)]))
    read, places = inputs.read_scan, []
    for module in (inputs, reading):
        monkeypatch.setattr(module, "read_scan", lambda f: places.append(f.frame) or read(f))
    all_kept = predicted(results, file, tmp_path / "a")
    assert places == [0, 1, 2, 3, 4]
    monkeypatch.setattr(inputs, "CPU_BYTES", 3 * 4 * 16 * 16)
    assert predicted(results, file, tmp_path / "b") == all_kept
    assert places[5:] == [0, 1, 2, 3, 4, 3, 4]


@pytest.mark.parametrize("pattern", ["{}_mask.png", "masks/{}.png", "{}_drawn.png", "{}_gt.jpg"])
def test_masks_among_the_images_are_skipped_and_named(results, tmp_path, pattern):
    (tmp_path / "masks").mkdir()
    for seed, name in enumerate("ab"):
        image, mask = (Image.fromarray(each) for each in ring(seed))
        image.save(tmp_path / f"{name}.png")
        mask.point(lambda v: 255 * bool(v)).resize((600, 480), 0).save(
            tmp_path / pattern.format(name)
        )
    warnings, files = predicted(results, tmp_path, tmp_path / "new")
    assert {name for name in files if name.endswith(".png")} == {"a.png", "b.png"}
    assert warnings == [
        f"skipped 2 mask(s) among the images: {', '.join(map(pattern.format, 'ab'))}"
    ]
    warnings, files = predicted(results, tmp_path / pattern.format("a"), tmp_path / "one")
    assert len(files) == 3 and not warnings


def test_masks_are_skipped_under_any_mixture_of_names(results, tmp_path):
    (folder := tmp_path / "scans" / "masks").mkdir(parents=True)
    image, mask = (Image.fromarray(each) for each in ring(0))
    for name in ("masks/a.png", "b_mask.png"):
        mask.save(folder.parent / name)
    with pytest.raises(InputError, match="holds only masks"):
        predicted(results, folder.parent, tmp_path / "none")
    image.save(folder.parent / "a.png")
    (warning,), files = predicted(results, folder.parent, tmp_path / "new")
    assert warning.startswith("skipped 2 mask(s)") and "a.png" in files


@pytest.mark.parametrize("black_border", [0, 200])
def test_an_image_that_is_only_named_like_a_mask_is_segmented(results, tmp_path, black_border):
    for seed, name in enumerate(["t1.png", "t1_post.png"]):
        Image.fromarray(np.pad(ring(seed)[0], black_border)).save(tmp_path / name)
    warnings, files = predicted(results, tmp_path, tmp_path / "new")
    assert {"t1.png", "t1_post.png"} <= set(files) and "skipped" not in str(warnings)


def test_validation_dice_only_ranks_settings_that_share_their_frames(study):
    results = run_in_process(study("grid: {split.images: [4, 6]}"))
    assert results.plan.cells[choose_trials(results, None, None, None).cell].setting == "images 6"
    results = run_in_process(study("grid: {split.seed: [0, 1]}"))
    with pytest.raises(InputError, match="choose --cell 0 for seed 0; 1 for seed 1"):
        choose_trials(results, "unet", None, None)


def test_bad_input_writes_nothing(results, tmp_path):
    (tmp_path / "a.png").write_text("no picture")
    for options, message in [
        (["--to", tmp_path / "new"], "a.png: not a PNG"),
        (["--to", tmp_path], "already exists"),
        (["--to", tmp_path / "new", "--method", "unnet"], "did you mean 'unet'"),
    ]:
        done = cli("predict", results.folder, tmp_path, *options)
        assert done.returncode == 2 and message in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


@given(arrays(bool, (6, 7)))
def test_contours_enclose_exactly_their_region(region):
    rebuilt = np.zeros_like(region)
    for _, points in contours([("a", region)]).group_by("contour"):
        rebuilt ^= fill_contour(points.select("x", "y").to_numpy(), region.shape)
    assert np.array_equal(rebuilt, region)


def test_contours_are_numbered_from_the_longest_and_hold_each_point_once():
    mask = np.zeros((9, 12), np.uint8)
    mask[0, 0] = mask[2:7, 3:9] = mask[8, 9:] = 1
    found = contours([("a", mask == 1)])
    lengths = found.group_by("contour", maintain_order=True).len().rows()
    assert lengths == [(1, 22), (2, 8), (3, 4)] and not found.is_duplicated().any()
    assert set(found.tail(4).select("x", "y").rows()) == {(0.5, 1), (1, 0.5), (1.5, 1), (1, 1.5)}


def test_files_on_another_scale_are_refused(results, tmp_path):
    Image.fromarray(ring(0)[0]).save(tmp_path / "usual.png")
    Image.fromarray(16 * ring(1)[0].astype("u2")).save(tmp_path / "twelve_bits.png")
    with pytest.raises(InputError, match=r"twelve_bits.png and files like it have intensities"):
        predicted(results, tmp_path, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_one_scan_that_stands_out_is_named_but_not_a_blank_or_dark_picture(results, tmp_path):
    usual = ring(0)[0].astype("f4") / 255
    scans = {"blank": 0 * usual + 0.3, "raw": 255 * usual, "a": usual, "b": usual}
    for name, image in scans.items():
        np.save(tmp_path / f"{name}.npy", image)
    Image.fromarray(ring(0)[0] // 8).save(tmp_path / "dark.png")
    (warning,), _ = predicted(results, tmp_path, tmp_path / "new")
    assert warning.startswith("1 scan(s), such as raw, are far darker or brighter")


@pytest.mark.parametrize("named", ["", "scans", "scans/deep/er/still", "scans/deep/er/still/a.dcm"])
@pytest.mark.parametrize(("listed", "pixel"), [("", 0.02 * 0.04), ("0.1", 0.1 * 0.2), ("1 x 3", 3)])
def test_pixels_have_the_size_that_check_finds(results, tmp_path, named, listed, pixel):
    (folder := tmp_path / "d/scans/deep/er/still").mkdir(parents=True)
    image, mask = ring(0)
    header = pydicom.dcmread(write_dicom(folder / "a.dcm", image))
    header.PixelAspectRatio = [2, 1]
    header.save_as(folder / "a.dcm")
    Image.fromarray(mask).save(tmp_path / "d/drawn.png")
    (tmp_path / "d/dataset.yaml").write_text("spacing_mm: 0.02")
    (tmp_path / "d/manifest.csv").write_text(
        f"image,mask,patient,spacing_mm\nscans/deep/er/still/a.dcm,drawn.png,p,{listed}"
    )
    assert np.prod(examined(tmp_path / "d").cases[0].geometry.spacing) == pytest.approx(pixel)
    predicted(results, tmp_path / "d" / named, tmp_path / "new")
    (row,) = pl.read_csv(tmp_path / "new/measurements.csv").iter_rows(named=True)
    pixels = np.count_nonzero(np.array(Image.open(tmp_path / "new/a.png")) == 1)
    assert (row["lumen_area"], row["unit"]) == (pytest.approx(pixels * pixel), "mm2")
