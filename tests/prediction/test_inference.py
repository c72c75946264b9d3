"""An image's mask depends on that image alone."""

import numpy as np
import pytest
import torch
from conftest import as_scan, member, rings, segment
from hypothesis import given
from hypothesis import strategies as st

from capsbench import build_model
from capsbench.prediction.ensemble import Ensemble
from capsbench.preparation.resizing import resize, resize_scores, resized_sum

UNET = {"model": "unet_res", "widths": [3, 5]}


@pytest.mark.parametrize("model", [UNET, {"model": "matwo", "shape": [2, 3]}, None], ids=str)
def test_other_images_change_no_mask(model):
    torch.manual_seed(0)
    by_batch = torch.nn.BatchNorm2d(3, track_running_stats=False)
    own = torch.nn.Sequential(torch.nn.Conv2d(1, 3, 3, padding=1), by_batch)
    members = [member(build_model(model, 3) if model else own)]
    images = [image[n:] * (1 + n) for n, (image, _) in enumerate(rings(range(5)))]
    for image, mask in zip(images, segment(images, members), strict=True):
        assert np.array_equal(mask, segment([image], members)[0])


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
    members, seen = [member(build_model(model, 3), precision=precision)], []
    segmenter = members[0].trained.segmenter
    segmenter.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    segment(np.ones((3, 20, 20), np.float32), members)
    assert segmenter.kernel_in_use() == (kernel, None) and seen == batches


@given(*[st.tuples(st.integers(1, 70), st.integers(1, 70))] * 2)
def test_scores_are_resized_as_images_are(old, new):
    scores = torch.rand(2, 4, *old)[:, 1:]
    torch.testing.assert_close(resize_scores(scores, new), resize(scores, new))


def test_every_network_counts_alike_whatever_its_size_and_mirroring():
    torch.manual_seed(0)
    settings = [((16, 16), False), ((16, 16), "horizontal"), ((12, 12), False)]
    members = [member(build_model(UNET, 3), size, mirror=mirror) for size, mirror in settings]
    ensemble, image = Ensemble(members), torch.rand(1, 1, 20, 30)

    def scores(trained, settings):
        network, small = trained.segmenter, resize(image, trained.preparation.sampling.size)
        other = network(small.flip(3)).flip(3) if settings.mirror else network(small)
        return resize((network(small) + other) / 2, (20, 30))

    (parts,) = ensemble.slice_scores([ensemble.prepare(as_scan(image[0, 0].numpy()))])
    found = resized_sum(parts, (20, 30), slice(None))
    assert torch.allclose(found, sum(scores(*each) for each in members) / 3, atol=1e-6)
