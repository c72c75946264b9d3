import json
from collections import Counter

import numpy as np
import torch
from conftest import as_scan, backlog, do_task, prepared, rings
from hypothesis import given
from hypothesis import strategies as st

from capsbench.data.intensities import IntensityScale
from capsbench.execution import task, working
from capsbench.execution.progress import Progress
from capsbench.metrics import scoring
from capsbench.preparation.cases import fit_preparation
from capsbench.preparation.preparation import Preparation
from capsbench.store.trials import TrialStore
from capsbench.training.settings import Train

SIDES = st.tuples(st.integers(24, 70), st.integers(24, 70))


@given(SIDES, SIDES, st.sampled_from([(), (2,), (5,)]), st.integers(0, 99))
def test_a_mask_that_is_prepared_and_undone_returns_to_its_place(plane, size, depth, seed):
    mask, random = np.zeros((*depth, *plane), "u1"), np.random.default_rng(seed)
    for each in mask.reshape(-1, *plane):
        top, left = (random.integers(side // 2) for side in plane)
        each[top : top + plane[0] // 2, left : left + plane[1] // 2] = random.integers(1, 3)
    (case,), form = prepared([(mask.astype("f4"), mask)], Train(size=size, labels="soft"))
    preparation = fit_preparation([case], form, ["dataset"])
    found = preparation.undo(([shares.float()] for shares in case.labels), case.geometry)
    assert found.shape == mask.shape and (found == mask).mean() > 0.97
    assert torch.equal(preparation.apply(as_scan(mask.astype("f4"))), case.images)
    assert np.array_equal(case.mask(), mask)


def test_a_stored_preparation_comes_back_whole():
    cases, form = prepared(rings(range(3)), Train(size=(8, 12)))
    preparation = fit_preparation(cases, form, ["window"], (IntensityScale(0, 0.5, 0.7, 1, True),))
    text = json.dumps(preparation.as_json())
    restored = Preparation.from_stored(
        json.loads(text), dict(preparation.normaliser.named_buffers())
    )
    assert (restored.view, restored.sampling.size) == (preparation.view, (8, 12))
    assert restored.scales == preparation.scales
    assert torch.equal(restored.normaliser.window, preparation.normaliser.window)


def test_a_run_reads_each_case_once_for_all_its_trials(study, tmp_path, monkeypatch):
    reads, read = Counter(), working.read_case
    monkeypatch.setattr(
        working, "read_case", lambda c, view: reads.update([c.name]) or read(c, view)
    )
    (tmp_path / "scratch").mkdir()
    worker = working.Worker(torch.device("cpu"), tmp_path / "scratch")
    for each in backlog(study()).tasks:
        task.run_task(each, TrialStore(tmp_path / "runs"), worker, Progress())
    assert list(reads.values()) == [1] * 18


def test_scoring_counts_as_activity(study, tmp_path, monkeypatch):
    """Otherwise a long scoring would be taken for a hang."""
    progress, seen, score = Progress(), [], scoring.score_class
    monkeypatch.setattr(
        scoring, "score_class", lambda *a, **k: seen.append(progress.activity) or score(*a, **k)
    )
    do_task(backlog(study()).tasks[0], TrialStore(tmp_path / "runs"), progress)
    assert len(set(seen)) == len(seen) == 18
