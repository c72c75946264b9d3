import shutil

import numpy as np
import pytest
from conftest import loaded
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.measure import grid_points_in_poly

import capsbench
from capsbench import InputError
from capsbench.data.loading import load_dataset
from capsbench.files import silently
from capsbench.ivus.contours import fill_contour, read_contour
from capsbench.metrics.outside import score_folder


def square(low, high):
    return f"{low},{low}\n{high},{low}\n{high},{high}\n{low},{high}\n"


def write_frame(folder, part, letter, patient, size):
    root, stem = folder / part / f"Data_set_{letter}", f"frame_{patient}_0001_003"
    labels = root / ("LABELS" if part == "Training_Set" else "LABELS_obs1")
    for path in (root / "DCM", labels):
        path.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng([int(patient), size]).integers(0, 255, (size, size), np.uint8)
    for name in (stem, stem.replace("_003", "_002")):
        Image.fromarray(pixels).save(root / "DCM" / f"{name}.png")
    (labels / f"lum_{stem}.txt").write_text(square(11, 20))
    (labels / f"med_{stem}.txt").write_text(square(6, 25))
    return labels / f"lum_{stem}.txt"


@pytest.fixture
def challenge(tmp_path):
    for letter, size in (("A", 64), ("B", 384)):
        write_frame(tmp_path, "Training_Set", letter, "01", size)
        write_frame(tmp_path, "Test_Set", letter, "02", size)
    return tmp_path


def test_each_name_takes_its_set_from_both_folders(challenge):
    twenty, forty = (load_dataset(name, challenge) for name in ("ivus20", "ivus40"))
    assert [f.name for f in twenty.cases] == ["frame_01_0001_003", "frame_02_0001_003"]
    assert list(twenty.by_patient) == ["01", "02"] and twenty.classes == ("lumen", "wall")
    assert (twenty.cases[0].geometry.spacing, forty.unit) == ((0.026, 0.026), "px")
    wanted = np.zeros((64, 64))
    wanted[5:25, 5:25], wanted[10:20, 10:20] = 2, 1
    assert np.array_equal(loaded(forty.cases[0])[1], wanted)


def test_a_spacing_given_for_set_a_leaves_set_b_alone(challenge):
    (challenge / "dataset.yaml").write_text("spacing_mm: 0.0175")
    spacings = [
        load_dataset(name, challenge).cases[0].geometry.spacing[0] for name in ("ivus20", "ivus40")
    ]
    assert spacings == [0.026, 0.0175]


def test_a_description_cannot_swap_lumen_and_wall(challenge):
    (challenge / "dataset.yaml").write_text("classes: {1: wall, 2: lumen}")
    with pytest.raises(InputError, match="class 1 is the lumen"):
        load_dataset("ivus20", challenge)


def test_another_observer_changes_no_trial_and_no_prediction(challenge):
    write_frame(challenge, "Training_Set", "B", "03", 384)
    first = challenge / "Test_Set/Data_set_B/LABELS_obs1"
    second = shutil.copytree(first, first.with_name("LABELS_obs2_v1"))
    next(second.glob("lum_*")).write_text(square(11, 15))
    text = "data: ivus20\nsplit: {folds: 2, test: [02]}\nmethods: {a: {model: matwo}}\nobserver: "
    ids = []
    for observer in ("obs1", "obs2_v1"):
        (challenge / "study.yaml").write_text(text + observer)
        planned = capsbench.plan(challenge / "study.yaml", data={"ivus20": challenge})
        ids.append(planned.select("id", "evaluation").rows())
    assert ids[0] == ids[1]


def test_an_observer_changes_only_the_test_part(challenge):
    first = challenge / "Test_Set/Data_set_B/LABELS_obs1"
    second = shutil.copytree(first, first.with_name("LABELS_obs2_v1"))
    next(second.glob("lum_*")).write_text(square(11, 15))
    frames = load_dataset("ivus20", challenge, "obs2_v1").cases
    assert [(loaded(frame)[1] == 1).sum() for frame in frames] == [100, 25]
    with pytest.raises(InputError, match="no observer obs2_v2"):
        load_dataset("ivus20", challenge, "obs2_v2")
    scores = score_folder(second, load_dataset("ivus20", challenge), silently, print)
    assert scores.filter(**{"class": "lumen"}).select("frame", "jaccard").rows() == [
        ("frame_02_0001_003", 0.25)
    ]


def test_two_sets_need_a_name(challenge):
    with pytest.raises(InputError, match="holds sets A and B"):
        load_dataset("mine", challenge)


def test_the_lumen_wins_where_contours_cross(tmp_path):
    write_frame(tmp_path, "Training_Set", "B", "01", 64).write_text(square(21, 30))
    assert (load_dataset("mine", tmp_path).cases[0].read_mask() == 1).sum() == 100


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3,4\nfive,6\n", r":3: expected a point"),
        ("1,5,2,5\n", r":1: expected a point"),
        ("1,2\n3,4\n", "at least 3 points"),
        (square(100, 300), "does not fit its 64 x 64 image"),
        (square(2, 40), "swapped"),
    ],
)
def test_bad_contours_are_refused(tmp_path, text, cause):
    write_frame(tmp_path, "Training_Set", "B", "01", 64).write_text(text)
    with pytest.raises(InputError, match=cause):
        load_dataset("mine", tmp_path)


@given(
    st.sampled_from([(",", "."), (", ", "."), (" ", "."), ("\t", "."), (";", ","), ("\t", ",")]),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
    st.booleans(),
)
def test_contours_as_people_save_them(tmp_path, marks, newline, closed):
    points = np.array([[3.5, 4], [20, 5.25], [12.5, 22.5]])
    lines = [marks[0].join(f"{v:g}".replace(".", marks[1]) for v in point) for point in points]
    (tmp_path / "c.txt").write_bytes(newline.join(lines + lines[:closed]).encode("utf-8-sig"))
    filled = fill_contour(read_contour(tmp_path / "c.txt"), (25, 25))
    assert filled.any() and np.array_equal(filled, fill_contour(points, (25, 25)))


@given(st.integers(0, 10_000))
def test_filling_agrees_with_scikit_image(seed):
    points = np.random.default_rng(seed).uniform(-3, 33, (9, 2))
    wanted = grid_points_in_poly((27, 30), points[:, ::-1] - 1)
    assert np.array_equal(fill_contour(points, (27, 30)), wanted)
