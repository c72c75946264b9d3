"""Equal bits on any number of threads, and with or without a CUDA graph."""

import contextlib

import numpy as np
import pytest
import torch
from conftest import backlog, do_task, report_text, run_in_process, write_study
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from capsbench.models.outputs import outputs_of
from capsbench.models.unet_fast import network as unet_fast
from capsbench.store.trials import TrialStore
from capsbench.training import cuda

MODELS = [
    "{model: matwo, shape: [2, 3], reconstruction: lowest_level}",
    "{model: segcaps}",
    "{model: unet_res, widths: [8, 16]}",
    "{model: unet_fast}",
    "{model: nnunet}",
]
# On CUDA these add with atomics, by the list in the help of torch.use_deterministic_algorithms.
UNREPEATABLE = ("linear", "bicubic", "grid_sampler", "adaptive", "reflection", "replication")


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls.append((function, args, kwargs or {}, result := function(*args, **kwargs or {})))
        return result


def first_task(study, model, train):
    return backlog(study(capsnet=model, unet="{model: unet_fast, lr: 0.5}", train=train)).tasks[0]


@pytest.mark.parametrize("model", MODELS)
def test_a_trial_has_the_same_bits_on_one_thread_and_on_two(study, tmp_path, model):
    task, weights = first_task(study, model, "{steps: 2, size: 40}"), []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        do_task(task, store := TrialStore(tmp_path / str(threads)))
        weights.append(store[task.trial.id].outcome()["weights_hash"])
        assert store[task.trial.id].outcome()["threads"] == threads
    assert weights[0] == weights[1]


@pytest.mark.parametrize("model", MODELS)
def test_no_gradient_is_one_that_cuda_sums_in_a_changing_order(study, model):
    trial = first_task(study, model, "{steps: 2, size: 40}").trial
    outputs = outputs_of(trial.model.build(trial.classes), torch.rand(2, 1, 40, 40))
    with Recorder() as recorder:
        (sum(head.sum() for head in outputs.heads) + outputs.penalty).backward()
    names = {call[0].__name__ for call in recorder.calls}
    assert names and not [name for name in names if any(kind in name for kind in UNREPEATABLE)]


class Graph(Recorder):
    """Stands in for a CUDA graph: it repeats the recorded operations on the recorded tensors."""

    replays = 0

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for function, args, kwargs, results in self.calls:
            new = function(*args, **kwargs)
            for old, value in zip(tree_leaves(results), tree_leaves(new), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != value.data_ptr():
                    old.copy_(value)


@pytest.fixture
def graphs(monkeypatch):
    """Call it to make the CPU record and replay."""

    def switch_on(graph=Graph, capture=lambda graph, **_: graph):
        stand_ins = {
            **dict.fromkeys(["Stream", "current_stream", "synchronize"], list),
            **dict.fromkeys(["stream", "set_sync_debug_mode"], contextlib.nullcontext),
            "get_rng_state": torch.get_rng_state,
            "set_rng_state": torch.set_rng_state,
            "CUDAGraph": graph,
            "graph": capture,
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(cuda, "has_graphs", lambda device: True)
        monkeypatch.setattr(Graph, "replays", 0)

    return switch_on


class Forgetful(Graph):
    def replay(self):
        self.calls = [call for call in self.calls if "adam" not in call[0].__name__]
        super().replay()


def refuse(graph, **_):
    raise RuntimeError("operation not permitted when stream is capturing\nmore")


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({}, None),
        ({"graph": Forgetful}, "a CUDA graph gave other numbers than an eager call"),
        ({"capture": refuse}, "not be recorded (operation not permitted when stream is capturing)"),
    ],
)
def test_a_graph_is_used_only_if_it_equals_an_eager_step(study, tmp_path, graphs, changes, fault):
    path = study(
        split="{folds: 2, test: [p0], run_folds: [0]}", capsnet="{model: unet_fast, widths: [4, 8]}"
    )
    path.write_text(path.read_text().partition("  unet")[0])
    eager = run_in_process(path, tmp_path / "eager")
    graphs(**changes)
    results = run_in_process(path)
    assert results.folds["weights_hash"][0] == eager.folds["weights_hash"][0]
    if fault:
        assert fault in report_text(results)
    else:
        assert results.folds["kernel_fault"][0] is None and Graph.replays > 16


ROUNDING = np.random.default_rng(0)


@torch.library.custom_op("tests::rounded_anyhow", mutates_args=())
def rounded_anyhow(values: torch.Tensor) -> torch.Tensor:
    """As a sum with atomics is."""
    return values * torch.from_numpy(1 + ROUNDING.normal(0, 5e-8, values.shape)).float()


@pytest.mark.parametrize("graph", [Graph, Forgetful])
def test_gradients_that_differ_by_rounding_keep_a_right_graph(
    tmp_path, data, graphs, monkeypatch, graph
):
    def upsampled(planes, shape):
        if planes.requires_grad:
            planes.register_hook(rounded_anyhow)
        return torch.nn.functional.interpolate(planes, shape, mode="bilinear")

    monkeypatch.setattr(unet_fast, "upsampled", upsampled)
    graphs(graph)
    net = {"model": "unet_fast", "widths": [8, 8, 8], "train": {"precision": "float32"}}
    path = write_study(tmp_path, {"net": net}, train={"steps": 5, "size": 16}, seeds=[0, 1, 2])
    assert set(run_in_process(path).folds["kernel_fault"].is_null()) == {graph is Graph}


def test_no_graph_is_replayed_after_another_on_its_stream_was_discarded(graphs):
    graphs()
    replayed = cuda.Replayed()
    with cuda.graph_faults(lambda fault: None) as faults:
        for _ in range(5):
            replayed(torch.neg, torch.ones(1))
        assert Graph.replays
        graphs(capture=refuse)
        for size in [2] * 5 + [1]:
            assert replayed(torch.neg, torch.ones(size)).sum() == -size
    assert len(faults) == 1 and not Graph.replays


OWN_CODE = """\
import itertools, random, numpy, torch
from torch import nn

CALLS, COUNTER = 0, itertools.count()

def counter():
    calls = []
    return lambda: calls.append(1) or len(calls)

class Net(nn.Module):
    calls = 0

    def __init__(self, classes):
        super().__init__()
        self.layer, self.norm = nn.Conv2d(1, classes, 1), nn.BatchNorm2d(classes)
        self.register_buffer("gain", torch.ones(()), persistent=False)
        self.plain, self.count, self.random = torch.zeros(()), counter(), random.Random(0)

    def forward(self, images):
        global CALLS
        late = False
        if self.training:
            {line}
        return self.norm(self.layer(images) * self.gain) * (2 if late else 1)
"""


@pytest.mark.parametrize(
    ("line", "is_replayed"),
    [
        ("pass", True),
        ("self.gain *= 1.1", True),
        ("self.calls += 1; late = self.calls > 9", False),
        ("Net.calls += 1; late = Net.calls > 9", False),
        ("CALLS += 1; late = CALLS > 9", False),
        ("late = next(COUNTER) > 9", False),
        ("late = self.count() > 9", False),
        ("self.plain += 1; late = self.plain > 9", False),
        ("late = random.random() < 0.1", False),
        ("late = self.random.random() < 0.1", False),
        ("late = numpy.random.rand() < 0.1", False),
        ("late = torch.rand(()) < 0.1", False),
    ],
)
def test_a_users_model_is_replayed_unless_it_changes_something_in_python(
    tmp_path, data, graphs, line, is_replayed
):
    (tmp_path / "own.py").write_text(OWN_CODE.format(line=line))
    (task,) = backlog(write_study(tmp_path, {"net": {"model": "own:Net"}})).tasks
    do_task(task, eager := TrialStore(tmp_path / "eager"))
    graphs()
    do_task(task, store := TrialStore(tmp_path / "graphs"))
    outcome = store[task.trial.id].outcome()
    assert outcome["weights_hash"] == eager[task.trial.id].outcome()["weights_hash"]
    if is_replayed:
        assert outcome["kernel_fault"] is None and Graph.replays > 16
    else:
        assert "would freeze the Python variables" in outcome["kernel_fault"]
