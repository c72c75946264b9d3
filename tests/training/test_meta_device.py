"""The path that a GPU takes, on torch's `meta` device, whose tensors have shapes but no values."""

import sys
from contextlib import contextmanager

import nibabel
import numpy as np
import pytest
import torch
from conftest import backlog, do_task, write_dataset, write_study
from stand_ins import write_encoder
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from capsbench.execution import task as tasks
from capsbench.execution.progress import Progress
from capsbench.execution.working import Worker
from capsbench.kernels import backends
from capsbench.models.matwo import network as matwo
from capsbench.models.outputs import Outputs
from capsbench.models.registry import MODELS
from capsbench.preparation.preparation import Preparation
from capsbench.store.trials import TrialStore
from capsbench.training import batches, examples
from capsbench.training.distributed import WorkerGroup
from capsbench.training.loop import Training
from capsbench.training.step import Step

launch = pytest.importorskip("capsbench.kernels.gpu.launch")

pytestmark = pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
META, aten = torch.device("meta"), torch.ops.aten
FUSED_CHECK = "_device_dtype_check_for_fused"
OWN_CODE = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, classes, fault=None):
        super().__init__()
        self.layer, self.fault = nn.Conv2d(1, classes, 1), fault

    def forward(self, images):
        if self.fault == "mix":
            images = images + torch.zeros(images.shape)
        if self.fault == "read":
            images.sum().item()
        if self.fault == "copy":
            images = images * torch.ones(1).to(images.device)
        if self.fault == "make":
            images = images * torch.tensor([1.0], device=images.device)
        return self.layer(images)

class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1))

    def forward(self, logits, labels):
        return self.gain.exp().sum() * nn.functional.cross_entropy(logits, labels)

def step(network, images, labels, progress, unlabelled):
    loss = nn.functional.cross_entropy(network(images), labels)
    return loss + progress * network(unlabelled).var()

def brighten(images, labels):
    return images + torch.rand_like(images), labels
"""
NET = {"model": "own:Net", "softmax": True}
FAST = {"model": "unet_fast", "widths": [6, 6]}
PATCHES = {"size": "auto", "patch": [24, 24]}
FRAMES = {
    "matwo": {"model": "matwo", "shape": [2, 3], "reconstruction": "lowest_level"},
    "segcaps": {"model": "segcaps"},
    "unet_res": {"model": "unet_res", "widths": [4, 8]},
    "unet_fast": FAST,
    "nnunet": {"model": "nnunet", "widths": [4, 8]},
    "unet_pretrained": {"model": "unet_pretrained", "pretrained": False, "train": {"size": 64}},
    "dino": {"model": "dino", "encoder": "encoder", "side": 28},
    "dynamic routing": {"model": "matwo", "shape": [2, 3], "routing": "dynamic"},
    "paper": {"model": "matwo", "shape": [2, 3], "train": {"recipe": "paper", "steps": 2}},
    "patches": FAST | {"train": PATCHES, "evaluate": {"mirror": True}},
    "streamed": FAST,
    "control": FAST | {"train": {"ema": 0.9, "clip_norm": 1, "lr_scale": {"decoder.*": 0.1}}},
    "sgd": FAST | {"train": {"optimiser": "sgd", "schedule": "polynomial", "normalise": "window"}},
    "self-taught": FAST | {"teacher": "self"},
    "taught": FAST | {"teacher": "other"},
    "own model": NET | {"train": {"augment": {"custom": "own:brighten"}}},
    "own optimiser": FAST | {"train": {"optimiser": "torch.optim:RMSprop", "ema": 0.9}},
    "own loss": NET | {"loss": "own:Weighted"},
    "weighted loss": NET
    | {
        "loss": "torch.nn.functional:cross_entropy",
        "loss_args": {"weight": [1, 2, 3]},
        "loss_labels": "numbers",
    },
    "own step": NET | {"step": "own:step"},
}
CUBES = {"size": "auto", "patch": [8, 8, 8]}
VOLUMES = {
    "unet_fast": FAST | {"dims": 3, "train": CUBES},
    "unet_res": FRAMES["unet_res"] | {"dims": 3, "train": CUBES},
    "nnunet": FRAMES["nnunet"] | {"dims": 3, "train": CUBES},
    "self-taught": FAST | {"dims": 3, "train": CUBES, "teacher": "self"},
    "slices": FAST | {"train": {"context": 1}},
    "patches of slices": FRAMES["matwo"] | {"train": PATCHES | {"context": 1, "patch": [12, 12]}},
}


class Watcher(TorchDispatchMode):
    """Fails on a mix of devices, and counts what would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.waits, self.launches = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if function is aten._local_scalar_dense.default and args[0].is_meta:
            self.waits.append("read")
            return args[0].new_ones((), device="cpu").item()
        if function is aten._to_copy.default and kwargs.get("device", META).type == "cpu":
            if args[0].is_meta:
                self.waits.append("download")
                return torch.zeros(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
        elif function is aten._to_copy.default:
            if args[0].is_cpu and "device" in kwargs and not kwargs.get("non_blocking"):
                self.waits.append("copy")
        elif len({each.device for each in tensors if each.ndim or each.is_meta}) > 1:
            assert function is aten.copy_.default, f"{function} mixes devices"
            self.waits.append("copy")
        # The fused optimisers change no shape, and have no version for this device.
        return None if function.__name__.startswith("_fused") else function(*args, **kwargs)

    def start_kernel(self, kernel, grid, arguments):
        self.launches += 1
        assert all(each.is_meta for each in arguments.values() if isinstance(each, torch.Tensor))

    @contextmanager
    def noting(self, waits):
        before = len(self.waits)
        yield
        waits += self.waits[before:]


class Making(TorchFunctionMode):
    """A tensor that is made from Python's values is a copy, which the dispatcher never sees."""

    def __init__(self, watcher):
        super().__init__()
        self.watcher = watcher

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        makes = function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
        if makes and result.is_meta and not torch.is_tensor(args[-1]):
            self.watcher.waits.append("make")
        return result


class HostGenerator(torch.Generator):
    """There is none for the meta device."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)


def write_volumes(folder):
    folder.mkdir()
    rows = ["image,mask,patient"]
    for number in range(4):
        random = np.random.default_rng(number)
        mask = np.zeros((10, 10, 9), np.uint8)
        mask[3:9, 3:9, 2:8], mask[5:7, 5 : 6 + number, 3:7] = 1, 2
        for name, voxels in ("image", random.normal(mask, 1).astype("f4")), ("mask", mask):
            nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), folder / f"{name}{number}.nii")
        rows.append(f"image{number}.nii,mask{number}.nii,p{number}")
    (folder / "manifest.csv").write_text("\n".join(rows))


@pytest.fixture
def on_meta(tmp_path, monkeypatch):
    """Does a method's task there. Gives the waits in its second step, and in each test mask."""
    watcher, steps, masks = Watcher(), [], []
    run, step, undo = Training.run, Step.__call__, Preparation.undo

    def watched_run(training, batches):
        def watched_batch():
            with watcher.noting(steps):
                return next(batches)

        for done in run(training, iter(watched_batch, None)):
            if done == 1:
                steps.clear()
            yield done

    def watched_step(*arguments):
        with watcher.noting(steps):
            step(*arguments)

    def watched_undo(preparation, scores, geometry):
        masks.append([])
        with watcher.noting(masks[-1]):
            return undo(preparation, scores, geometry)

    def do(method, write=lambda folder: write_dataset(folder, patients=4, frames=1)):
        write(tmp_path / "data")
        (tmp_path / "own.py").write_text(OWN_CODE)
        if method["model"] == "dino":
            write_encoder(tmp_path / "encoder")
        methods = {"net": method} | ({"other": FAST} if method.get("teacher") == "other" else {})
        split = {"folds": 1, "test": ["p0"], "validation": ["p1"], "images": 1}
        train = {"steps": 2, "size": 16, "batch": 2}
        path = write_study(tmp_path, methods, split=split, train=train)
        store = TrialStore(tmp_path / "runs")
        if "other" in methods:
            do_task(backlog(path).tasks[0], store)
        (task,) = backlog(path).tasks
        for module in "torch.optim.adam", "torch.optim.sgd":
            monkeypatch.setattr(sys.modules[module], FUSED_CHECK, lambda *_: None)
        monkeypatch.setattr(launch, "start", watcher.start_kernel)
        monkeypatch.setattr(
            matwo, "fused_backend", lambda *_: backends.load_backend(torch.device("cuda"))
        )
        monkeypatch.setattr(torch, "Generator", HostGenerator)
        monkeypatch.setattr(Training, "run", watched_run)
        monkeypatch.setattr(Step, "__call__", watched_step)
        monkeypatch.setattr(batches, "GPU_MOST_STEPS_AT_ONCE", 1)
        monkeypatch.setattr(Preparation, "undo", watched_undo)
        with watcher, Making(watcher):
            tasks.run_task(task, store, Worker(META, tmp_path), Progress())
        return steps, masks, watcher.launches

    return do


def test_every_built_in_model_is_tried():
    assert set(MODELS) <= set(FRAMES)


@pytest.mark.parametrize("name", FRAMES)
def test_frames_train_without_a_wait_and_each_mask_takes_one(on_meta, monkeypatch, name):
    if name == "streamed":
        monkeypatch.setattr(examples, "memory_budget", lambda device: 0)
    steps, masks, launches = on_meta(FRAMES[name])
    assert steps == [] and masks and all(waits == ["download"] for waits in masks)
    assert bool(launches) == (FRAMES[name]["model"] == "matwo")


@pytest.mark.parametrize("name", VOLUMES)
def test_so_do_volumes(on_meta, name):
    steps, masks, _ = on_meta(VOLUMES[name], write_volumes)
    assert steps == [] and masks and all(waits == ["download"] for waits in masks)


def test_workers_exchange_only_the_outputs_and_without_a_wait(monkeypatch):
    monkeypatch.setattr(torch.distributed, "all_reduce", (exchanged := []).append)
    images = torch.ones(3, 1, 4, 4, device=META)
    with Watcher() as watcher, Making(watcher):
        WorkerGroup(0, 2).forward(lambda part: Outputs([part], True), images)
    assert watcher.waits == [] and [each.shape for each in exchanged] == [images.shape]


@pytest.mark.parametrize("fault", ["read", "copy", "make"])
def test_a_planted_wait_is_found(on_meta, fault):
    assert on_meta(NET | {"args": {"fault": fault}})[0] == [fault]


def test_a_planted_mix_of_devices_is_found(on_meta):
    with pytest.raises(AssertionError, match="mixes devices"):
        on_meta(NET | {"args": {"fault": "mix"}})
