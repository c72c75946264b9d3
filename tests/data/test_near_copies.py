import numpy as np
import pytest
from conftest import backlog, examined, init, save
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from capsbench.data.builtin import simulated_folder
from capsbench.data.duplicates.likeness import near_copy_pairs
from capsbench.data.duplicates.thumbnails import thumbnails_of
from capsbench.data.loading import load_dataset
from capsbench.data.splits.folds import split_dataset
from capsbench.data.splits.settings import Split


def scan(seed):
    """Tissue with speckle, in a fan and under a caption that all scans share."""
    random, (y, x) = np.random.default_rng(seed), np.indices((120, 150))
    tissue = 90 + 900 * gaussian_filter(random.normal(size=y.shape), 9)
    image = (tissue * gaussian_filter(random.rayleigh(0.8, y.shape), 1)) * (abs(x - 75) < y + 20)
    image[2:8, 4:40:3] = 255
    return image.clip(0, 255).astype("u1")


def copies(images):
    thumbnails = [thumbnails_of(np.asarray(image, "f4")) for image in images]
    return near_copy_pairs(thumbnails, np.arange(len(images)))


def write_scans(folder, scans):
    for name, image in scans.items():
        save(folder / "images" / name, image)
        save(folder / "masks" / f"{name[:-4]}.png", np.pad(np.ones_like(image)[20:, 20:], 10))
    return init(folder, "--one-file-a-patient")


@settings(max_examples=15)
@given(st.lists(st.integers(0, 7), min_size=4, max_size=4), st.floats(0.7, 1.3), st.floats(0.7, 2))
def test_a_cropped_resized_and_brightened_copy_is_found_and_nothing_else(cuts, gamma, zoom):
    copy = Image.fromarray(scan(0)[cuts[0] : 120 - cuts[1], cuts[2] : 150 - cuts[3]])
    copy = np.asarray(copy.resize((int(150 * zoom), int(120 * zoom)))) ** gamma
    assert copies([*map(scan, range(12)), copy]) == [(0, 12)]


@settings(max_examples=25)
@given(st.sampled_from([None, *Image.Transpose]), st.integers(-180, 180), st.floats(0.8, 1))
def test_a_mirrored_turned_and_zoomed_copy_is_found_and_nothing_else(flip, angle, kept):
    copy = Image.fromarray(scan(0)).rotate(angle, Image.Resampling.BILINEAR)
    copy = copy.crop((0, 0, round(150 * kept), round(120 * kept))).resize(copy.size)
    copy = copy if flip is None else copy.transpose(flip)
    assert copies([*map(scan, range(12)), copy]) == [(0, 12)]


@pytest.mark.parametrize(
    "kept", [np.s_[36:, 45:], np.s_[18:102, 22:128], np.s_[:, 50:], np.s_[:80]]
)
def test_a_copy_that_lacks_a_third_of_a_side_is_found(kept):
    assert copies([scan(0)[kept], *map(scan, range(12))]) == [(0, 1)]


@pytest.mark.parametrize(("kept", "least"), [(0.4, 17), (0.5, 20), (0.6, 20)])
def test_small_crops_are_found_in_a_crowd(kept, least):
    random, crops = np.random.default_rng(0), []
    height, width = round(120 * kept), round(150 * kept)
    for seed in range(20):
        top, left = random.integers(120 - height), random.integers(150 - width)
        crop = scan(seed)[top : top + height, left : left + width] ** 0.8
        crops.append(np.rot90(crop[::-1] if seed % 3 else crop, seed))
    found = set(copies([*crops, *map(scan, range(300))]))
    assert len(found) >= least and found <= {(n, n + 20) for n in range(20)}


@pytest.mark.parametrize("kept", [np.s_[:, 40:115], np.s_[55:115]])
def test_half_an_image_that_was_stretched_to_the_whole_is_found(kept):
    stretched = [Image.fromarray(scan(seed)[kept]).resize((150, 120)) for seed in range(5)]
    assert sorted(copies([*stretched, *map(scan, range(100))])) == [(n, n + 5) for n in range(5)]


def test_images_that_share_only_opposite_corners_are_no_copies():
    images = [scan(seed) for seed in range(12)]
    images[0][:42, :52] = images[1][-42:, -52:]
    assert not copies(images)


def test_a_patch_that_many_images_share_links_none_of_them(monkeypatch):
    monkeypatch.setattr("capsbench.data.duplicates.matching.CELL", 20)
    images = [scan(seed) for seed in range(30)]
    for image in images:
        image[80:, :40] = scan(99)[80:, 50:90]
    assert copies([*images, images[0][::-1]]) == [(0, 30)]


def test_pairs_that_an_earlier_method_cached_are_not_reused(tmp_path, monkeypatch):
    scans = {f"p{n}.png": scan(n + 40) for n in range(4)} | {"q.png": scan(40)[50:110, 40:115]}
    with monkeypatch.context() as earlier:
        earlier.setattr("capsbench.data.duplicates.likeness.VERSION", 2)
        earlier.setattr("capsbench.data.duplicates.likeness.near_copy_pairs", lambda *_: [])
        assert not write_scans(tmp_path / "d", scans)[0].near_copies
    assert examined(tmp_path / "d").near_copies == (("p0", "q"),)


@pytest.mark.parametrize("shape", ["ellipse", "rectangle"])
def test_plain_shapes_that_could_be_aligned_are_no_copies(shape):
    images = [Image.new("L", (128, 128)) for _ in range(12)]
    for n, image in enumerate(images):
        getattr(ImageDraw.Draw(image), shape)((9 + 3 * n, 40 - n, 60 + 5 * n, 80 + 3 * n), 200)
    assert not copies(images)


def test_images_without_any_keypoint_are_no_copies():
    assert not copies([np.indices((9, 300))[0], np.indices((2, 2))[1]])


def test_near_copies_are_named_and_no_split_separates_them(tmp_path):
    scans = {f"p{n}.png": scan(n) for n in range(6)}
    dataset, notes = write_scans(
        tmp_path / "d", scans | {"q.png": scan(0)[20:, ::-1], "r.jpg": np.rot90(scan(1))}
    )
    assert dataset.near_copies == (("p0", "q"), ("p1", "r")) and "p1 and r" in notes
    for seed in range(10):
        for fold in split_dataset(dataset, Split(folds=2, seed=seed)):
            side = {case.name: part for part, cases in fold.parts.items() for case in cases}
            assert side["p0"] == side["q"] and side["p1"] == side["r"]
    (tmp_path / "d/dataset.yaml").write_text("link_near_copies: false")
    assert not examined(tmp_path / "d").near_copies


@pytest.mark.parametrize(
    "extra",
    ["also_test: {other: {data: other}}", "transfer: {from: {data: other, split: {folds: 2}}}"],
)
def test_near_copies_do_not_cross_between_datasets(tmp_path, extra):
    write_scans(tmp_path / "own", {f"p{n}.png": scan(n) for n in range(5)})
    (tmp_path / "new.yaml").unlink()
    others = {f"s{n}.png": scan(n + 10) for n in range(6)}
    write_scans(tmp_path / "other", others | {f"c{n}.png": scan(n)[2:, :3:-1] for n in range(5)})
    (tmp_path / "study.yaml").write_text(
        f"name: s\ndata: own\nsplit: {{folds: 2}}\nmethods: {{a: {{model: unet_fast}}}}\n{extra}"
    )
    planned = backlog(tmp_path / "study.yaml")
    crossing = [
        each
        for each in planned.evaluations.values()
        if each.cases[0].name[0] != each.source.training[0].name[0] or each.source.parent
    ]
    assert crossing
    for evaluation in crossing:
        trial = evaluation.source.parent or evaluation.source
        seen = {case.name.replace("c", "p") for case in trial.training + trial.validation}
        assert not seen & {case.name.replace("c", "p") for case in evaluation.cases}


def test_the_simulator_raises_no_false_alarm():
    assert not load_dataset("ivus20", simulated_folder("ivus20")).near_copies
