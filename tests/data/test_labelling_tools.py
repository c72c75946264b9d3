"""Masks as labelling tools save them: named, overlapping, partly drawn, or on other grids."""

import json

import nibabel
import numpy as np
import pytest
from conftest import examined, init, init_as_advised, loaded, ring, save, write_pairs
from phantoms import AFFINE, RAS, Volume, phantom, write_itk, write_nifti, write_slicer
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from capsbench import InputError
from capsbench.data.labels.outlines import is_hollow
from capsbench.data.loading import load_dataset
from capsbench.files import silently
from capsbench.metrics.outside import score_folder

ONE_EACH = "--one-file-a-patient"
TRUTH = np.array([phantom(seed)[1].slices for seed in range(2)])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


def masks_of(dataset):
    return np.array([loaded(case)[1] for case in dataset.cases])


def write_cases(folder, write_mask):
    for seed in range(2):
        image, mask = phantom(seed)
        write_nifti(folder / f"images/c{seed}.nii", image)
        write_mask(folder / f"masks/c{seed}", mask)
    return folder


def as_nifti(change):
    return lambda stem, mask: write_nifti(stem.with_suffix(".nii"), change(mask))


def layers(mask, *numbers):
    return Volume(np.stack([mask.voxels == n for n in numbers], 3).astype("u1"), mask.affine)


def finer(mask):
    """Twice as many voxels along each axis, over the same space."""
    halved = np.array([[0.5, 0, 0, -0.25], [0, 0.5, 0, -0.25], [0, 0, 0.5, -0.25], [0, 0, 0, 1]])
    return Volume(np.kron(mask.voxels, np.ones((2, 2, 2), "u1")), mask.affine @ halved)


PLAIN = ("kidney", 0, 1), ("node", 0, 2)
SLICER_FORMS = {
    "one layer": lambda mask: (mask, *PLAIN),
    "layers": lambda mask: (layers(mask, 2, 1), ("kidney", 1, 1), ("node", 0, 1)),
    "before layers were shared": lambda mask: (layers(mask, 1, 2), ("kidney",), ("node",)),
    "cropped": lambda mask: (mask.cropped((2, 3, 1), (17, 15, 8)), *PLAIN),
    "on other axes": lambda mask: (mask.stored_as((2, 0, 1), (-1, 1, -1)), *PLAIN),
    "oversampled and cropped": lambda mask: (finer(mask).cropped((3, 5, 1), (36, 33, 17)), *PLAIN),
}


@pytest.mark.parametrize("form", SLICER_FORMS.values(), ids=SLICER_FORMS)
def test_slicers_segments_are_classes_on_the_images_grid(folder, form):
    write_cases(folder, lambda stem, mask: write_slicer(stem.with_suffix(".seg.nrrd"), *form(mask)))
    dataset = examined(folder)
    assert dataset.classes == ("kidney", "node") and np.array_equal(masks_of(dataset), TRUTH)


def test_slicers_segments_are_known_by_name_and_may_all_be_empty(folder):
    write_cases(
        folder, lambda stem, mask: write_slicer(stem.with_suffix(".seg.nrrd"), mask, *PLAIN)
    )
    swapped = Volume(np.uint8([0, 7, 1])[phantom(1)[1].voxels])
    write_slicer(folder / "masks/c1.seg.nrrd", swapped, ("Node", 0, 1), ("kidney", 0, 7))
    write_nifti(folder / "images/c2.nii", phantom(2)[0])
    write_slicer(folder / "masks/c2.seg.nrrd", Volume(np.zeros((1, 1, 1), "u1"), np.eye(4)), *PLAIN)
    dataset = examined(folder)
    assert dataset.classes == ("kidney", "Node")
    assert np.array_equal(masks_of(dataset), [*TRUTH, 0 * TRUTH[0]])


def test_slicer_draws_on_a_picture_too(folder):
    for path in write_pairs(folder).glob("masks/*"):
        mask = Volume(np.array(Image.open(path)).T[..., None], np.eye(4))
        write_slicer(path.with_suffix(".seg.nrrd"), mask.cropped((2, 0, 0), (29, 24, 1)), *PLAIN)
        path.unlink()
    assert np.array_equal(masks_of(examined(folder)), [ring(seed)[1] for seed in range(4)])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("set1.{n}/ct.nii", "set1.{n}/masks/{organ}.nii"),
        ("s{n}/ct.nii", "s{n}/segmentations/{organ}.nii"),
        ("images/s{n}.nii", "masks/s{n}_{organ}.nii"),
        ("images/s{n}.nii", "masks/{organ}/s{n}.nii"),
    ],
)
def test_a_mask_for_each_organ_gives_a_class_for_each_name(folder, tmp_path, image, mask):
    for n in range(2):
        scan, truth = phantom(n)
        write_nifti(folder / image.format(n=n), scan)
        for value, organ in enumerate(["kidney_left", "kidney_right"], start=1):
            region = Volume(np.uint8(truth.voxels == value))
            write_nifti(folder / mask.format(n=n, organ=organ), region)
            write_nifti(
                tmp_path / f"theirs/{'set1.' if 'set' in image else 's'}{n}/{organ}.nii", region
            )
    dataset = init_as_advised(folder)[1]
    assert dataset.classes == ("kidney_left", "kidney_right")
    assert np.array_equal(masks_of(dataset), TRUTH)
    assert score_folder(tmp_path / "theirs", dataset, silently, print)["dice"].to_list() == [1] * 4


def test_init_asks_which_class_wins_and_records_the_answer(folder):
    def nested(stem, mask):
        regions = np.zeros((*mask.voxels.shape, 3), "u1")
        regions[1:19, 1:15, :, 0] = regions[2:18, 2:14, 1:9, 2] = regions[5:9, 5:9, 3:6, 1] = 1
        segments = ("body", 0, 1), ("tumour", 1, 1), ("liver", 2, 1)
        write_slicer(stem.with_suffix(".seg.nrrd"), Volume(regions), *segments)

    message, dataset = init_as_advised(write_cases(folder, nested), ONE_EACH)
    assert "overlap, in 2 of 2 masks" in message
    assert (folder / "dataset.yaml").read_text() == "wins:\n- tumour\n- liver\n"
    counts = np.bincount(masks_of(dataset)[0].ravel())[1:]
    assert counts.tolist() == [18 * 14 * 10 - 16 * 12 * 8, 48, 16 * 12 * 8 - 48]
    (folder / "dataset.yaml").write_text("wins: [liver, tumour]")
    assert 2 not in masks_of(load_dataset("d", folder))


@pytest.mark.parametrize("as_colours", [False, True])
def test_channels_that_overlap_a_little_are_asked_about(folder, as_colours):
    truth = np.array([ring(seed)[1] for seed in range(4)])
    for path, mask in zip(sorted(write_pairs(folder).glob("masks/*")), truth, strict=True):
        channels = np.stack([mask == 1, (mask == 2) | (np.roll(mask, 3) == 2) & (mask == 1)], 2)
        path.unlink()
        if as_colours:
            save(path, np.uint8(255) * np.dstack([channels, mask > 2]))
        else:
            np.save(path.with_suffix(".npy"), channels)
    message, dataset = init_as_advised(folder, ONE_EACH)
    assert "Which wins?" in message and np.array_equal(masks_of(dataset), truth)


@pytest.mark.parametrize(("filler", "axis"), [(0, 2), (0, 0), (255, 2), (3, 2), (-1, 1)])
def test_undrawn_slices_are_asked_about_and_count_in_no_score(folder, tmp_path, filler, axis):
    is_drawn = np.indices((20, 18, 10))[axis] % 2 == 1
    sparse = as_nifti(lambda mask: Volume(np.where(is_drawn, mask.voxels.astype("i2"), filler)))
    message, dataset = init_as_advised(write_cases(folder, sparse), ONE_EACH)
    assert "not drawn" in message and len(dataset.classes) == 2
    assert (masks_of(dataset)[:, ~is_drawn.T] == 3).all()
    write_cases(tmp_path / "theirs", as_nifti(lambda mask: mask))
    scores = score_folder(tmp_path / "theirs/masks", dataset, silently, print)
    assert set(scores.select("dice", "hd", "hd95", "nsd").rows()) == {(1, 0, 0, 1)}


def test_only_sparse_masks_lose_their_empty_slices(folder):
    x, y, z = np.indices((20, 18, 10))
    drawn = [x % 5 < 2, (x == 7) | (y == 9) | (z == 4), x >= 0, x >= 0]
    truth = np.zeros((4, 20, 18, 10), "u1")
    truth[:3, 2:18, 2:16, 1:9] = 1
    for seed in range(4):
        write_nifti(folder / f"images/c{seed}.nii", phantom(seed)[0])
        write_nifti(folder / f"masks/c{seed}.nii", Volume(truth[seed] * drawn[seed]))
    drawn[0] &= (x > 1) & (x < 18)
    wanted = np.where(drawn, truth, 2).transpose(0, 3, 2, 1)
    assert np.array_equal(masks_of(init_as_advised(folder)[1]), wanted)


def test_a_films_undrawn_frames_are_left_out(folder):
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for film in range(2):
        images, masks = map(np.stack, zip(*map(ring, range(9 * film, 9 * film + 9)), strict=True))
        masks[np.arange(9) % 4 > 0] = 0
        np.save(folder / f"images/f{film}.npy", images)
        np.save(folder / f"masks/f{film}.npy", masks)
    message, dataset = init_as_advised(folder)
    assert "not drawn" in message and [case.files.frame for case in dataset.cases] == [0, 4, 8] * 2


def test_a_plain_mask_among_named_ones_needs_the_classes_values(folder):
    write_cases(folder, as_nifti(lambda mask: mask))
    (folder / "masks/c0.nii").unlink()
    write_slicer(folder / "masks/c0.seg.nrrd", phantom(0)[1], *PLAIN[::-1])
    with pytest.raises(InputError, match=r"c1.nii: cannot be read as named segments"):
        examined(folder)
    (folder / "dataset.yaml").write_text("classes: {1: kidney, 2: node}")
    dataset = examined(folder)
    assert np.array_equal(masks_of(dataset), TRUTH)
    write_slicer(folder.parent / "o/c0.seg.nrrd", phantom(0)[1], PLAIN[0], ("nodes", 0, 2))
    with pytest.raises(InputError, match="no mask has a segment named node, but there are nodes"):
        score_folder(folder.parent / "o", dataset, silently, print)


def test_the_edge_of_an_ignored_area_is_no_surface(folder, tmp_path):
    slab = np.zeros((20, 18, 10), "u1")
    slab[4:12, 4:12, 1:9] = 1
    sparse = np.where(np.isin(np.arange(10), (3, 6)), slab, 255).astype("u1")
    init(write_cases(folder, as_nifti(lambda _: Volume(sparse))), f"{ONE_EACH} --ignore 255")
    slab[3:13, 3:13, 1:9] = 1
    write_nifti(tmp_path / "theirs/c0.nii", Volume(slab))
    scores = score_folder(tmp_path / "theirs", examined(folder), silently, print)
    # Each slice's two outlines are one pixel apart: 0.8 or 0.6 mm, and 1 mm at four corners.
    wanted = (16 * 0.8 + 16 * 0.6 + 4 * 1 + 16 * 0.6 + 12 * 0.8) / (36 + 28)
    assert scores["assd"].item() == pytest.approx(wanted)


def moved(mask, affine):
    return Volume(mask.voxels, affine)


OTHER_GRIDS = {
    "--copy-geometry": [
        lambda mask: moved(mask, np.diag([0.8, 0.6, 1.5, 1])),
        lambda mask: moved(mask, RAS),
        lambda mask: moved(mask, np.eye(4)),
    ],
    "--resample": [
        lambda mask: mask.cropped((2, 3, 1), (17, 15, 8)),
        lambda mask: mask.cropped((0, 0, 0), (20, 18, 8)),
        finer,
    ],
    "--resize": [
        lambda mask: moved(finer(mask), AFFINE),
        lambda mask: moved(finer(mask), RAS),
        lambda mask: Volume(finer(mask).voxels[..., ::2]),
    ],
}


@pytest.mark.parametrize("number", [0, 1, 2])
@pytest.mark.parametrize("option", OTHER_GRIDS)
def test_a_mask_on_another_grid_gets_an_option_that_gives_the_right_mask(folder, option, number):
    write_cases(folder, as_nifti(OTHER_GRIDS[option][number]))
    message, dataset = init_as_advised(folder, ONE_EACH)
    assert message.endswith(f"{option} --to {folder.parent / 'new.yaml'}")
    assert np.array_equal(masks_of(dataset), TRUTH)


@pytest.mark.parametrize(("option", "signs"), [("--copy-geometry", 1), ("--copy-origin", -1)])
def test_no_command_is_suggested_that_might_mirror_a_mask(folder, option, signs):
    def lost(mask):
        return Volume(mask.voxels[:, ::signs], np.diag([0.8, -0.6, 1.5, 1]))

    with pytest.raises(InputError, match=r"(?s)--copy-geometry if .* --copy-origin if"):
        init(write_cases(folder, as_nifti(lost)), ONE_EACH)
    assert np.array_equal(masks_of(init(folder, f"{ONE_EACH} {option}")[0]), TRUTH)


def test_pictures_of_another_size_are_resized_only_if_their_shapes_agree(folder):
    write_pairs(folder, mask=lambda mask: np.kron(mask, np.ones((3, 3), "u1")))
    save(folder / "masks/p2.png", ring(2)[1])
    message, dataset = init_as_advised(folder, ONE_EACH)
    assert "is 90 x 72, but its image is 30 x 24" in message and "2 more like it" in message
    assert np.array_equal(masks_of(dataset), [ring(seed)[1] for seed in range(4)])
    save(folder / "masks/p2.png", ring(2)[1].T)
    with pytest.raises(InputError, match=r"p2.png: is 24 x 30.* which is another shape"):
        examined(folder)


@pytest.mark.parametrize("top", [2, 41])
def test_scaled_labels_are_whole_numbers(folder, top):
    def scaled(stem, mask):
        image = nibabel.Nifti1Image(np.float32([0, 1, top])[mask.voxels], RAS @ AFFINE, dtype="u1")
        stem.parent.mkdir(exist_ok=True)
        image.to_filename(stem.with_suffix(".nii"))
        assert 1 not in nibabel.load(stem.with_suffix(".nii")).get_fdata()

    dataset = examined(write_cases(folder, scaled))
    assert dataset.labelling.values == (0, 1, top) and np.array_equal(masks_of(dataset), TRUTH)


def test_a_matrix_of_directions_takes_its_sizes_from_beside_it(folder):
    for path in write_cases(folder, as_nifti(lambda mask: mask)).glob("*/*"):
        image = nibabel.Nifti1Image(np.array(nibabel.load(path, mmap=False).dataobj), None)
        image.header.set_sform(RAS, "aligned")
        image.header.set_zooms((1.5625, 1.5625, 10))
        image.to_filename(path)
    assert examined(folder).cases[0].geometry.spacing == (10, 1.5625, 1.5625)


@pytest.mark.parametrize("factor", [2, 3, 8])
def test_a_smoothed_mask_that_was_enlarged_is_not_nine_classes(folder, factor):
    def enlarged(array):
        return np.kron(array, np.ones((factor, factor), "u1"))

    def smoothed(mask):
        shares = gaussian_filter((mask > 0).astype(float), 0.7)
        return enlarged(np.uint8(np.round(9 * shares) * 255 / 9))

    message, dataset = init_as_advised(write_pairs(folder, enlarged, smoothed), ONE_EACH)
    wanted = [enlarged(ring(seed)[1]) > 0 for seed in range(4)]
    assert "soft edges" in message and (masks_of(dataset) != wanted).mean() < 0.02


def test_grey_classes_of_some_width_are_not_taken_for_soft_edges(folder):
    stripes = np.repeat(np.uint8([0, 51, 102, 153, 204, 255]), 5)[None].repeat(24, 0)
    assert len(examined(write_pairs(folder, mask=lambda _: stripes)).classes) == 5


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_of_vessels_is_no_outline(seed):
    random, picture = np.random.default_rng(seed), Image.new("1", (300, 300))
    ends = [(np.array([150.0, 150]), angle) for angle in np.arange(5) * 1.25]
    for length, width in ((45, 4), (35, 3), (30, 2), (25, 1), (20, 1)):
        grown = [(p, p + length * np.array([np.cos(a), np.sin(a)]), a) for p, a in ends]
        for start, end, _ in grown:
            ImageDraw.Draw(picture).line([*start, *end], 1, width)
        ends = [(end, a + side * random.uniform(0.2, 1)) for _, end, a in grown for side in (-1, 1)]
    assert not is_hollow(np.array(picture))


def test_pairs_of_files_and_unpacked_copies_are_read_once(folder):
    for seed in range(2):
        image, mask = phantom(seed)
        write_nifti(folder / f"images/c{seed}.hdr", image, kind=nibabel.Nifti1Pair)
        for suffix in (".nii", ".nii.gz"):
            write_nifti(folder / f"masks/c{seed}{suffix}", mask)
    dataset, notes = init(folder, ONE_EACH)
    assert np.array_equal(masks_of(dataset), TRUTH) and "not used" not in notes
    (folder / "manifest.csv").unlink()
    write_nifti(folder / "masks/c0.nii", mask._replace(voxels=mask.voxels[::-1]))
    with pytest.raises(InputError, match=r"c0.nii: differs from c0.nii.gz"):
        examined(folder)


def write_brats(folder):
    for seed in range(2):
        image, mask = phantom(seed)
        mask.voxels[3:6, 4:7, 2:4] = 3
        for number in range(2):
            scan = Volume(image.voxels + np.int16(number))
            write_nifti(folder / f"imagesTr/c{seed}_000{number}.nii", scan)
        write_itk(folder / f"labelsTr/c{seed}.nrrd", mask)
    labels = {"background": 0, "whole": [1, 2, 3], "core": [1, 3], "enhancing": 3}
    (folder / "dataset.json").write_text(json.dumps({"labels": labels}))
    return examined(folder)


def test_nnunets_regions_are_scored_as_unions(folder, tmp_path):
    dataset = write_brats(folder)
    assert dataset.labelling.regions == (("whole", (1, 2, 3)), ("core", (1, 3)))
    write_nifti(tmp_path / "theirs/c0.nii", phantom(0)[1])
    scores = score_folder(tmp_path / "theirs", dataset, silently, print)
    dice = dict(scores.select("class", "dice").rows())
    assert (dice["enhancing"], dice["core"], dice["whole"]) == (0, 1, 1) and dice["label_1"] < 1
    (folder / "dataset.yaml").write_text("regions: {rim: [label_1, label_9]}")
    with pytest.raises(InputError, match="the region rim names 'label_9', which is not a class"):
        examined(folder)


def test_another_tools_masks_may_have_the_cases_name_but_not_other_numbers(folder, tmp_path):
    for seed in range(2):
        image, mask = phantom(seed)
        write_nifti(folder / f"Case_{seed}/Case_{seed}_flair.nii", image)
        write_nifti(folder / f"Case_{seed}/Case_{seed}_t1.nii", Volume(-image.voxels))
        write_nifti(folder / f"Case_{seed}/Case_{seed}_seg.nii", mask)
        write_nifti(tmp_path / f"right/Case_{seed}.nii", mask)
        write_nifti(tmp_path / f"wrong/Case_{seed}.nii", Volume(np.uint8([0, 2, 1])[mask.voxels]))
    dataset = init_as_advised(folder)[1]
    assert score_folder(tmp_path / "right", dataset, silently, print)["dice"].to_list() == [1] * 4
    with pytest.raises(InputError, match=r"their class_1 as class_2, .* 100% against 0%"):
        score_folder(tmp_path / "wrong", dataset, silently, print)
