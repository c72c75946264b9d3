from dataclasses import fields, replace
from itertools import islice

import numpy as np
import pytest
import torch
from conftest import prepared, rings
from hypothesis import given, settings
from hypothesis import strategies as st

from capsbench.preparation.normalising import Normaliser
from capsbench.training.augment import Augmenter, draw_transforms
from capsbench.training.batches import draw_batches, draw_frames
from capsbench.training.examples import Examples
from capsbench.training.settings import RECIPES, Augment, Train

STANDARD = Train.of(RECIPES["standard"] | {"size": 64})
STILL = Augment(rotate=0, flip=False)


def examples(train, count=3):
    return Examples(*prepared(rings(range(count)), train), torch.device("cpu"))


def batches(train, slices, seed, done=0, window=None):
    return draw_batches(train, slices, Normaliser(None, None, window), seed, done)


def test_image_and_labels_turn_together_and_keep_their_shape_in_a_wide_frame():
    wide = examples(Train(size=(24, 30)), 1)
    shares, quarter_turn = wide.share_bytes(torch.tensor([0])), torch.tensor([[[0.0, -1], [1, 0]]])
    turned = Augmenter(STILL, wide.images, 0)(shares, quarter_turn)
    for after, before in zip(turned, (wide.images, shares / 255), strict=True):
        torch.testing.assert_close(after[..., 3:27], before[..., 3:27].rot90(1, (2, 3)))


def test_transforms_keep_to_their_limits():
    def draw(**settings):
        return draw_transforms(Augment(**settings), 500, np.random.default_rng(0))

    gentle = draw(rotate=15, flip=False)
    angles = np.degrees(np.arctan2(gentle[:, 1, 0], gentle[:, 0, 0]))
    assert -15 <= angles.min() < -14 and 14 < angles.max() <= 15
    assert (np.linalg.det(gentle) > 0).all()
    assert 0.4 < (np.linalg.det(draw()) < 0).mean() < 0.6
    for flip, mirrored in (("horizontal", [True, False]), ("vertical", [False, True])):
        assert (draw(rotate=0, flip=flip).diagonal(0, 1, 2) < 0).any(0).tolist() == mirrored


def test_the_default_keeps_anatomy_upright():
    transforms = draw_transforms(STANDARD.augment, 100, np.random.default_rng(0))
    assert transforms[:, 1, 1].min() > 0.9


@pytest.mark.parametrize("key", [f.name for f in fields(Augment) if f.default == 0])
def test_each_change_moves_the_labels_only_if_it_is_spatial(key):
    plain, changed = (
        next(batches(train := replace(STANDARD, augment=augment), examples(train), 0))
        for augment in (STILL, replace(STILL, **{key: 0.2}))
    )
    assert not torch.allclose(plain[0], changed[0], atol=1e-3)
    assert torch.equal(plain[1], changed[1]) != (key in ("scale", "shift", "elastic"))
    torch.testing.assert_close(changed[1].sum(1), torch.ones_like(changed[1][:, 0]))


@pytest.mark.parametrize(("last_batch", "sizes"), [("short", [3, 3, 1]), ("filled", [3, 3, 3])])
def test_each_pass_shows_every_frame(last_batch, sizes):
    draws = islice(draw_frames(Train(batch=3, last_batch=last_batch), 7, 0), 6)
    batches = [chosen.tolist() for chosen, _ in draws]
    passes = [[frame for batch in part for frame in batch] for part in (batches[:3], batches[3:])]
    assert [set(frames) for frames in passes] == [set(range(7))] * 2 and passes[0] != passes[1]
    assert list(map(len, batches)) == 2 * sizes


@settings(max_examples=15)
@given(st.integers(0, 70), st.integers(1, 5), st.sampled_from(["short", "filled"]))
def test_batches_go_on_from_any_step(done, batch, last_batch):
    frames = examples(train := replace(STANDARD, batch=batch, last_batch=last_batch))
    wanted = next(islice(batches(train, frames, 1), done, None))
    assert all(map(torch.equal, next(batches(train, frames, 1, done)), wanted))


@pytest.mark.parametrize(("window", "background"), [(None, -7), (torch.tensor([-3.0, 3.0]), 0)])
def test_what_lies_outside_a_turned_frame_is_the_scans_background(window, background):
    volume = np.full((3, 24, 24), -7, "f4")
    volume[:, 9:15, 9:15] = 1
    train = Train(size=24, batch=3, augment=Augment(rotate=180, shift=0.1))
    slices = Examples(*prepared([(volume, np.uint8(volume > 0))], train), torch.device("cpu"))
    for images, _ in islice(batches(train, slices, 0, window=window), 5):
        corners = images[..., [0, 0, -1, -1], [0, -1, 0, -1]]
        torch.testing.assert_close(corners, torch.full_like(corners, background))
