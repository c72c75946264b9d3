import numpy as np
import polars as pl
from conftest import backlog, cli, run_in_process
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.ndimage import label

from capsbench.prediction.postprocess import Evaluate, postprocessed

MASKS = arrays(np.uint8, (7, 8), elements=st.integers(0, 2), fill=st.nothing())


@given(MASKS)
def test_each_class_keeps_its_largest_component(mask):
    kept = postprocessed(mask, Evaluate(largest_component=True))
    for number in set(mask.flat) - {0}:
        parts = label(mask == number, np.ones((3, 3)))[0]
        assert label(kept == number, np.ones((3, 3)))[1] == 1
        assert (kept == number).sum() == np.bincount(parts.flat)[1:].max()


def test_a_hole_goes_to_the_innermost_class_and_a_ring_keeps_its_centre():
    whole = np.pad(np.pad(np.ones((3, 3), np.uint8), 3, constant_values=2), 1)
    holed = whole.copy()
    holed[5, 5] = holed[2, 2] = 0
    assert np.array_equal(postprocessed(holed, Evaluate(fill_holes=True)), whole)


def test_varying_it_trains_nothing_and_predict_does_the_same(study, tmp_path):
    plain = run_in_process(study())
    path = study("grid: {evaluate: [{}, {mirror: true}, {largest_component: true}]}")
    assert not any(task.trains for task in backlog(path).tasks)
    results = run_in_process(path)
    by_cell = [results.folds.filter(cell=cell)["dice"] for cell in range(3)]
    assert [each.equals(plain.folds["dice"]) for each in by_cell] == [True, False, False]
    for cell in (1, 2):
        choice, to = ("--method", "unet", "--fold", 0, "--cell", cell), tmp_path / str(cell)
        cli("predict", results.folder, tmp_path / "data", *choice, "--to", to)
        cli("score", to, "--data", tmp_path / "data", "--to", tmp_path / "scores.parquet")
        wanted = results.folds.filter(method="unet", fold=0, cell=cell)["evaluation"][0]
        both = results.frames.filter(evaluation=wanted).join(
            pl.read_parquet(tmp_path / "scores.parquet"), on=["frame", "class"]
        )
        assert len(both) == 18 and both["dice"].equals(both["dice_right"])
