from itertools import count

import pytest
import torch
from conftest import report_text, run_in_process
from torch.utils._python_dispatch import TorchDispatchMode

from capsbench import build_model
from capsbench.bench.rings import RingTraining
from capsbench.kernels import backends, reference, selfcheck
from capsbench.kernels.cpu import layer
from capsbench.kernels.spec import LayerSpec
from capsbench.training.settings import Train
from capsbench.training.step import Step

CAPSULES = {"model": "matwo", "shape": [2, 3]}
MODELS = [(CAPSULES, "spread"), ({"model": "unet_res", "match": CAPSULES}, "generalized_dice")]


@pytest.fixture(autouse=True)
def unchecked():
    backends.fused_backend.cache_clear()
    yield
    backends.fused_backend.cache_clear()


@pytest.mark.parametrize(
    "spoil",
    [lambda out: out * 1.001, lambda out: out * torch.nan, lambda out: out + (out - out.detach())],
)
def test_a_wrong_kernel_gives_way_to_the_reference_and_the_report_says_so(
    spoil, study, monkeypatch
):
    fused = layer.capsule_layer
    monkeypatch.setattr(layer, "capsule_layer", lambda *operands: spoil(fused(*operands)))
    with pytest.warns(UserWarning, match="failed its check"):
        results = run_in_process(study())
    assert set(results.folds.filter(method="capsnet")["kernel"]) == {"reference"}
    assert "fused cpu kernel failed its check" in report_text(results)


@pytest.mark.parametrize(("spoilt", "passes"), [({0}, True), ({0, 1}, False), ({0, 2}, False)])
def test_one_unlucky_draw_of_operands_does_not_fail_a_kernel(spoilt, passes):
    draws = count()

    def kernel(*operands):
        return reference.capsule_layer(*operands) * (1.01 if next(draws) in spoilt else 1)

    error = selfcheck.layer_error(kernel, LayerSpec(), torch.device("cpu"))
    assert (error <= selfcheck.TOLERANCE) == passes


def test_the_kernel_column_follows_the_precision(study):
    folds = run_in_process(study(train="{size: 16, steps: 2, precision: bfloat16}")).folds
    assert dict(folds["method", "kernel"].rows()) == {"unet": "torch", "capsnet": "fused-cpu"}


def test_the_check_works_during_inference_and_draws_no_random_numbers():
    model, images = build_model(CAPSULES, 3), torch.rand(1, 1, 8, 8)
    state = torch.get_rng_state()
    with torch.inference_mode():
        model(images)
    assert model.backend.name == "fused-cpu" and 0 < model.backend.error < 1e-4
    assert torch.equal(torch.get_rng_state(), state)


def stepper(settings, loss, device):
    torch.manual_seed(0)
    train, network = Train(steps=30, size=16, batch=2), build_model(settings, 3)
    rings = RingTraining(network, train, 1e-3, torch.device(device))
    return Step(rings.segmenter, rings.examples, train, loss, 1e-3), rings.batches()


@pytest.mark.parametrize(("settings", "loss"), MODELS)
def test_a_step_reads_no_value_back_to_the_host(settings, loss):
    operations = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operations.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    step, batches = stepper(settings, loss, "cpu")
    step(*next(batches))
    batch = next(batches)
    with Recorder():
        step(*batch)
    assert "_fused_adam_" in operations
    assert not operations & {"_local_scalar_dense", "nonzero", "equal", "masked_select"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.filterwarnings("error:a CUDA graph")
@pytest.mark.parametrize(("settings", "loss"), MODELS)
def test_graphed_steps_on_a_gpu_follow_the_cpus(settings, loss):
    sums = []
    for device in ("cpu", "cuda"):
        step, batches = stepper(settings, loss, device)
        for _ in range(30):
            step(*next(batches))
        sums.append(step.take_loss_sum())
    assert sums[1] == pytest.approx(sums[0], rel=0.01)
