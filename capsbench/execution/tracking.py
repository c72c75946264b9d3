"""Send each trial's settings and validations to TensorBoard, MLflow or W&B."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from capsbench.errors import InputError, first_line, suggest
from capsbench.execution.events import Event
from capsbench.planning.trials import Task
from capsbench.store.location import Location

Service = Literal["tensorboard", "mlflow", "wandb"]


class Tracking(NamedTuple):
    service: Service
    study: str
    place: str
    """TensorBoard's folder, MLflow's address, or W&B's project."""
    folder: Path

    @staticmethod
    def of(service: Service, study: str, out: Location) -> "Tracking":
        if service not in get_args(Service):
            raise InputError(
                f"cannot track with '{service}'; {suggest(service, get_args(Service))}"
            )
        if service != "tensorboard" and not find_spec(service):
            raise InputError(f"--track {service} needs its library; run: pip install {service}")
        folder = (out.absolute() if isinstance(out, Path) else Path.cwd()) / "_tracking"
        places = {
            "tensorboard": str(folder / "tensorboard" / study),
            "mlflow": os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{folder}/mlflow.db",
            "wandb": os.environ.get("WANDB_PROJECT") or "capsbench",
        }
        return Tracking(service, study, places[service], folder)


class Curve(NamedTuple):
    """One trial's entry in a tracker."""

    add: Callable[[str, Any, int], object]
    """Takes a score's name, its value and the step."""
    close: Callable[[bool], object]
    """Takes whether the trial failed."""


@contextmanager
def tracked(
    tracking: Tracking | None, tasks: Mapping[str, Task], emit: Callable[[Event], None]
) -> Iterator[Callable[[Event], None]]:
    """Give an `emit` that also feeds the tracker. A tracker's faults never stop a training."""
    curves: dict[str, Curve] = {}

    def record(tracking: Tracking, event: Event) -> None:
        if event.kind == "validation":
            if event.trial not in curves:
                task = tasks[event.trial]
                name = f"{task.name} {event.trial[:8]}"
                settings = _flattened({"id": event.trial, **task.trial.settings})
                curves[event.trial] = _OPENERS[tracking.service](tracking, name, settings)
            curves[event.trial].add("loss", event.loss, event.number)
            curves[event.trial].add("validation_dice", event.dice, event.number)
        elif event.kind in ("finished", "failed") and event.trial in curves:
            curves.pop(event.trial).close(event.kind == "failed")

    def record_and_emit(event: Event) -> None:
        nonlocal tracking
        if tracking:
            try:
                record(tracking, event)
            except Exception as error:
                cause = f"{tracking.service} failed ({first_line(error)})"
                emit(Event("warning", text=f"{cause}, so the trials go on without it"))
                tracking = None
        emit(event)

    try:
        yield record_and_emit
    finally:
        for curve in curves.values():
            with suppress(Exception):
                curve.close(False)


def _flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= _flattened(value, f"{prefix}{key}/")
        else:
            flat[f"{prefix}{key}"] = value if isinstance(value, int | float) else str(value)
    return flat


def _tensorboard(tracking: Tracking, name: str, settings: dict[str, Any]) -> Curve:
    from tensorboardX import SummaryWriter  # type: ignore[import-untyped]
    from tensorboardX.summary import hparams  # type: ignore[import-untyped]

    folder = Path(tracking.place, re.sub(r"[^\w ,.=+-]", "_", name)[-200:])
    writer = SummaryWriter(str(folder), flush_secs=2)
    for summary in hparams(settings, {"loss": 0, "validation_dice": 0}):
        writer.file_writer.add_summary(summary)
    return Curve(writer.add_scalar, lambda has_failed: writer.close())


def _mlflow(tracking: Tracking, name: str, settings: dict[str, Any]) -> Curve:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient
    from mlflow.entities import Param

    client = MlflowClient(tracking.place)
    found = client.get_experiment_by_name(tracking.study)
    experiment = found.experiment_id if found else client.create_experiment(tracking.study)
    run = client.create_run(experiment, run_name=name).info.run_id
    client.log_batch(run, params=[Param(key, str(value)) for key, value in settings.items()])
    return Curve(
        lambda key, value, step: client.log_metric(run, key, value, step=step),
        lambda has_failed: client.set_terminated(run, "FAILED" if has_failed else "FINISHED"),
    )


def _wandb(tracking: Tracking, name: str, settings: dict[str, Any]) -> Curve:
    import wandb  # type: ignore[import-not-found,unused-ignore]

    run = wandb.init(
        project=tracking.place,
        group=tracking.study,
        name=name,
        config=settings,
        dir=os.environ.get("WANDB_DIR") or tracking.folder,
        reinit="create_new",
    )
    return Curve(
        lambda key, value, step: run.log({key: value}, step=step),
        lambda has_failed: run.finish(exit_code=int(has_failed)),
    )


_OPENERS = {"tensorboard": _tensorboard, "mlflow": _mlflow, "wandb": _wandb}
