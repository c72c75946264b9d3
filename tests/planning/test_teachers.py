"""Which images count as unlabelled, and how a method learns from them."""

import shutil

import numpy as np
import pytest
from conftest import (
    backlog,
    content,
    do_task,
    examined,
    init,
    report_text,
    ring,
    run_in_process,
    save,
    stop_at,
    write_dicom,
    write_pairs,
    write_study,
)
from PIL import Image

from capsbench import InputError
from capsbench.data.summary import summarise
from capsbench.store.trials import TrialStore

NET = {"model": "unet_fast", "widths": [4, 4], "lr": 0.03}
SCARCE = {"folds": 1, "test": ["p0"], "validation": ["p1"], "images": 3}


def scarce_study(folder, **methods):
    methods = {name: NET | keys for name, keys in methods.items()}
    return write_study(folder, methods, split=SCARCE)


def result(results, method):
    return next(t for _, t in results.plan.entries() if t.method == method and t.role == "result")


def unlabelled_names(path):
    (split,) = backlog(path).plan.splits
    return set(split.unlabelled)


def test_a_teacher_is_trained_once_and_the_report_counts_the_images(tmp_path, data):
    capsules = {"model": "matwo", "shape": [2, 3], "teacher": "alone"}
    methods = {"alone": NET, "taught": NET | {"teacher": "alone"}, "capsules": capsules}
    results = run_in_process(write_study(tmp_path, methods, split=SCARCE, baseline="alone"))
    assert len(list((tmp_path / "runs/_store").glob("*/weights.*"))) == 3
    counts = dict(results.folds.select("method", "unlabelled_frames").rows())
    assert counts == {"alone": 0, "taught": 9, "capsules": 9}
    assert "Unlabelled frames (patients): 9 (" in report_text(results)
    assert "for taught (teacher alone), capsules (teacher alone)." in report_text(results)


def test_a_student_learns_its_teachers_masks(tmp_path, data):
    """This teacher calls everything lumen, which the labelled images never show."""
    (tmp_path / "own.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Conv2d):\n"
        "    def __init__(self):\n"
        "        super().__init__(1, 3, 1)\n"
        "        self.bias.data[1] = 100\n"
    )
    methods = {"bad": {"model": "own:Net"}, "alone": NET, "taught": NET | {"teacher": "bad"}}
    train = {"steps": 60, "size": 16, "warmup": 0}
    results = run_in_process(write_study(tmp_path, methods, split=SCARCE, train=train))
    dice = {name: part["dice"].mean() for (name,), part in results.folds.group_by("method")}
    assert dice["taught"] < dice["alone"] - 0.1


@pytest.mark.parametrize("teacher", ["self", "alone"])
def test_the_masks_of_left_out_cases_play_no_part(tmp_path, data, teacher):
    path = scarce_study(tmp_path, alone={}, taught={"teacher": teacher})
    first = run_in_process(path, tmp_path / "first")
    for name in first.plan.splits[0].unlabelled:
        mask = data / f"masks/{name}.png"
        save(mask, np.roll(np.array(Image.open(mask)), 5, axis=1))
    second = run_in_process(path, tmp_path / "second")
    assert result(first, "taught").id == result(second, "taught").id
    assert first.folds["weights_hash"].equals(second.folds["weights_hash"])
    assert first.folds["weights_hash"].n_unique() == 2


def test_a_tuned_teacher_teaches_with_the_candidate_that_its_own_row_reports(tmp_path, data):
    methods = {"alone": NET, "taught": NET | {"teacher": "alone"}}
    tune = {name: {"lr": [1e-7, 0.03]} for name in methods}
    results = run_in_process(write_study(tmp_path, methods, split=SCARCE, tune=tune))
    assert result(results, "alone").settings["method"]["lr"] == 0.03
    teaching = backlog(tmp_path / "study.yaml").trials[result(results, "taught").id].teaching
    assert teaching.source.id == result(results, "alone").id
    assert len(list((tmp_path / "runs/_store").glob("*/weights.*"))) == 4


def test_a_manifests_unlabelled_rows_count_unless_their_patient_is_held_out(tmp_path, data):
    path = write_study(tmp_path, {"net": NET | {"teacher": "self"}})
    assert "There are no unlabelled images" in backlog(path).plan.warnings[0]
    with (data / "manifest.csv").open("a") as manifest:
        for number, patient in enumerate(["p0", "p1", "p2", "new"]):
            save(data / f"images/bare_{patient}.png", ring(9000 + number)[0])
            manifest.write(f"images/bare_{patient}.png,unlabelled,{patient}\n")
    assert unlabelled_names(path) == {"bare_p2", "bare_new"}
    assert summarise(examined(data))["unlabelled"] == 4


def test_a_test_patients_unlabelled_image_may_not_reach_training_as_a_copy(tmp_path, data):
    path = scarce_study(tmp_path, net={"teacher": "self"})
    (split,) = backlog(path).plan.splits
    left_out = next(n for n, p in split.unlabelled.items() if p not in split.train.values())

    def add_copy_for_p0(name):
        shutil.copy(data / f"images/{name}.png", data / f"images/copy_{name}.png")
        with (data / "manifest.csv").open("a") as manifest:
            manifest.write(f"images/copy_{name}.png,unlabelled,p0\n")

    add_copy_for_p0(left_out)
    assert split.unlabelled[left_out] not in backlog(path).plan.splits[0].unlabelled.values()
    add_copy_for_p0(next(iter(split.train)))
    with pytest.raises(InputError, match="is trained on, but shares an id or an image"):
        backlog(path)


def test_the_splits_column_holds_for_unlabelled_rows(tmp_path, data):
    head, *rows = (data / "manifest.csv").read_text().splitlines()
    rows = [f"{row},{int(row[-1]) % 3}" for row in rows]
    for number, (patient, part) in enumerate([("x", 0), ("x", ""), ("y", 1), ("z", "test")]):
        save(data / f"images/bare{number}.png", ring(9000 + number)[0])
        rows.append(f"images/bare{number}.png,unlabelled,{patient},{part}")
    (data / "manifest.csv").write_text("\n".join([f"{head},part", *rows]))
    split = {"column": "part", "run_folds": [0]}
    path = write_study(tmp_path, {"net": NET | {"teacher": "self"}}, split=split)
    assert unlabelled_names(path) == {"bare2"}


def test_the_other_frames_of_a_training_patients_film_are_unlabelled(tmp_path):
    rows = ["image,frame,mask,patient"]
    (data := tmp_path / "data").mkdir()
    for number in range(4):
        frames = [ring(10 * number + frame) for frame in range(3)]
        write_dicom(data / f"p{number}.dcm", np.stack([image for image, _ in frames]))
        save(data / f"p{number}.png", frames[1][1])
        rows.append(f"p{number}.dcm,1,p{number}.png,p{number}")
    (data / "manifest.csv").write_text("\n".join(rows))
    path = write_study(tmp_path, {"net": NET | {"teacher": "self"}})
    results = run_in_process(path)
    assert sorted(results.plan.splits[0].unlabelled.values()) == ["p2", "p2", "p3", "p3"]


def test_init_can_keep_the_images_that_have_no_mask(tmp_path):
    folder = write_pairs(tmp_path / "data", count=6)
    (folder / "masks/p5.png").unlink()
    dataset, notes = init(folder, "--unmasked unlabelled --one-file-a-patient")
    assert (len(dataset.cases), len(dataset.unlabelled)) == (5, 1)
    assert "listed as unlabelled" in notes


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"a": {"teacher": "b"}, "b": {"teacher": "a"}}, "makes a circle: a, b, a"),
        ({"a": {"teacher": "dyno"}, "dino": {}}, "must be self, or a method.*dino"),
    ],
)
def test_a_teacher_must_be_another_method(tmp_path, data, methods, message):
    with pytest.raises(InputError, match=message):
        backlog(scarce_study(tmp_path, **methods))


def test_a_resumed_student_ends_bit_for_bit(tmp_path, data):
    path = scarce_study(tmp_path, alone={}, taught={"teacher": "alone"})
    straight, stopped = TrialStore(tmp_path / "runs"), TrialStore(tmp_path / "stopped")
    for teacher in backlog(path).ready:
        do_task(teacher, straight)
    shutil.copytree(tmp_path / "runs", tmp_path / "stopped")
    (student,) = backlog(path).ready
    do_task(student, straight)
    stop_at(7, student, stopped)
    do_task(student, stopped)
    assert content(stopped, student) == content(straight, student)
