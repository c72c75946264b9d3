import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from capsbench.metrics import Scores, score_region


def distances(ones, others, spacing):
    gaps = (np.argwhere(ones)[:, None] - np.argwhere(others)) * spacing
    return np.linalg.norm(gaps, axis=-1).min(1)


def boundary(mask):
    padded = np.pad(mask, 1)
    edge = np.zeros_like(mask)
    for y, x in np.argwhere(mask):
        edge[y, x] = not (padded[y : y + 3, x + 1].all() and padded[y + 1, x : x + 3].all())
    return edge


@settings(max_examples=200)
@given(
    st.data(),
    array_shapes(min_dims=2, max_dims=2, max_side=14),
    st.tuples(st.floats(0.01, 3), st.floats(0.01, 3)),
)
def test_metrics_equal_brute_force(data, shape, spacing):
    a, b = (data.draw(arrays(bool, shape)) for _ in range(2))
    assume(a.any() and b.any())
    filled = distances(a, b, spacing), distances(b, a, spacing)
    edges = [distances(boundary(p), boundary(q), spacing) for p, q in ((a, b), (b, a))]
    wanted = Scores(
        dice=2 * (a & b).sum() / (a.sum() + b.sum()),
        jaccard=(a & b).sum() / (a | b).sum(),
        hd=max(d.max() for d in filled),
        ahd=max(d.mean() for d in filled),
        hd95=max(np.percentile(d, 95) for d in edges),
        assd=np.concatenate(edges).mean(),
    )
    assert score_region(a, b, spacing) == pytest.approx(wanted)


@pytest.mark.parametrize(("axis", "millimetres"), [(0, 0.06), (1, 0.15)])
def test_spacing_is_row_then_column(axis, millimetres):
    square = np.pad(np.ones((8, 8), bool), 6)
    assert score_region(np.roll(square, 3, axis), square, (0.02, 0.05)).hd == pytest.approx(
        millimetres
    )


def test_empty_and_full_masks():
    empty, full = np.zeros((3, 8), bool), np.ones((3, 8), bool)
    missed = Scores(0, 0, 5, 5, 5, 5, missed=True)
    assert score_region(empty, full, (1, 0.5)) == score_region(full, empty, (1, 0.5)) == missed
    assert score_region(empty, empty) == Scores(*[None] * 6, missed=False)
    assert score_region(full, full) == Scores(1, 1, 0, 0, 0, 0)
