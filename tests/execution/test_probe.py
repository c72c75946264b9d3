from unittest.mock import MagicMock

import pytest
import ray
from conftest import backlog

from capsbench.execution.ray import schedule

COSTS = {"a trial": "its cost"}


@pytest.mark.parametrize(
    ("outcome", "costs", "is_cancelled"),
    [
        (COSTS, COSTS, False),
        (ray.exceptions.WorkerCrashedError(), {}, False),
        (ray.exceptions.GetTimeoutError(), {}, True),
    ],
)
def test_only_a_probe_that_still_runs_is_cancelled(
    study, monkeypatch, outcome, costs, is_cancelled
):
    stand_in = MagicMock(exceptions=ray.exceptions, **{"get.side_effect": [outcome]})
    monkeypatch.setattr(schedule, "ray", stand_in)
    assert schedule.Scheduler.probe(MagicMock(), backlog(study()).tasks)[0] == costs
    assert stand_in.cancel.called == is_cancelled
