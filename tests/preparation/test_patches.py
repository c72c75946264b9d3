"""Resampling to a spacing, patches for training, and sliding windows for prediction."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import center_of_mass

from capsbench.data.scan import Geometry, Scan
from capsbench.preparation.cases import CaseFormat, fit_preparation, prepare_case
from capsbench.preparation.resizing import one_hot, resized_sum
from capsbench.preparation.sampling import Sampling
from capsbench.preparation.view import View
from capsbench.preparation.windows import sliding_window_scores
from capsbench.training.batches import draw_batches
from capsbench.training.patches import Patches
from capsbench.training.settings import RECIPES, Augment, Train

SPACINGS = st.floats(0.7, 1.6)
CPU = torch.device("cpu")


def case_of(mask, sampling, spacing=None, classes=2):
    """The image is its own mask."""
    image, form = mask.astype("f4"), CaseFormat(View(), sampling, classes, classes, True)
    return prepare_case(Scan(image[None], image, Geometry(mask.shape, spacing)), mask, form), form


@given(st.data(), st.sampled_from([(2, 2), (3, 2), (3, 3)]))
def test_a_mask_returns_to_its_place_from_any_spacing_size_and_patch(data, axes_and_dims):
    def draw(values, count):
        return data.draw(st.tuples(*[values] * count))

    axes, dims = axes_and_dims
    shape, spacing = draw(st.integers(25, 41), axes), draw(SPACINGS, axes)
    mask = np.zeros(shape, "u1")
    mask[tuple(slice(start, start + 12) for start in draw(st.integers(4, 8), axes))] = 1
    sampling = Sampling(None, draw(SPACINGS, dims), draw(st.integers(12, 45), dims))
    case, form = case_of(mask, sampling, spacing)
    preparation = fit_preparation([case], form, ["dataset"])
    scores = preparation.slice_scores(
        [(case.images, case.geometry)], lambda images: torch.cat([1 - images, images], 1)
    )
    slices = [[each] for each in scores]
    found = preparation.undo(slices, case.geometry)
    assert found.shape == shape
    assert 2 * (found & mask).sum() / (found.sum() + mask.sum()) > 0.9
    shares = torch.stack([resized_sum(each, shape[-2:], slice(None))[0, 1] for each in slices])
    assert np.allclose(center_of_mass(shares.view(shape).numpy()), center_of_mass(mask), atol=0.1)


@given(st.tuples(*[st.integers(1, 20)] * 3), st.tuples(*[st.integers(4, 12)] * 3), st.booleans())
def test_windows_add_up_to_the_scan(shape, patch, overlaps):
    slices = torch.rand(shape[0], 2, *shape[1:], generator=torch.Generator().manual_seed(0))
    scores = sliding_window_scores(slices, patch, 0, torch.ones(2, 1, 1), torch.clone, overlaps)
    assert torch.allclose(torch.stack(list(scores)), slices, atol=1e-5)


def batches_of(masks, patch, augment, classes, done=0):
    train = Train(size=None, spacing=(1.0,) * len(patch), patch=patch, batch=4, augment=augment)
    cases, forms = zip(*(case_of(m, train.sampling(), None, classes) for m in masks), strict=True)
    normaliser = fit_preparation(cases, forms[0], ["dataset"]).normaliser
    return draw_batches(train, Patches(cases, forms[0], augment, CPU), normaliser, 0, done)


@pytest.mark.parametrize("patch", [(16, 16), (8, 16, 16)])
def test_a_rare_class_gets_its_share_of_the_patches(patch):
    masks = np.zeros((10, 20, 90, 90), "u1")
    masks[:, :, :30], masks[3, 9:12, 70:73, 70:73] = 1, 2
    batches = batches_of(masks, patch, Augment(rotate=0), 3)
    truth = torch.cat([next(batches)[1] for _ in range(50)])
    assert truth.shape[2:] == patch
    assert 0.25 < truth[:, 2].flatten(1).any(1).float().mean() < 0.45


@pytest.mark.parametrize("patch", [(24, 40), (12, 24, 40)])
def test_augmentation_moves_a_patch_and_its_mask_together_and_resumes(patch):
    masks = np.zeros((2, 16, 30, 30), "u1")
    masks[:, 4:11, 5:20, 9:25] = 1
    standard = RECIPES["standard"]["augment"]
    augment = Augment(180, True, standard["scale"], standard["shift"], standard["elastic"])
    batches = batches_of(masks, patch, augment, 2)
    first = [next(batches) for _ in range(12)]
    for images, truth in first:
        is_clear = (images - 0.5).abs() > 0.01
        assert ((one_hot((images > 0.5).long(), 2) == truth) | ~is_clear).all()
    assert torch.equal(next(batches_of(masks, patch, augment, 2, done=11))[0], first[11][0])


@pytest.mark.parametrize(("rim", "outside"), [(-1000, -1000), (40, 40)])
def test_a_volume_goes_on_as_air_or_as_the_tissue_that_it_was_cut_from(rim, outside):
    image = np.full((5, 9, 9), rim, "f4")
    image[:, 2:7, 2:7], image[2, 4, 4] = 60, -2000
    scan = Scan(image[None], image, Geometry(image.shape))
    form = CaseFormat(View(), Sampling((8, 8)), 2, 2, True)
    assert prepare_case(scan, np.uint8(image == 60), form).outside == outside
