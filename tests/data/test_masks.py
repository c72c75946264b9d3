"""Masks as outlines, soft edges, colours, channels and palettes; and ignored values."""

import numpy as np
import pytest
import tifffile
from conftest import examined, init, init_as_advised, loaded, ring, save, write_pairs
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy.ndimage import binary_dilation, binary_erosion, gaussian_filter

from capsbench import InputError
from capsbench.data.labels.outlines import fill_outlines, is_hollow
from capsbench.data.labels.values import count_values
from capsbench.files import silently
from capsbench.metrics.outside import score_folder
from capsbench.prediction.writing import write_masks

ONE_EACH = "--one-file-a-patient"
TRUTH = np.array([ring(number)[1] for number in range(4)])
COLOURS = np.uint8([[0, 0, 0], [250, 50, 83], [51, 221, 255]])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


def masks_of(dataset):
    return np.array([loaded(case)[1] for case in dataset.cases])


def outline(region):
    return region & ~binary_erosion(region, border_value=1)


def enlarged(image, shape):
    return Image.fromarray(image).resize(shape[::-1])


def disc(row, column, radius):
    return np.hypot(*(np.indices((90, 110)) - np.array([row, column])[:, None, None])) < radius


def test_outlines_stop_until_they_are_filled_or_kept(folder):
    write_pairs(folder, mask=lambda mask: outline(mask > 0))
    with pytest.raises(InputError, match=r"p0.png: is an outline.*--fill.*--keep-outlines"):
        examined(folder)
    assert np.array_equal(masks_of(init_as_advised(folder)[1]), TRUTH > 0)
    (folder / "dataset.yaml").write_text("outlines: keep")
    assert np.array_equal(masks_of(examined(folder))[0], outline(TRUTH[0] > 0))


@settings(max_examples=20)
@given(st.integers(25, 80), st.integers(25, 100), st.integers(20, 34), st.integers(0, 3))
def test_an_outline_with_a_gap_or_cut_by_the_edge_is_filled(row, column, radius, gap):
    region = disc(row, column, radius)
    line = outline(region)
    line[row - gap : row, :column] = False
    found = fill_outlines("m.png", line.astype("u1"), None) > 0
    assert (found != region).sum() < 0.02 * region.sum()


def test_nested_outlines_become_classes_and_an_open_one_is_named():
    inner, outer = disc(45, 50, 12), disc(45, 50, 30)
    lines = (outline(inner) + 2 * outline(outer)).astype("u1")
    assert np.array_equal(fill_outlines("m.png", lines, None), 2 * outer - inner)
    assert is_hollow(lines > 0) and not is_hollow(outer & ~inner) and not is_hollow(outer)
    with pytest.raises(InputError, match="within another of the same value"):
        fill_outlines("m.png", np.sign(lines), None)
    lines[:, :40] = 0
    with pytest.raises(InputError, match=r"m.png: its outline has too wide a gap"):
        fill_outlines("m.png", lines, None)


@pytest.mark.parametrize(("suffix", "blur"), [(".jpg", 0), (".png", 0.6)])
def test_soft_masks_are_refused_and_right_with_a_threshold(folder, suffix, blur):
    write_pairs(folder, mask=lambda m: gaussian_filter(np.uint8(m > 0) * 255, blur), suffix=suffix)
    message, dataset = init_as_advised(folder, ONE_EACH)
    assert "--threshold" in message and (masks_of(dataset) != (TRUTH > 0)).mean() < 0.005


@pytest.mark.parametrize(("values", "cause"), [([0, 1, 2], "empty it"), ([0, 120, 255], "grey")])
def test_a_threshold_loses_no_class(folder, values, cause):
    def large(array):
        return array.repeat(3, 0).repeat(3, 1)

    with pytest.raises(InputError, match=cause):
        init(write_pairs(folder, large, lambda mask: large(np.uint8(values)[mask])), "--threshold")


def test_colours_are_classes_that_a_label_map_names_and_predictions_keep(folder, tmp_path):
    write_pairs(folder, mask=lambda mask: COLOURS[mask])
    assert np.array_equal(masks_of(examined(folder)), TRUTH)
    (folder / "labelmap.txt").write_text(
        "# label:color_rgb\nbackground:0,0,0::\ncore:250,50,83::\nrim:51,221,255::\nno:9,9,0::\n"
    )
    dataset = examined(folder)
    assert dataset.classes == ("core", "rim") and np.array_equal(masks_of(dataset), TRUTH)
    case = dataset.cases[0]
    write_masks(
        tmp_path / "out/p0", [TRUTH[0]], case.labelling.values, case.geometry, case.files.path
    )
    assert np.array_equal(Image.open(tmp_path / "out/p0.png"), COLOURS[TRUTH[0]])
    assert score_folder(tmp_path / "out", dataset, silently, print)["dice"].to_list() == [1, 1]
    (folder / "dataset.yaml").write_text("classes: {'#33ddff': a, '#FA3253': b}")
    assert np.array_equal(masks_of(examined(folder)), np.uint8([0, 2, 1])[TRUTH])


@pytest.mark.parametrize(("numbers", "axis"), [((1, 2), 2), ((0, 1, 2), 2), ((1, 2), 0)])
def test_one_channel_a_class(folder, numbers, axis):
    write_pairs(folder, suffix=".bmp")
    for path, mask in zip(sorted(folder.glob("masks/*")), TRUTH, strict=True):
        np.save(path.with_suffix(".npy"), np.stack([mask == n for n in numbers], axis))
        path.unlink()
    assert np.array_equal(masks_of(examined(folder)), TRUTH)


def paletted(mask, order):
    picture = Image.fromarray(np.argsort(order).astype("u1")[mask])
    picture.putpalette(COLOURS[order].tobytes())
    return picture


def test_palettes_in_different_orders_are_named_and_read_by_colour(folder):
    write_pairs(folder, mask=lambda mask: paletted(mask, [0, 1, 2]))
    assert np.array_equal(masks_of(examined(folder)), TRUTH)
    save(folder / "masks/p2.png", paletted(TRUTH[2], [2, 0, 1]))
    message, dataset = init_as_advised(folder, ONE_EACH)
    assert "p2.png: the palette is in another order" in message and "p1.png" not in message
    assert np.array_equal(masks_of(dataset), TRUTH)


def test_palettes_that_all_put_black_second_are_asked_about(folder):
    with pytest.raises(InputError, match="black is not the first colour"):
        examined(write_pairs(folder, mask=lambda mask: paletted(mask, [1, 0, 2])))


def test_255_beside_classes_is_asked_about_and_left_out_of_scores(folder, tmp_path):
    def with_band(mask):
        return np.where(binary_dilation(mask > 0) & (mask == 0), 255, mask).astype("u1")

    message, dataset = init_as_advised(write_pairs(folder, mask=with_band), ONE_EACH)
    assert "--ignore 255" in message and len(dataset.classes) == 2
    save(tmp_path / "theirs/p0.png", np.minimum(with_band(TRUTH[0]), 2))
    scores = score_folder(tmp_path / "theirs", dataset, silently, print)
    assert scores.select("dice", "hd").rows() == [(1, 0), (1, 0)]


@pytest.mark.parametrize("kind", [bool, "i8", "u8", "f8", "u1"])
def test_a_tiff_mask_gives_its_stored_values(folder, kind):
    write_pairs(folder, suffix=".tif")
    for number, mask in enumerate(TRUTH):
        path = folder / f"masks/p{number}.tif"
        tifffile.imwrite(path, (mask > 0).astype(kind), photometric="miniswhite")
    assert np.array_equal(masks_of(examined(folder)), TRUTH > 0)


def test_a_tiff_masks_transparency_is_no_class(folder):
    def transparent(mask):
        return np.dstack([mask, mask, mask, 255 * np.sign(mask)])

    write_pairs(folder, mask=transparent, suffix=".tif")
    assert np.array_equal(masks_of(examined(folder)), TRUTH)


def test_score_says_when_masks_fit_far_better_transposed(folder, tmp_path):
    def square(array):
        return np.pad(array, ((0, 16), (10, 0)))

    dataset, warnings = examined(write_pairs(folder, square, square)), []
    score_folder(folder / "masks", dataset, silently, warnings.append)
    for number, mask in enumerate(TRUTH):
        save(tmp_path / f"theirs/p{number}/p{number}_seg.png", square(mask).T)
    assert not warnings
    score_folder(tmp_path / "theirs", dataset, silently, warnings.append)
    assert "far better transposed, with a Dice of 100%" in warnings[0]


@given(arrays(np.uint16, (5, 6), elements=st.sampled_from([0, 1, 7, 65535])))
def test_values_are_counted_as_numpy_counts_them(mask):
    assert np.array_equal(count_values(mask), np.unique(mask, return_counts=True))


@pytest.mark.parametrize(("gap", "on_white"), [(3, False), (0, True), (3, True)])
def test_outlines_that_all_have_a_gap_or_are_black_on_white_are_asked_about(folder, gap, on_white):
    region = disc(45, 50, 35)
    line = region & ~disc(45, 50, 33)
    line[45 : 45 + gap, :50] = False
    write_pairs(folder, lambda image: enlarged(image, line.shape), lambda _: line ^ on_white)
    message, dataset = init_as_advised(folder, ONE_EACH)
    assert "--fill" in message and ("--invert" in message) == on_white
    assert (masks_of(dataset) != region).mean() < 0.005


def test_branches_arcs_and_specks_are_no_outlines():
    branches, specks = np.zeros((2, 90, 110), bool)
    branches[45, 5:100] = branches[10:80, 10:100:15] = specks[10:80:7, 10:100:7] = True
    arc = outline(disc(45, 50, 35))
    arc[45:] = False
    assert not any(map(is_hollow, (branches, specks, arc)))


def test_a_white_background_is_inverted_or_said_to_be_the_class(folder):
    write_pairs(folder, mask=lambda mask: mask != 1)
    assert np.array_equal(masks_of(init_as_advised(folder, ONE_EACH)[1]), TRUTH == 1)
    (folder / "dataset.yaml").write_text("invert: false")
    assert np.array_equal(masks_of(examined(folder)), TRUTH != 1)


@pytest.mark.parametrize("together", [True, False])
def test_a_threshold_takes_one_colour_and_merges_no_two(folder, together):
    first, second = disc(25, 25, 12), disc(60, 80, 8)
    red, green = np.uint8([255, 0, 0]), np.uint8([0, 255, 0])
    mask = first[..., None] * red
    write_pairs(folder, lambda image: enlarged(image, first.shape), lambda _: mask, suffix=".jpg")
    assert (masks_of(init(folder, f"{ONE_EACH} --threshold")[0]) != first).mean() < 0.005
    save(folder / "masks/p1.jpg", mask * together + second[..., None] * green)
    with pytest.raises(InputError, match=r"p1.jpg.* colours, and a threshold would merge"):
        examined(folder)


def test_a_threshold_unites_no_masks_of_two_colours(folder):
    write_pairs(folder, mask=lambda mask: COLOURS[np.sign(mask)])
    save(folder / "masks/p0_other.png", COLOURS[2 * np.sign(TRUTH[0])])
    with pytest.raises(InputError, match="masks differ in colour"):
        init(folder, "--threshold")
