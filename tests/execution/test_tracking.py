"""tests/cli/test_daily_loop.py follows whole runs' curves."""

import pytest
from conftest import backlog

from capsbench.execution.events import Event
from capsbench.execution.tracking import Tracking, tracked


@pytest.fixture
def track(study, tmp_path, monkeypatch):
    """Sends a trial that fails after one validation, and returns the events that were passed on."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    task = backlog(study()).tasks[0]
    key, passed_on = task.trial.id, []

    def send(service):
        tracking = Tracking.of(service, "demo", tmp_path / "runs")
        with tracked(tracking, {key: task}, passed_on.append) as emit:
            emit(Event("validation", key, 7, loss=0.5, dice=0.25))
            emit(Event("failed", key))
        return passed_on

    return send


def test_mlflow_gets_a_trials_settings_and_its_failure(track, tmp_path):
    events = track("mlflow")
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{tmp_path}/runs/_tracking/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("demo").experiment_id])
    assert run.data.metrics == {"loss": 0.5, "validation_dice": 0.25}
    assert run.data.params["id"] == events[0].trial and len(run.data.params) > 1
    assert run.info.status == "FAILED"


def test_a_tracker_that_fails_gives_one_warning(track, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/_tracking").touch()
    warning, *others = track("tensorboard")
    assert warning.kind == "warning" and "tensorboard failed" in warning.text
    assert [event.kind for event in others] == ["validation", "failed"]
