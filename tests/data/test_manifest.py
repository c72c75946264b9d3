import shutil

import numpy as np
import pytest
from conftest import examined, loaded, ring
from PIL import Image

from capsbench import InputError


def facts(path):
    return [
        (f.name, f.patient, f.survey.image_digest, f.mask_digest, f.geometry.spacing)
        for f in examined(path).cases
    ]


def edit(path, change):
    path.write_bytes(change(path.read_text()).encode())


def resave(folder, change):
    for path in folder.iterdir():
        change(np.array(Image.open(path))).save(path)


def with_palette(mask):
    image = Image.frombytes("P", mask.shape[::-1], mask.tobytes())
    image.putpalette([0, 0, 0, 255, 0, 0, 0, 30, 0])
    return image


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , "),
        lambda text: text.replace("image,mask,patient", "Image,MASK,Patient"),
        lambda text: "My study,,\n\n" + text.replace("\n", "\n,,\n"),
        lambda text: text.replace("/", "\\"),
        lambda text: "\n".join(text.splitlines()[:1] + text.splitlines()[:0:-1]),
    ],
)
def test_a_spreadsheets_manifest_equals_the_clean_one(data, change):
    clean = facts(data)
    edit(data / "manifest.csv", change)
    assert facts(data) == clean == facts(data / "manifest.csv")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("patient", "patient_id", "but begins 'image,mask,patient_id'"),
        ("patient", "patient,Spacing (mm)", "name the spacing's column spacing_mm"),
        ("masks/p0_0", "images/p0_0", ":2: the image and the mask are the same file"),
        (",p1\n", ",P0\n", "differ only in case"),
    ],
)
def test_ambiguous_manifests_are_refused(data, old, new, message):
    edit(data / "manifest.csv", lambda text: text.replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        facts(data)


def test_spacing_with_a_decimal_comma(data):
    edit(data / "manifest.csv", lambda text: text.replace(",", ";").replace("\n", ";0,02\n"))
    edit(data / "manifest.csv", lambda text: text.replace("0,02", "spacing_mm", 1))
    assert {spacing for *_, spacing in facts(data)} == {(0.02, 0.02)}
    edit(data / "manifest.csv", lambda text: text.replace(";", ","))
    with pytest.raises(InputError, match=r"manifest.csv:2: more cells than columns"):
        facts(data)


def test_patient_ids_are_text(data):
    edit(
        data / "manifest.csv", lambda text: text.replace(",p0\n", ",007\n").replace(",p1\n", ",7\n")
    )
    assert {"007", "7"} < examined(data).by_patient.keys()


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("masks", with_palette),
        ("masks", lambda mask: Image.fromarray(np.uint8([0, 128, 255])[mask])),
        ("masks", lambda mask: Image.fromarray(mask).convert("RGB")),
        ("images", lambda image: Image.fromarray(image.astype(np.uint16) * 257)),
        ("images", lambda image: Image.fromarray(image).convert("RGBA")),
    ],
)
def test_other_encodings_give_the_same_frames(data, kind, change):
    (data / "dataset.yaml").unlink()
    clean = facts(data)
    resave(data / kind, change)
    assert facts(data) == clean
    image, mask = loaded(examined(data).cases[0])
    assert np.array_equal(np.rint(image * 255), ring(0)[0]) and np.array_equal(mask, ring(0)[1])


def test_all_bad_files_are_listed_at_once(data):
    (data / "images/p0_0.png").unlink()
    (data / "images/p1_0.png").write_bytes((data / "images/p1_0.png").read_bytes()[:200])
    Image.new("L", (5, 5)).save(data / "masks/p2_0.png")
    Image.new("L", (30, 24)).save(data / "masks/p3_0.png", "JPEG")
    Image.new("1", (9000, 9000)).save(data / "images/p4_0.png")
    with pytest.raises(InputError) as refusal:
        facts(data)
    causes = [
        "5 problems",
        "p0_0.png: No such",
        "p1_0.png: cannot be read (image file is trunc",
        "is 5 x 5",
        "JPEG",
        "limit",
    ]
    for cause, line in zip(causes, str(refusal.value).splitlines(), strict=True):
        assert cause in line


@pytest.mark.parametrize("described", [True, False])
def test_a_smoothed_mask_is_refused(data, described):
    (data / "dataset.yaml").write_text("classes: {128: a, 255: b}" if described else "")
    resave(data / "masks", lambda mask: Image.fromarray(np.uint8([0, 128, 255])[mask]))
    Image.open(data / "masks/p1_1.png").rotate(9, Image.BILINEAR).save(data / "masks/p1_1.png")
    with pytest.raises(
        InputError, match=r"p1_1.png: values \d+, .* not among the classes 128, 255"
    ):
        facts(data)


def test_masks_of_two_conventions_are_refused(data):
    (data / "dataset.yaml").unlink()
    Image.fromarray(np.uint8([0, 128, 255])[ring(0)[1]]).save(data / "masks/p0_0.png")
    with pytest.raises(InputError, match=r"disagree on their values \(1, 2, 128, 255\)"):
        facts(data)


def test_the_same_pixels_under_two_patients_are_a_leak(data):
    Image.open(data / "images/p0_0.png").convert("RGB").save(data / "images/p3_1.png")
    with pytest.raises(InputError, match=r"p3_1.png .* same pixels as .*p0_0.png"):
        facts(data)


def test_repeated_stems_gain_their_folder(data):
    (data / "more").mkdir()
    shutil.move(data / "images/p1_0.png", data / "more/p0_0.png")
    edit(data / "manifest.csv", lambda text: text.replace("images/p1_0", "more/p0_0"))
    assert {"images/p0_0", "more/p0_0", "p0_1"} < {name for name, *_ in facts(data)}


def test_a_file_changed_after_the_check_is_not_trained_on(data):
    frame = examined(data).cases[0]
    Image.fromarray(ring(77)[1]).save(frame.entry.annotation.paths[0])
    with pytest.raises(InputError, match="changed during the run"):
        loaded(frame)
    assert examined(data).cases[0].mask_digest != frame.mask_digest
