"""The manifest's column `split`, however a dataset shows its authors' split."""

import csv

import pytest
from conftest import init, ring, save

from capsbench import InputError

ONE_EACH = "--one-file-a-patient"
PARTS = ["train", "train", "train", "validation", "test", "test"]
WITHOUT_VALIDATION = ["train"] * 4 + ["test"] * 2


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


def lay_out(folder, image="images/p{n}.png", mask="masks/p{n}.png", spellings=("", "", "")):
    names = dict(zip(("train", "validation", "test"), spellings, strict=True))
    for number, part in enumerate(PARTS):
        for path, pixels in zip((image, mask), ring(number), strict=True):
            save(folder / path.format(n=number, part=names[part]), pixels)
    return folder


def column(folder, name="split", options=ONE_EACH):
    """Its values in the manifest, in the order of the images' numbers."""
    init(folder, options)
    rows = list(csv.DictReader((folder / "manifest.csv").read_text().splitlines()))
    rows.sort(key=lambda row: max(filter(str.isdecimal, row["image"])))
    return [row.get(name) for row in rows]


@pytest.mark.parametrize(
    ("image", "mask", "spellings"),
    [
        ("{part}/images/{n}.png", "{part}/masks/{n}.png", ("train", "val", "test")),
        ("images/{part}/{n}.png", "masks/{part}/{n}.png", ("training", "valid", "testing")),
        ("a/{part}/b/{n}.png", "a/{part}/b/{n}_gt.png", ("Training_Set", "Val Set", "Test_Set")),
        ("{part}Dataset/img/{n}.png", "{part}Dataset/gt/{n}.png", ("Train", "Val", "Test")),
        ("train_test/{part}/{n}.png", "train_test/{part}/{n}_gt.png", ("TRAINSET", "dev", "testA")),
        ("images{part}/{n}.png", "labels{part}/{n}.png", ("Tr", "Val", "Ts")),
        ("{part}images/{n}.png", "{part}masks/{n}.png", ("", "val/", "test/")),
        ("{part}images/{n}.png", "{part}masks/{n}.png", ("", "val_", "test_")),
        ("{part}{n}.png", "{part}{n}_mask.png", ("", "val/", "testset/")),
        ("images/{n}.png", "masks/{part}/{n}.png", ("train", "val", "test")),
        ("images/{n}_{part}.tif", "manual/{n}_manual1.gif", ("training", "val", "test")),
        ("training/{part}_00{n}.png", "training/{part}_00{n}_gt.png", ("train", "val", "test")),
        ("{part}_{n}/image.png", "{part}_{n}/mask.png", ("train", "val", "test")),
    ],
)
def test_paths_show_the_split(folder, image, mask, spellings):
    assert column(lay_out(folder, image, mask, spellings)) == PARTS


def test_nnunets_test_folder_counts_if_it_has_labels(folder):
    lay_out(folder, "images{part}/k{n}_0000.png", "labels{part}/k{n}.png", ("Tr", "Tr", "Ts"))
    (folder / "dataset.json").write_text('{"labels": {"background": 0, "a": 1, "b": 2}}')
    assert column(folder) == WITHOUT_VALIDATION


@pytest.mark.parametrize(
    ("image", "spellings"),
    [("test_data/p{n}", ("", "", "")), ("{part}_{n}", ("contest", "ts", "latest"))],
)
def test_names_that_only_look_like_a_split_give_none(folder, image, spellings):
    assert column(lay_out(folder, f"{image}.png", f"{image}_mask.png", spellings)) == [None] * 6


def write_table(folder, heading, cells):
    rows = "".join(f"p{number},{cell}\n" for number, cell in enumerate(cells))
    (lay_out(folder) / "facts.csv").write_text(f"file,{heading}\n{rows}")
    return folder


@pytest.mark.parametrize("heading", ["split", "Set", "subset", "Data partition", "usage"])
def test_a_tables_column_shows_the_split(folder, heading):
    cells = ["Training", "train", "train", "val", "TEST", "test set"]
    assert column(write_table(folder, heading, cells)) == PARTS


def test_fold_numbers_stay_as_they_are(folder):
    assert column(write_table(folder, "split", "012012")) == list("012012")


@pytest.mark.parametrize(
    ("cells", "message"),
    [([*PARTS[:5], "external"], "'subset' holds 'external'"), (PARTS[:5], "no row for images/p5")],
)
def test_an_unclear_column_is_refused(folder, cells, message):
    with pytest.raises(InputError, match=message):
        init(write_table(folder, "subset", cells), ONE_EACH)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("{part}.txt", "p{n}"),
        ("lists/{part}_list.txt", "./images/p{n}.png masks/p{n}.png"),
        ("{part}.csv", '{n},"C:\\images\\P{n}.png"'),
    ],
)
def test_lists_show_the_split(folder, name, line):
    (lay_out(folder) / "lists").mkdir()
    for number, part in enumerate(PARTS):
        with (folder / name.format(part=part)).open("a") as file:
            print(line.format(n=number), file=file)
    assert column(folder) == PARTS


def test_a_table_for_each_part_gives_the_split_and_the_patients(folder):
    (lay_out(folder) / "train.csv").write_text("file,patient\np0,a\np1,a\np2,b\np3,c\n")
    (folder / "test.csv").write_text("patient,file\nd,p4\nd,p5\n")
    assert column(folder, options="") == WITHOUT_VALIDATION
    (folder / "manifest.csv").unlink()
    assert column(folder, "patient", "") == list("aabcdd")


def test_a_list_may_name_only_the_test_cases_folders(folder):
    (lay_out(folder, "k{n}/image.png", "k{n}/mask.png") / "test.txt").write_text("k4\nk5\nk9\n")
    assert column(folder) == WITHOUT_VALIDATION


def test_an_image_in_two_lists_is_refused(folder):
    (lay_out(folder) / "test.txt").write_text("p4\np5")
    (folder / "train.txt").write_text("p0\np4")
    with pytest.raises(InputError, match=r"images/p4 is listed in test.txt and train.txt"):
        init(folder, ONE_EACH)
    assert column(folder, options=f"{ONE_EACH} --exclude train.txt") == WITHOUT_VALIDATION


def test_a_split_is_no_part_of_a_patients_id(folder):
    lay_out(folder, "{part}/p{n}.png", "{part}/p{n}_mask.png", ("trainset", "valset", "testset"))
    patients = column(folder, "patient", "--patient '^p(?=[01])|.+'")
    assert patients == ["p", "p", "p2", "p3", "p4", "p5"]
