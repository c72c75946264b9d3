"""How scans reach other nodes, with Ray's calls made directly. test_cluster.py has real nodes."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import numpy as np
from conftest import backlog

from capsbench.execution.ray import shipping
from capsbench.preparation.reading import read_case


def test_a_scan_is_decoded_once_and_reaches_each_node_once(study, tmp_path, monkeypatch):
    trial, here = backlog(study()).tasks[0].trial, ["head"]
    ray, decode = MagicMock(get=lambda answer: answer), MagicMock(side_effect=read_case)
    ray.get_runtime_context().get_node_id = lambda: here[0]
    monkeypatch.setattr(shipping, "ray", ray)
    monkeypatch.setattr(shipping, "NodeAffinitySchedulingStrategy", MagicMock())
    monkeypatch.setattr(shipping, "read_case", decode)
    monkeypatch.setattr(shipping, "run_folder", lambda _: tmp_path / here[0])
    (tmp_path / "head").mkdir()
    cases = shipping.SharedCases("run")
    send = cases._reader.packed.remote
    send.side_effect = shipping.ScanReader(tmp_path / "head").packed
    assert not decode.called

    for here[0] in ("second", "third"):
        (tmp_path / here[0]).mkdir()
        asked = [case for case in trial.training for _ in range(4)]
        with ThreadPoolExecutor(4) as workers:
            answers = list(workers.map(lambda case: cases.read(case, trial.view), asked))
        for case, (scan, mask) in zip(asked, answers, strict=True):
            true_scan, true_mask = read_case(case, trial.view)
            assert np.array_equal(scan.pixels, true_scan.pixels) and np.array_equal(mask, true_mask)
    assert (decode.call_count, send.call_count) == (len(trial.training), 2 * len(trial.training))
