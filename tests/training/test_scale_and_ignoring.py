"""Frames that wait on disk, many classes at a large size, and pixels that no loss sees."""

from itertools import islice

import numpy as np
import pytest
import torch
from conftest import init, member, prepared, rings, run_in_process, segment, write_pairs
from hypothesis import given
from hypothesis import strategies as st

from capsbench.models.outputs import Outputs
from capsbench.preparation import cache, resizing
from capsbench.preparation.normalising import Normaliser
from capsbench.preparation.resizing import one_hot, strongest, strongest_at
from capsbench.training import examples
from capsbench.training.batches import draw_batches
from capsbench.training.losses import LOSSES, without_ignored
from capsbench.training.memory import MemoryMeter
from capsbench.training.settings import Train

CPU = torch.device("cpu")


def test_frames_on_disk_train_the_same_network(study, tmp_path, monkeypatch):
    path = study(
        capsnet="{model: unet_fast, widths: [4, 4]}",
        split="{folds: 2, run_folds: [0]}",
        unet="{model: unet_res, widths: [3, 4]}",
    )
    in_memory = run_in_process(path, tmp_path / "a")
    monkeypatch.setattr(examples, "CPU_BYTES", 10_000)
    monkeypatch.setattr(cache, "MOST_MAPPED_BYTES", 2000)
    held = examples.Examples(*prepared(rings(range(9)), Train(size=16)), CPU)
    assert isinstance(held.images, examples.SlicesOnDisk)
    on_disk = run_in_process(path, tmp_path / "b")
    assert on_disk.folds["weights_hash"].equals(in_memory.folds["weights_hash"])
    assert on_disk.history.equals(in_memory.history)


def test_rare_slices_with_a_class_get_a_third_of_the_draws():
    frames = [(image, mask * (n == 4)) for n, (image, mask) in enumerate(rings(range(20)))]
    train = Train(size=16, batch=2)
    volume = tuple(map(np.stack, zip(*frames, strict=True)))
    held = examples.Examples(*prepared([volume], train), CPU)
    batches = draw_batches(train, held, Normaliser(None, None), 0)
    truths = torch.cat([truth for _, truth in islice(batches, 15)])
    assert truths[:, 1].any((1, 2)).sum() == 1 + 10


@given(st.integers(0, 99), st.integers(2, 9), st.integers(1, 4))
def test_classes_in_parts_give_the_strongest_of_all(monkeypatch, seed, classes, at_once):
    scores = torch.randint(4, (1, classes, 5, 6), generator=torch.Generator().manual_seed(seed))
    monkeypatch.setattr(resizing, "SCORES_AT_ONCE", 30 * at_once)
    assert torch.equal(
        strongest_at(lambda some: scores[:, some], classes, (5, 6)), strongest(scores)
    )


def test_memory_does_not_grow_with_classes_times_pixels(monkeypatch):
    monkeypatch.setattr(resizing, "SCORES_AT_ONCE", 2**20)
    members = [member(torch.nn.Conv2d(1, 50, 1))]
    image, meter = np.random.default_rng(0).random((1024, 1024), "f4"), MemoryMeter(CPU)
    assert segment([image], members)[0].shape == image.shape
    assert meter.rise_mb() < 25 * image.nbytes / 1e6


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("are_logits", [True, False])
def test_no_loss_sees_what_is_predicted_for_ignored_pixels(name, are_logits):
    torch.manual_seed(0)
    labels = torch.randint(4, (2, 1, 8, 8))
    head, is_ignored = torch.rand(2, 3, 8, 8).requires_grad_(), (labels == 3).expand(-1, 3, -1, -1)

    def loss(scores):
        outputs, truth = without_ignored(Outputs([scores], are_logits), one_hot(labels, 4))
        return LOSSES[name](outputs, truth, torch.tensor(1.0))

    loss(head).backward()
    assert not head.grad[is_ignored].any() and head.grad[~is_ignored].any()
    assert loss(head) == loss(torch.where(is_ignored, 1 - head, head))


@pytest.mark.parametrize("labels", ["soft", "hard"])
def test_a_class_is_learned_though_most_of_it_is_ignored(study, tmp_path, labels):
    def sparse(mask):
        return np.where((mask == 2) & (np.arange(30) > 11), 255, mask).astype("u1")

    init(
        write_pairs(tmp_path / "sparse", mask=sparse, count=6), "--one-file-a-patient --ignore 255"
    )
    path = study(
        data="sparse",
        split="{folds: 2, run_folds: [0]}",
        train=f"{{steps: 150, size: 24, labels: {labels}}}",
        capsnet="{predictions: sparse/masks}",
        unet="{model: unet_res, widths: [4, 6], lr: 1e-2}",
    )
    results = run_in_process(path)
    last = results.history.filter(step=150)["validation_dice"]
    assert results.frames["dice"].min() > 0.85 and last.min() > 0.85
