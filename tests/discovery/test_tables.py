"""Tables that `init` joins, as Windows and spreadsheets save them."""

import openpyxl
import pytest
from conftest import init, init_as_advised, ring, write_dicom, write_pairs

from capsbench import InputError

TABLE = """\
filename,pixel size(mm),Patient ID,view
other.png,0.9,99,B
p0.png,0.25,007,A
p1.png,0.5,007,B
p2.png,0.125,7,A
p3.png,0.07,8,B
"""
FACTS = [(0.25, "007", "A"), (0.5, "007", "B"), (0.125, "7", "A"), (0.07, "8", "B")]


@pytest.fixture
def folder(tmp_path):
    return write_pairs(tmp_path / "data")


def facts(dataset):
    cases = sorted(dataset.cases, key=lambda case: case.name)
    return [(case.geometry.spacing[0], case.patient, case.columns["view"]) for case in cases]


def joined(folder, text, options=""):
    (folder.parent / "t.csv").write_bytes(text.encode())
    return init(folder, f"--table {folder.parent / 't.csv'} {options}")[0]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace("0.", "0,").replace("p0,png", "p0.png"),
        "sep=,\nMy table,,,\nExported,2024\n\n" + TABLE + ",,,\nMean,0.3,,\n",
        TABLE.replace(",", "\t").replace(".png", ""),
        TABLE.replace("\np", "\nC:\\scans\\images\\P"),
        TABLE.replace("(mm)", " [µm]")
        .replace("0.25", "250")
        .replace("0.5", "500")
        .replace("0.125", "125")
        .replace("0.07", "70"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(TABLE.splitlines())),
    ],
)
def test_each_way_of_saving_gives_the_same_facts(folder, text):
    assert facts(joined(folder, text)) == FACTS


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.25", "0,25", r":3: more cells than columns"),
        ("0.25", "25-Jan", r":3: spacing_mm must be one number"),
        ("p1.png", "p0.png", r":4: 'p0.png' is also on line 3"),
        ("p3.png", "p4.png", "has no row for images/p3"),
        (",8,", ",1.23457E+15,", "rounded the patient"),
        (",8,", ",,", "no patient is given"),
        ("view", "spacing (cm)", "the spacing may be in"),
        ("\np", "\nq", "no column holds the images' names"),
    ],
)
def test_an_ambiguous_table_is_refused(folder, old, new, message):
    with pytest.raises(InputError, match=message):
        joined(folder, TABLE.replace(old, new))


def test_a_datasets_own_workbook_is_joined_once_its_unit_is_known(folder):
    book = openpyxl.Workbook()
    book.active.append(["CaseID", "Image_filename", "Pixel_size"])
    for number in range(4):
        book.active.append([number + 1, f"p{number}.png", 0.007])
    book.save(folder / "clinical.xlsx")
    with pytest.raises(InputError, match=r"'Pixel_size' does not say .* unit"):
        init(folder, "--one-file-a-patient")
    dataset = init(folder, "--one-file-a-patient --column spacing_cm=pixel_size")[0]
    assert {case.geometry.spacing for case in dataset.cases} == {(0.07, 0.07)}


def test_a_table_of_patients_joins_by_their_ids(folder):
    text = "id,site,dy,dx\n0,a,1,2\n1,b,1,2\n2,a,1,2\n3,c,1,2\n"
    dataset = joined(folder, text, r"--patient '\d' --column image=id --column 'spacing_mm=dy|dx'")
    assert [(c.columns["site"], c.geometry.spacing) for c in dataset.cases] == [
        (s, (1, 2)) for s in "abac"
    ]


def test_a_table_that_cannot_be_joined_is_named(folder):
    (folder / "sizes.csv").write_bytes(TABLE.replace("mm", "µm").encode("cp1252"))
    dataset, notes = init(folder, "--patient 'p[01]|p'")
    assert (
        "table was not used" in notes and "sizes.csv: not UTF-8" in notes and dataset.unit == "px"
    )


def test_of_a_datasets_tables_the_one_with_its_images_is_found(folder):
    (folder / "train.csv").write_text(TABLE.replace("Patient ID", "age"))
    (folder / "test.csv").write_text("filename,pixel size(mm)\nq1.png,3\n")
    assert [size for size, *_ in facts(init_as_advised(folder)[1])] == [size for size, *_ in FACTS]


def write_table(folder, headings, cells):
    rows = "".join(f"p{n},{cells.format(n=n, half=n // 2)}\n" for n in range(4))
    (folder / "t.csv").write_text(f"file,{headings}\n{rows}")
    return folder


@pytest.mark.parametrize(
    ("headings", "cells", "spacing"),
    [
        ("Resolution (dots/mm)", "20", (0.05, 0.05)),
        ("px/mm", "20", (0.05, 0.05)),
        ("pixels_per_cm", "20", (0.5, 0.5)),
        ("Pixel width (mm),Pixel length (mm)", "0.1,0.3", (0.3, 0.1)),
        ("Pixel width (mm)", "0.1", (0.1, 0.1)),
    ],
)
def test_a_column_that_is_not_plainly_a_pixels_size_is_asked_about(
    folder, headings, cells, spacing
):
    assert (
        init_as_advised(write_table(folder, headings, cells))[1].cases[0].geometry.spacing
        == spacing
    )


@pytest.mark.parametrize("heading", ["Slice spacing (mm)", "Spacing (mm)", "Resolution"])
def test_a_table_overrides_no_header_unasked(folder, heading):
    for number in range(4):
        (path := folder / f"images/p{number}.png").unlink()
        write_dicom(path.with_suffix(".dcm"), ring(number)[0], centimetres=(0.07, 0.07))
    write_table(folder, f"{heading},patient", "5,{half}")
    dataset = init(folder)[0] if "Slice" in heading else init_as_advised(folder)[1]
    assert dataset.cases[0].geometry.spacing == (0.7, 0.7)


@pytest.mark.parametrize(
    ("encoding", "row", "cause"),
    [("utf-8", "p9", "no row for images/p3"), ("cp1252", "p3", "UTF-8"), ("utf-16", "p3", "UTF-8")],
)
def test_a_table_that_may_hold_the_patients_stops_until_it_is_excluded(
    folder, encoding, row, cause
):
    (folder / "t.csv").write_text(TABLE.replace("mm", "µm").replace("p3", row), encoding)
    for options in ("", "--one-file-a-patient"):
        with pytest.raises(InputError, match=rf"{cause}.*--exclude t.csv") as refusal:
            init(folder, options)
        assert "--one-file-a-patient" not in str(refusal.value)
    assert len(init(folder, "--one-file-a-patient --exclude t.csv")[0].by_patient) == 4


def test_a_joined_tables_columns_are_offered_as_the_patient(folder):
    message, dataset = init_as_advised(write_table(folder, "case_id,PatID", "{n},Q{half}"))
    assert "patient=HEADING with one of case_id, PatID" in message
    assert "--table" not in message and list(dataset.by_patient) == ["Q0", "Q1"]
