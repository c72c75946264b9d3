import torch
from hypothesis import given
from hypothesis import strategies as st

from capsbench.training.unlabelled import with_teachers_masks


@given(st.integers(0, 999), st.lists(st.integers(6, 12), min_size=2, max_size=3))
def test_a_taught_image_and_its_mask_get_the_same_box_and_labelled_ones_none(seed, shape):
    numbered = torch.arange(5.0).view(5, 1, *[1] * len(shape)).expand(5, 1, *shape).clone()
    labelled, taught = [(numbered[:2], -numbered[:2])], [(numbered[2:], -numbered[2:])]
    ((images, masks),) = with_teachers_masks(iter(labelled), iter(taught), seed, range(1))
    assert torch.equal(masks, -images)
    assert [each.unique().tolist() for each in images] == [[0], [1], [2, 4], [2, 3], [3, 4]]
