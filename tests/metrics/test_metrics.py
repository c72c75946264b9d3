from types import SimpleNamespace

import numpy as np
import pytest
from conftest import ring, run_in_process
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.ndimage import binary_fill_holes

import capsbench
from capsbench.data.cases import Labelling
from capsbench.data.scan import Geometry
from capsbench.geometry import filled
from capsbench.metrics.definitions import METRICS, MaskPair, overlap, score_class
from capsbench.metrics.scoring import score_case


def score_region(predicted, true, spacing=(1, 1), lumen=None):
    return score_class(MaskPair(predicted, true, spacing, Labelling((0, 1, 2), lumen=lumen)), (1,))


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
    wanted = {
        "dice": 2 * (a & b).sum() / (a.sum() + b.sum()),
        "jaccard": (a & b).sum() / (a | b).sum(),
        "hd": max(d.max() for d in filled),
        "ahd": max(d.mean() for d in filled),
        "hd95": max(np.percentile(d, 95) for d in edges),
        "assd": np.concatenate(edges).mean(),
        "nsd": (np.concatenate(edges) <= 2.000001 * min(spacing)).mean(),
    }
    assert score_region(a, b, spacing) == pytest.approx(wanted)
    contour_distance = score_region(a, b, spacing, lumen=1)["ivus_hd"]
    assert contour_distance == pytest.approx(max(d.max() for d in edges))


@pytest.mark.parametrize(("axis", "millimetres"), [(0, 0.06), (1, 0.15)])
def test_spacing_is_row_then_column(axis, millimetres):
    square = np.pad(np.ones((8, 8), bool), 6)
    assert score_region(np.roll(square, 3, axis), square, (0.02, 0.05))["hd"] == pytest.approx(
        millimetres
    )


def test_empty_and_full_masks():
    empty, full = np.zeros((3, 8), bool), np.ones((3, 8), bool)
    for pair in ((empty, full), (full, empty)):
        assert [*score_region(*pair, (1, 0.5)).values()] == [0, 0, 5, 5, 5, 5, 0]
    assert [*score_region(empty, empty).values()] == [None] * 7
    assert [*score_region(full, full).values()] == [1, 1, 0, 0, 0, 0, 1]


def test_a_new_metric_is_one_entry_and_needs_no_training(study, monkeypatch):
    before = run_in_process(study())
    recall = overlap("Recall", lambda pair: pair.shared_area / pair.areas[1])
    monkeypatch.setitem(METRICS, "recall", recall)
    after = run_in_process(study())
    assert after.folds["seconds"].equals(before.folds["seconds"])
    assert (after.frames["recall"] >= after.frames["jaccard"]).all()
    assert "Recall %" in capsbench.report(after.folder, metrics=["recall"]).render()


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)))
def test_filling_equals_scipys(region):
    assert np.array_equal(filled(region), binary_fill_holes(region))


def vessel(lumen, outer):
    mask = np.zeros((40, 40), np.uint8)
    mask[20 - outer : 20 + outer, 20 - outer : 20 + outer] = 2
    mask[20 - lumen : 20 + lumen, 20 - lumen : 20 + lumen] = 1
    return mask


def ivus_scores(predicted):
    case = SimpleNamespace(
        geometry=Geometry((40, 40), (0.1, 0.1)),
        labelling=Labelling((0, 1, 2), lumen=1, names=("lumen", "wall")),
    )
    return list(score_case(predicted, vessel(5, 10), case))


def test_the_challenges_measures_on_squares():
    lumen, wall = ivus_scores(vessel(4, 12))
    names = "ivus_jaccard", "ivus_hd", "ivus_area_difference"
    assert [lumen[name] for name in names] == pytest.approx([0.64, 0.1 * 2**0.5, 0.36])
    assert [wall[name] for name in names] == pytest.approx([400 / 576, 0.2 * 2**0.5, 0.44])
    assert (wall["plaque_burden_error"], wall["encloses_lumen"]) == pytest.approx(
        (8 / 9 - 3 / 4, 1)
    )


def test_a_gap_in_the_wall_and_a_miss_get_the_worst_scores():
    torn = vessel(5, 10)
    torn[20, 25:] = 0
    assert ivus_scores(torn)[1]["encloses_lumen"] == 0
    empty, full = ivus_scores(vessel(0, 0))[1], ivus_scores(vessel(5, 20))[1]
    assert (empty["plaque_burden_error"], empty["encloses_lumen"]) == (1, 0)
    assert empty["ivus_area_difference"] >= full["ivus_area_difference"] == 3


@given(
    st.integers(0, 99), st.sampled_from([(1, 1), (0.02, 0.05)]), st.sampled_from([1.1, 2.1, 3.3])
)
def test_surface_dice_equals_monais(seed, spacing, pixels):
    import torch
    from monai.metrics import compute_surface_dice

    regions, tolerance = [ring(each)[1] == 2 for each in (seed, seed + 1)], pixels * spacing[0]
    pair = (torch.from_numpy(region)[None, None] for region in regions)
    theirs = compute_surface_dice(*pair, [tolerance], True, spacing=spacing).item()
    assert score_class(
        MaskPair(*regions, spacing, Labelling((0, 1), surface_tolerance=tolerance)), (1,)
    )["nsd"] == pytest.approx(theirs)


def test_contour_hausdorff_and_jaccard_equal_monais():
    import torch
    from monai import metrics

    a, b = vessel(4, 12) > 0, np.roll(vessel(5, 9) > 0, 5, 1)
    pair = torch.from_numpy(a)[None, None], torch.from_numpy(b)[None, None]
    ours = score_region(a, b, (0.02, 0.05), lumen=1)
    theirs = (
        metrics.compute_hausdorff_distance(*pair, True, spacing=(0.02, 0.05)),
        metrics.compute_iou(*pair),
    )
    assert (ours["ivus_hd"], ours["jaccard"]) == pytest.approx(
        [float(value) for value in theirs], rel=1e-5
    )
