"""`init` on folders as their authors lay them out."""

import numpy as np
import pytest
import SimpleITK as sitk
from conftest import backlog, examined, init, init_as_advised, loaded, ring, save, write_pairs

from capsbench import InputError
from capsbench.data.loading import load_dataset

ONE_EACH = "--one-file-a-patient"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my data"


def lay_out(folder, image, mask, numbers=(1, 2, 10, 11)):
    for n in numbers:
        kind, part = ("benign", "malignant")[n % 2], ("train", "test")[n % 2]
        for name, pixels in zip((image, mask), ring(n), strict=True):
            save(
                folder / name.format(n=n, kind=kind, part=part, half=numbers.index(n) // 2), pixels
            )


def is_paired_rightly(dataset, count=4):
    truth = {image.tobytes(): mask for image, mask in map(ring, range(12))}
    pairs = [loaded(case) for case in dataset.cases]
    return len(pairs) == count and all(
        np.array_equal(truth[np.rint(255 * image).astype("u1").tobytes()], mask)
        for image, mask in pairs
    )


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("set/{n:03d}_HC.png", "set/{n:03d}_HC_Annotation.png"),
        ("images_and_masks/case{n}.png", "images_and_masks/case{n}_tumor.png"),
        ("{kind}/{kind} ({n}).png", "{kind}/{kind} ({n})_mask.png"),
        ("images/{n}_training.tif", "1st_manual/{n}_manual1.gif"),
        ("{part}/images/{half}.png", "{part}/masks/{half}.png"),
        ("{part}_img/{half}.png", "{part}_gt/{half}.bmp"),
        ("case_{n}/imaging.png", "case_{n}/segmentation.png"),
        ("volume-{n}.png", "segmentation-{n}.png"),
        ("img/img{n:04d}.png", "label/label{n:04d}.png"),
        ("Task1-2_Input/ISIC_{n}.png", "Task1_GroundTruth/ISIC_{n}_segmentation.png"),
        ("images/seg_study_{n}.png", "masks/seg_study_{n}.PNG"),
        ("p{n}/images/a.png", "p{n}/masks/b{n}.png"),
        ("{n}.png", "mask_{n}.png"),
        ("images/{kind}/p{n}.png", "masks/p{n}.png"),
    ],
)
def test_common_layouts_are_paired_by_check_and_by_init(folder, image, mask):
    lay_out(folder, image, mask)
    assert is_paired_rightly(examined(folder))
    with pytest.raises(InputError, match="run capsbench init"):
        load_dataset("d", folder)
    dataset = init(folder, ONE_EACH)[0]
    assert is_paired_rightly(dataset)
    assert dataset.columns == ["split"] * ("{part}" in image)


def test_an_unknown_layout_gets_a_command_that_works(folder):
    lay_out(folder, "B/{n}.png", "A/{n}.png")
    message, dataset = init_as_advised(folder)
    assert "A/*.png (4), B/*.png (4)" in message and is_paired_rightly(dataset)


def test_a_glob_that_matches_nothing_shows_what_is_there(folder):
    lay_out(folder, "B/{n}.png", "A/{n}.png")
    with pytest.raises(InputError, match=r"--masks \*.png: matches no .* A/\*.png \(4\)"):
        init(folder, "--masks *.png")


def test_several_masks_are_united_and_an_image_without_is_asked_about(folder):
    for number in range(4):
        save(folder / f"case{number}.png", ring(number)[0])
    for number in range(3):
        save(folder / f"case{number}_tumor.png", ring(number)[1] == 1)
    save(folder / "case0_other1.png", ring(0)[1] == 2)
    with pytest.raises(InputError, match=r"1 image\(s\) have no mask: case3.png.*--unmasked empty"):
        init(folder, ONE_EACH)
    dataset, notes = init(folder, f"{ONE_EACH} --unmasked empty")
    wanted = [ring(0)[1] > 0, ring(1)[1] == 1, ring(2)[1] == 1, ring(3)[1] * 0]
    assert np.array_equal([loaded(case)[1] for case in dataset.cases], wanted)
    assert "merged: case0_other1.png, case0_tumor.png" in notes and "case3.png" in notes


def test_two_observers_are_not_united_unasked(folder):
    lay_out(folder, "images/{n}.png", "masks/{n}_manual1.png")
    for number in (1, 2, 10, 11):
        save(folder / f"masks/{number}_manual2.png", ring(number + 50)[1])
    message, dataset = init_as_advised(folder, ONE_EACH)
    assert "each have several masks" in message and is_paired_rightly(dataset)


def test_what_is_passed_over_is_counted_and_named(folder):
    write_pairs(folder)
    save(folder / "test/images/t0.png", ring(9)[0])
    (folder / "clip.avi").write_text("film")
    (folder / "images/._p0.png").write_text("litter")
    dataset, notes = init(folder, f"{ONE_EACH} --unmasked empty")
    assert "2 other file(s) are not used: clip.avi, test/images/t0.png" in notes
    assert is_paired_rightly(dataset)


def test_a_mask_without_an_image_stops_until_it_is_excluded(folder):
    (write_pairs(folder) / "images/p3.png").unlink()
    with pytest.raises(
        InputError, match=r"has no image with a matching name.*--exclude masks/p3.png"
    ):
        init(folder, ONE_EACH)
    assert is_paired_rightly(init(folder, f"{ONE_EACH} --exclude masks/p3.png")[0], 3)


def test_modalities_in_their_own_files_become_channels(folder):
    for number in (10, 11, 12):
        image, mask = ring(number)
        for ending, pixels in (("t1", image), ("t2", image // 2), ("seg", mask)):
            save(folder / f"b{number}/b{number}_{ending}.png", pixels)
    dataset = init_as_advised(folder)[1]
    channels = np.rint(255 * loaded(dataset.cases[0])[0])
    assert np.array_equal(channels, [ring(10)[0], ring(10)[0] // 2]) and len(dataset.cases) == 3


def test_a_choice_is_added_to_the_users_description_after_init(folder):
    init(write_pairs(folder, mask=lambda mask: mask > 0), ONE_EACH)
    (folder / "dataset.yaml").write_text("# mine\nclasses: {1: head}")
    study = (folder.parent / "new.yaml").read_text()
    assert init(folder, "--threshold")[0].classes == ("head",)
    assert (folder / "dataset.yaml").read_text() == "# mine\nclasses: {1: head}\nthreshold: true\n"
    assert (folder.parent / "new.yaml").read_text() == study
    with pytest.raises(InputError, match=r"already has a manifest\.csv"):
        init(folder, ONE_EACH)


def test_masks_in_a_folder_for_each_class_are_not_united_unasked(folder):
    lay_out(folder, "images/{n}.png", "masks/liver/{n}.png")
    save(folder / "masks/tumor/1.png", ring(50)[1])
    message, dataset = init_as_advised(folder, ONE_EACH)
    assert "masks/liver/*.png, masks/tumor/*.png" in message and is_paired_rightly(dataset)


def test_annotations_are_offered_before_fields_of_view(folder):
    numbers = range(2, 10)
    lay_out(folder, "{part}/images/{n}_{part}.tif", "{part}/1st_manual/{n}_manual1.gif", numbers)
    for image in folder.glob("*/images/*"):
        save(image.parent.parent / f"mask/{image.stem}_mask.gif", ring(50)[1] > 0)
    message, dataset = init_as_advised(folder, ONE_EACH)
    assert "--masks '*/1st_manual/*'" in message and is_paired_rightly(dataset, 8)


@pytest.mark.parametrize("lost", [0, 1])
def test_a_case_that_lacks_a_channel_can_be_excluded(folder, lost):
    for number in range(4):
        save(folder / f"labelsTr/k{number}.png", ring(number)[1])
        for channel in {0, 1} - ({lost} if number == 3 else set()):
            save(folder / f"imagesTr/k{number}_000{channel}.png", ring(number + 9 * channel)[0])
    (folder / "dataset.json").write_text('{"labels": {"background": 0, "a": 1, "b": 2}}')
    with pytest.raises(InputError, match=f"lacks the channel _000{lost}") as refusal:
        init(folder, ONE_EACH)
    option = str(refusal.value).partition("the option ")[2]
    assert len(init(folder, f"{ONE_EACH} {option}")[0].cases) == 3


def test_voxels_must_be_real(folder):
    folder.mkdir()
    for name, voxels in (("c.nii", ring(0)[0].astype("c8")), ("c_seg.nii", ring(0)[1])):
        sitk.WriteImage(sitk.GetImageFromArray(np.stack([voxels] * 3)), folder / name)
    with pytest.raises(InputError, match="holds complex numbers"):
        examined(folder)


def test_times_are_not_read_as_classes(folder):
    folder.mkdir()
    image, mask = ring(0)
    for name, times in (("c.nii", [image, image]), ("c_seg.nii", [mask == 1, mask == 2])):
        volumes = [sitk.GetImageFromArray(np.uint8([each] * 3)) for each in times]
        sitk.WriteImage(sitk.JoinSeries(volumes), str(folder / name))
    with pytest.raises(InputError, match="a series of 2 times"):
        examined(folder)


@pytest.mark.parametrize("parts", [("train", "test"), ("train", "val", "test"), ("train", "val")])
def test_the_first_study_uses_the_official_split(tmp_path, parts):
    for number in range(9):
        image, mask = ring(number)
        save(tmp_path / "d" / parts[number % len(parts)] / f"images/c{number}.png", image)
        save(tmp_path / "d" / parts[number % len(parts)] / f"masks/c{number}.png", mask)
    init(tmp_path / "d", "--one-file-a-patient")
    official = {
        part: {f"c{n}" for n in range(9)[at :: len(parts)]} for at, part in enumerate(parts)
    }
    for split in backlog(tmp_path / "new.yaml").plan.splits:
        assert set(split.train) <= official["train"]
        assert set(split.test) == official.get("test", set(split.test))
        assert set(split.validation) == official.get("val", set(split.validation))
