"""When a lost trial is retried, and when it fails. test_cluster.py loses real workers."""

import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from conftest import backlog

from capsbench.execution.events import Event
from capsbench.execution.ray import supervisor
from capsbench.execution.ray.supervisor import MOST_LOSSES, Supervisor
from capsbench.store.trials import TrialStore


class FakeTune:
    """Calls the supervisor as Tune would, for the longest trial."""

    def __init__(self, tasks, store):
        self.events, nodes = [], SimpleNamespace(unfit={}, update=Mock(), slots=1, allocation="")
        self.supervisor = Supervisor(tasks, nodes, store, self.events.append, threading.Event())
        self.id = next(iter(self.supervisor.open))
        self.trial = SimpleNamespace(config={"id": self.id}, get_error=lambda: self.error)

    def start(self, *events):
        self.supervisor.on_trial_start(0, [], self.trial)
        self.supervisor.on_trial_result(0, [], self.trial, {"activity": 1, "events": events})

    def lose(self, step, error="the actor died"):
        self.start(Event("started", self.id, step))
        self.error = error
        self.supervisor.on_trial_recover(0, [], self.trial)
        return self.events[-1]


@pytest.fixture
def tune(study, tmp_path):
    return FakeTune(backlog(study()).tasks, TrialStore(tmp_path / "runs"))


def test_a_lost_trial_is_retried_until_losses_bring_no_new_checkpoint(tune):
    assert {tune.lose(step).kind for step in range(1, 3 * MOST_LOSSES)} == {"paused"}
    kinds = [tune.lose(1).kind for _ in range(MOST_LOSSES - 1)]
    assert kinds == ["paused"] * (MOST_LOSSES - 2) + ["failed"]
    assert len(tune.supervisor.open) == 3


def test_a_trial_that_exhausts_its_node_is_not_repeated(tune, tmp_path):
    assert tune.lose(0, "ray.exceptions.OutOfMemoryError").kind == "failed"
    assert TrialStore(tmp_path / "runs").work.failure(tune.id).kind == "memory"


def test_a_full_disk_starts_no_further_trial(tune):
    tune.start(Event("failed", tune.id, text="full", is_disk_full=True))
    assert [(event.kind, event.text) for event in tune.events] == [("failed", "full")] * 4


def test_only_a_worker_without_progress_for_the_whole_limit_is_ended(tune, monkeypatch):
    clock, killed = Mock(return_value=0), []
    monkeypatch.setattr(supervisor, "time", SimpleNamespace(monotonic=clock))
    monkeypatch.setattr(supervisor.ray, "kill", killed.append)
    tune.trial.temporary_state = SimpleNamespace(ray_actor="worker")
    tune.start(Event("started", tune.id))
    for now, activity in ((170, 2), (340, 2), (351, 2)):
        assert not killed
        clock.return_value = now
        tune.supervisor.on_trial_result(0, [], tune.trial, {"activity": activity, "events": []})
        tune.supervisor.is_over()
    assert killed == ["worker"]
