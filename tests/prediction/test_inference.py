"""An image's mask depends on that image alone."""

import numpy as np
import pytest
import torch
from conftest import backlog, rings
from hypothesis import given
from hypothesis import strategies as st

from capsbench import build_model
from capsbench.data.cases import Case
from capsbench.execution.progress import Progress
from capsbench.execution.task import Worker, run_task
from capsbench.prediction.inference import classify, mean_scores, score_shares, shrunk
from capsbench.prediction.postprocess import Evaluate
from capsbench.preparation.resizing import resize, resize_scores
from capsbench.store.trials import TrialStore
from capsbench.training.segmenter import Segmenter
from capsbench.training.settings import Train

UNET = {"model": "unet_res", "widths": [3, 5]}


def member(network, size=16, mirror=False):
    return Segmenter(network, Train(size=size), torch.rand(4, 1, 8, 8)), Evaluate(mirror)


@pytest.mark.parametrize("model", [UNET, {"model": "matwo", "shape": [2, 3]}, None], ids=str)
def test_other_images_change_no_mask(model):
    torch.manual_seed(0)
    by_batch = torch.nn.BatchNorm2d(3, track_running_stats=False)
    own = torch.nn.Sequential(torch.nn.Conv2d(1, 3, 3, padding=1), by_batch)
    members = [member(build_model(model, 3) if model else own)]
    images = [image[n:] * (1 + n) for n, (image, _) in enumerate(rings(range(5)))]
    for image, mask in zip(images, classify(images, members), strict=True):
        assert np.array_equal(mask, next(classify([image], members)))


@pytest.mark.parametrize(
    ("model", "precision", "kernel", "batches"),
    [
        (UNET, "float32", "fused-cpu", [3]),
        (UNET, "bfloat16", "torch", [1, 1, 1]),
        ({"model": "matwo", "shape": [2, 3]}, "bfloat16", "fused-cpu", [3]),
        ({"model": "unet_fast", "widths": [8, 8]}, "float32", "torch", [1, 1, 1]),
    ],
    ids=str,
)
def test_images_share_a_batch_only_where_the_fused_layers_run(model, precision, kernel, batches):
    train, seen = Train(size=16, precision=precision), []
    segmenter = Segmenter(build_model(model, 3), train, torch.rand(4, 1, 8, 8))
    segmenter.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    list(classify(np.ones((3, 20, 20), np.float32), [(segmenter, Evaluate())]))
    assert segmenter.kernel_in_use() == (kernel, None) and seen == batches


@given(*[st.tuples(st.integers(1, 70), st.integers(1, 70))] * 2)
def test_scores_are_resized_as_images_are(old, new):
    scores = torch.rand(2, 4, *old)[:, 1:]
    torch.testing.assert_close(resize_scores(scores, new), resize(scores, new))


def test_a_trial_reads_each_test_frame_once(study, tmp_path):
    task, read = backlog(study()).ready[-1], []
    worker = Worker(torch.device("cpu"), lambda case: read.append(case) or Case.load(case))
    run_task(task, TrialStore(tmp_path), worker, Progress())
    assert {read.count(case) for case in task.evaluations[0].cases} == {1}


def test_every_network_counts_alike_whatever_its_size_and_mirroring():
    torch.manual_seed(0)
    settings = [(16, False), (16, "horizontal"), (12, False)]
    members, image = [member(build_model(UNET, 3), *s) for s in settings], torch.rand(1, 1, 20, 30)

    def scores(network, mirror):
        small = resize(image, network.settings.shape)
        other = network(small.flip(3)).flip(3) if mirror else network(small)
        return resize((network(small) + other) / 2, (20, 30))

    found = mean_scores(score_shares(shrunk(image, members), members), (20, 30), slice(None))
    assert torch.allclose(found, sum(scores(n, own.mirror) for n, own in members) / 3, atol=1e-6)
