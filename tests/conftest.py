import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
import safetensors.torch
import torch
import yaml
from hypothesis import HealthCheck, settings
from PIL import Image

import capsbench
from capsbench.data.loading import load_dataset
from capsbench.data.reading import read_scan
from capsbench.data.scan import Geometry, Scan, ScanFiles
from capsbench.discovery.choices import Choices
from capsbench.discovery.examining import examine_path
from capsbench.discovery.starter import write_starter
from capsbench.execution.in_process import InProcess
from capsbench.execution.progress import Progress, StoppedError
from capsbench.execution.runner import Request, Runner
from capsbench.execution.task import run_task
from capsbench.execution.working import Worker
from capsbench.files import silently
from capsbench.prediction.choosing import choose_trials
from capsbench.prediction.ensemble import Ensemble, Member
from capsbench.prediction.loading import load_ensemble
from capsbench.prediction.postprocess import Evaluate
from capsbench.prediction.trained import TrainedModel
from capsbench.prediction.writing import write_predictions
from capsbench.preparation.cases import CaseFormat, prepare_case
from capsbench.preparation.normalising import Normaliser
from capsbench.preparation.preparation import Preparation
from capsbench.preparation.sampling import Sampling
from capsbench.preparation.view import View
from capsbench.training.segmenter import Segmenter
from clusters import HANG_SECONDS

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HF_HUB_OFFLINE"] = "1"
# The networks here are tiny, and threads only slow them down.
torch.set_num_threads(1)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

STUDY = """\
name: demo
data: data
split: {folds: 2, test: {patients: 2}}
train: {steps: 20, size: 16}
methods:
  capsnet: {model: matwo, shape: [2, 3]}
  unet: {model: unet_res, match: capsnet}
baseline: unet
"""


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Parallel workers share one, so that the data is simulated once."""
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["CAPSBENCH_CACHE"] = str(shared / "cache")


def ring(seed, shape=(24, 30)):
    """A dark disc in a bright ring, and its mask."""
    random = np.random.RandomState(seed)
    y, x = np.indices(shape)
    radius = np.hypot(
        y - shape[0] / 2 - random.uniform(-2, 2), x - shape[1] / 2 - random.uniform(-2, 2)
    )
    inner = random.uniform(4, 6)
    mask = np.select([radius < inner, radius < inner + 4], [1, 2]).astype(np.uint8)
    return (np.array([110, 10, 210])[mask] + random.randint(0, 40, shape)).astype(np.uint8), mask


def rings(seeds):
    return [(image.astype("f4") / 255, mask) for image, mask in map(ring, seeds)]


def write_dicom(path, pixels, photometric="MONOCHROME2", centimetres=None, bits=8):
    """An ultrasound file of one frame or a stack, with a patient's name in it."""
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    file.SOPClassUID = pydicom.uid.UltrasoundMultiFrameImageStorage
    file.PatientName, file.PatientID = "Secretson^Sam", "Secret-4711"
    file.set_pixel_data(pixels, photometric, bits)
    if centimetres:
        region = pydicom.Dataset()
        region.RegionSpatialFormat = 1
        region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3
        region.PhysicalDeltaY, region.PhysicalDeltaX = centimetres
        file.SequenceOfUltrasoundRegions = [region]
    file.save_as(path, enforce_file_format=True)
    return path


def read_image(path, index=None):
    return read_scan(ScanFiles((path,), index)).grey


def examined(path, name="d"):
    """The dataset as `check` reads it, so also from a folder without a manifest."""
    return examine_path(name, path, None, silently).checked_dataset()


def loaded(case):
    """A case's pixels, without the axis of channels if it has only one, and its class numbers."""
    pixels = read_scan(case.files).pixels
    return pixels[0] if len(pixels) == 1 else pixels, case.read_mask()


def segmenter_for(network, size=(16, 16), precision="float32"):
    normaliser = Normaliser(torch.tensor(0.5), torch.tensor(0.25))
    preparation = Preparation(View(), Sampling(size), normaliser)
    return Segmenter(network, preparation, torch.device("cpu"), precision)


def member(network, size=(16, 16), precision="float32", mirror=False):
    trained = TrainedModel(None, 3, segmenter_for(network, size, precision))
    return Member(trained, Evaluate(mirror))


def as_scan(image):
    """Of one channel."""
    return Scan(image[None], image, Geometry(image.shape))


def segment(images, members):
    ensemble = Ensemble(members)
    return list(ensemble.segment(ensemble.prepare(as_scan(image)) for image in images))


def prepared(frames, train, classes=3):
    """Images with their masks as prepared cases, and the format of those."""
    form = CaseFormat(View(), train.sampling(), classes, classes, train.labels == "soft")
    return [prepare_case(as_scan(image), mask, form) for image, mask in frames], form


def predict(results, images, to, method=None, fold=None, **options):
    """Do as `capsbench predict` does, and return its warnings."""
    chosen, warnings = choose_trials(results, method, None, fold), []
    data = results.plan.data[results.plan.cells[chosen.cell].data]
    with load_ensemble(results, chosen.trials, warnings.append) as ensemble:
        write_predictions(
            ensemble, data, images, to, None, {}, silently, warnings.append, **options
        )
    return warnings


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    picture.save(path, **options)
    return path


def write_pairs(folder, image=lambda i: i, mask=lambda m: m, count=4, suffix=".png"):
    """images/ and masks/ without a manifest, each changed by its function."""
    for number in range(count):
        pixels, labels = ring(number)
        save(folder / f"images/p{number}.png", image(pixels))
        save(folder / f"masks/p{number}{suffix}", mask(labels))
    return folder


def init(folder, options=""):
    """The dataset after `capsbench init`, and the command's notes."""
    choices = Choices().with_options(options)
    notes = write_starter(folder, folder.parent / "new.yaml", choices, silently).notes
    return load_dataset("d", folder), " ".join(notes)


def init_as_advised(folder, options=""):
    """The message that stops `init`, and the dataset after the command that it gives."""
    with pytest.raises(capsbench.InputError) as refusal:
        init(folder, options)
    assert not (folder / "manifest.csv").exists()
    arguments = shlex.split(str(refusal.value).splitlines()[-1])
    assert arguments[:3] == ["capsbench", "init", str(folder)], refusal.value
    return str(refusal.value), init(folder, shlex.join(arguments[3:-2]))[0]


def write_dataset(folder, patients=6, frames=3, first=0):
    rows = ["image,mask,patient"]
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for patient, frame in np.ndindex(patients, frames):
        name = f"p{patient}_{frame}.png"
        for kind, array in zip(
            ("images", "masks"), ring((first + patient) * 100 + frame), strict=True
        ):
            Image.fromarray(array).save(folder / kind / name)
        rows.append(f"images/{name},masks/{name},p{patient}")
    (folder / "manifest.csv").write_text("\n".join(rows) + "\n")
    (folder / "dataset.yaml").write_text("classes: {1: lumen, 2: wall}\n")
    return folder


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data")


@pytest.fixture
def study(tmp_path, data):
    """Writes the small study, with `changes` made to its text and `extra` lines after it."""

    def write(extra="", **changes):
        text = STUDY
        for key, value in changes.items():
            old = next(line for line in text.splitlines() if line.strip().startswith(f"{key}:"))
            text = text.replace(old, f"{old[: old.index(key)]}{key}: {value}")
        (tmp_path / "study.yaml").write_text(text + extra, encoding="utf-8")
        return tmp_path / "study.yaml"

    return write


def cli(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "capsbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS, **options)


def report_text(results, **choices):
    """The terminal report on one line, so that no test depends on where it wraps."""
    return " ".join(capsbench.report(results, **choices).render().split())


def backlog(path, profile=None, **data):
    return Runner(Request.of(path, data, path.parent / "runs", profile)).plan()


def do_task(task, store, progress=None):
    with tempfile.TemporaryDirectory() as scratch:
        run_task(task, store, Worker(torch.device("cpu"), Path(scratch)), progress or Progress())


def run_in_process(path, out=None, profile=None):
    """The real runner, with its trials in this process. For tests that are not about Ray."""
    return Runner(Request.of(path, {}, out or path.parent / "runs", profile)).run(kind=InProcess)


def stop_at(step, task, store):
    progress = Progress()
    progress.must_stop = lambda: progress.step == step
    with pytest.raises(StoppedError):
        do_task(task, store, progress)


def content(store, task):
    """All that a task stores: its weights, its history and its masks."""
    folder, masks = store[task.trial.id], store.evaluation(task.trial.id, task.evaluations[0].id)
    return (
        safetensors.torch.save(safetensors.torch.load(folder.model().content)),
        folder.history().rows(),
        [mask.tolist() for mask in masks.masks()[0]],
    )


def write_study(folder, methods, **keys):
    """A small study of the folder `data`, in which p0 is tested and p1 validates."""
    study = {
        "data": "data",
        "split": {"folds": 1, "test": ["p0"], "validation": ["p1"]},
        "train": {"steps": 20, "size": 16, "batch": 2, "warmup": 0},
        "methods": methods,
    }
    (folder / "study.yaml").write_text(yaml.safe_dump(study | keys, sort_keys=False))
    return folder / "study.yaml"
