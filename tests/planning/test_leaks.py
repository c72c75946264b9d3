"""Random studies on datasets with planted copies, checked against who is really in each scan."""

import json
import os
import random
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import yaml
from conftest import backlog, write_dicom
from PIL import Image
from scipy.ndimage import gaussian_filter

KINDS = ("frames", "dicom", "volumes")
STUDIES = range(60)
OWN = [f"own{number}" for number in range(16)]
SOURCE = [f"source{number}" for number in range(12)]
STRANGERS = [f"stranger{number}" for number in range(5)]
UNLABELLED = [f"unlabelled{number}" for number in range(4)]
SPLITS = [
    {"folds": 3, "test": {"patients": 4}},
    {"folds": 3, "test": {"patients": 4}, "images": 6},
    {"folds": 3, "test": "all"},
    {"draws": 3, "images": 6, "test": {"patients": 4}},
    {"folds": 2, "test": {"patients": 3}, "validation": {"patients": 2}},
    {"folds": 2, "column": "part"},
]
COPIES = {
    "brightened": lambda scan: (255 * (scan / 255) ** 0.8).astype("u1"),
    "mirrored": lambda scan: scan[..., ::-1],
    "trimmed": lambda scan: scan[3:] if scan.ndim == 3 else scan[6:, 4:],
}


class World:
    """Three datasets that share some people, by their ids or by copies under other ids."""

    def __init__(self, folder, kind):
        self.folder, self.kind, self.random = folder, kind, np.random.default_rng(KINDS.index(kind))
        self.person_in = {}
        self.scans = {person: self.new_scan() for person in OWN + SOURCE + STRANGERS + UNLABELLED}

        def both_views(people):
            firsts = [(person, person, "A", self.scans[person]) for person in people]
            return firsts + [(person, person, "B", self.new_scan()) for person in people]

        def planted(dataset, people):
            """A copy of each kind under a new id, and then new scans under the old ids."""
            copies = [
                (person, f"{dataset}-{name}-{person}", "A", change(self.scans[person]))
                for person, (name, change) in zip(people, COPIES.items(), strict=False)
            ]
            return copies + [(person, person, "A", self.new_scan()) for person in people[3:]]

        unlabelled = [
            *planted("bare", OWN[3:12]),
            *planted("bare", SOURCE[5:9]),
            *both_views(UNLABELLED),
        ]
        self.write("own", both_views(OWN) + planted("own", OWN[:3]), unlabelled)
        self.write("source", both_views(SOURCE) + planted("source", OWN[3:9]))
        further = planted("further", OWN[9:]) + planted("further", SOURCE[:5])
        further += planted("further", UNLABELLED)
        self.write("further", both_views(STRANGERS) + further)

    def new_scan(self):
        shape = (10, 48, 48) if self.kind == "volumes" else (64, 64)
        texture = gaussian_filter(self.random.normal(size=shape), 1, axes=(-2, -1))
        tissue = gaussian_filter(self.random.normal(size=shape), 5, axes=(-2, -1))
        return (120 + 90 * texture + 500 * tissue).clip(0, 255).astype("u1")

    def write(self, dataset, scans, unlabelled=()):
        (folder := self.folder / dataset).mkdir()
        rows, numbers = ["image,mask,patient,view,part"], {}
        for number, (person, patient, view, scan) in enumerate([*scans, *unlabelled]):
            name, mask = f"{dataset}{number}x", np.uint8(scan > 0)
            mask[..., :12, :] = mask[..., -12:, :] = mask[..., :12] = 0
            self.person_in[name] = person
            files = [self.save(folder / name, scan, patient), self.save(folder / f"m{name}", mask)]
            if number >= len(scans):
                files[1] = "unlabelled"
            if self.kind == "dicom":
                # As `init` names them.
                patient = f"patient_{numbers.setdefault(patient, len(numbers) + 1)}"
            part = "test" if person in OWN[1::4] + STRANGERS or dataset == "further" else "train"
            rows.append(",".join([*files, patient, view, part]))
        (folder / "manifest.csv").write_text("\n".join(rows))

    def save(self, stem, pixels, patient=None):
        pixels = np.ascontiguousarray(pixels)
        if self.kind == "volumes":
            sitk.WriteImage(sitk.GetImageFromArray(pixels), path := stem.with_suffix(".nii"))
        elif self.kind == "dicom" and patient:
            header = pydicom.dcmread(path := write_dicom(stem.with_suffix(".dcm"), pixels))
            header.PatientID = patient
            header.save_as(path)
        else:
            Image.fromarray(pixels).save(path := stem.with_suffix(".png"))
        return path.name

    def people(self, *parts):
        return {self.person_in[name] for part in parts for name in part}


def drawn_study(seed):
    draw = random.Random(seed)
    methods = {
        "a": {"model": "unet_res", "widths": [2, 3]},
        "b": {"model": "matwo", "shape": [2, 3]},
    }
    split = draw.choice(SPLITS) | {"seed": draw.randrange(100)}
    study = {"data": "own", "split": split, "train": {"size": 16}, "methods": methods}
    options = {
        "where": {"view": "A"},
        "transfer": {"from": {"data": "source", "split": {"folds": 3, "test": {"patients": 3}}}},
        "also_test": {"other": {"data": "further"}, "second_view": {"where": {"view": "B"}}},
        "tune": {name: {"lr": [1e-3, 1e-2]} for name in methods},
    }
    study |= {key: value for key, value in options.items() if draw.random() < 0.6}
    if draw.random() < 0.4:
        study["train"] = {"size": "auto"}
        methods["a"]["dims"] = 2
    if "images" in split and draw.random() < 0.6:
        study["grid"] = {"split.images": [4, 8]}
    if draw.random() < 0.6:
        methods["b"]["teacher"] = draw.choice(["self", "a"])
    return study


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    made = [World(tmp_path_factory.mktemp(kind), kind) for kind in KINDS]
    for seed in STUDIES:
        (made[seed % 3].folder / f"{seed}.yaml").write_text(yaml.safe_dump(drawn_study(seed)))
    return made


@pytest.fixture(scope="module", params=STUDIES)
def planned(worlds, request):
    world = worlds[request.param % 3]
    return world, backlog(world.folder / f"{request.param}.yaml").plan


def test_no_tested_person_influenced_the_network(planned):
    world, plan = planned
    for cell in plan.cells:
        influence = {}
        for trial in cell.trials:
            # A fold's candidates, teachers and source all have a part in the reported network.
            split = plan.splits[trial.split]
            influence.setdefault(trial.fold, set()).update(
                world.people(split.train, split.validation, split.unlabelled)
            )
        for trial in (trial for trial in cell.trials if trial.evaluation):
            assert not world.people(plan.splits[trial.split].test) & influence[trial.fold], (
                cell.title
            )


def test_no_unlabelled_image_is_of_a_person_who_validates(planned):
    world, plan = planned
    for split in plan.splits:
        assert not world.people(split.unlabelled) & world.people(split.validation)


def test_a_taught_method_gets_the_people_who_have_no_mask(planned):
    world, plan = planned
    for cell, trial in plan.entries():
        if trial.teacher and trial.role != "source" and cell.grid.get("transfer") != "zero_shot":
            assert world.people(plan.splits[trial.split].unlabelled) >= set(UNLABELLED)


def test_people_who_are_in_no_other_dataset_are_all_tested(planned):
    world, plan = planned
    for cell in (cell for cell in plan.cells if cell.further_test == "other"):
        tests = [plan.splits[trial.split].test for trial in cell.trials if trial.evaluation]
        assert world.people(*tests) >= set(STRANGERS)


def test_compared_rows_share_their_test_cases_and_their_other_settings(planned):
    _, plan = planned
    tests, trainings, models = {}, {}, {}
    for cell, trial in plan.entries():
        if trial.evaluation:
            names = list(plan.splits[trial.split].test)
            assert tests.setdefault((cell.further_test, trial.fold), names) == names, cell.title
        train, model = trial.settings["train"], trial.settings["method"]
        # What is chosen from the data may differ between folds, and between training sizes.
        data = (trial.fold, cell.grid.get("split.images"))
        assert trainings.setdefault(data, train) == train, cell.title
        row = (data, trial.method, trial.role == "teacher", trial.candidate)
        assert models.setdefault(row, model) == model, cell.title


def plans_of(paths):
    return json.dumps([asdict(backlog(Path(path)).plan) for path in paths])


@pytest.mark.parametrize(
    ("seeds", "searches_again"), [(STUDIES[:18], False), (STUDIES[2:18:3], True)]
)
def test_a_plan_is_the_same_in_another_process(worlds, tmp_path, seeds, searches_again):
    """For the volumes, the other process also finds the near-copies anew."""
    paths = [str(worlds[seed % 3].folder / f"{seed}.yaml") for seed in seeds]
    tests = Path(__file__).parents[1]
    settings = {
        "PYTHONHASHSEED": "1",
        "PYTHONPATH": os.pathsep.join([str(tests), str(tests / "planning"), *sys.path]),
    }
    if searches_again:
        settings["CAPSBENCH_CACHE"] = str(tmp_path)
    program = "import sys, test_leaks; print(test_leaks.plans_of(sys.argv[1:]))"
    command = [sys.executable, "-c", program, *paths]
    other = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert other.returncode == 0, other.stderr
    is_same = other.stdout.strip() == plans_of(paths)
    assert is_same
