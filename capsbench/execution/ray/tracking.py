"""Send each validation to TensorBoard, MLflow or W&B, through Ray's own callbacks."""

import os
import re
from pathlib import Path
from typing import Any

from ray.tune.logger import LoggerCallback, TBXLoggerCallback

from capsbench.execution.ray.client import Tracking
from capsbench.execution.ray.supervisor import Unsaved

TRACKED = ("loss", "validation_dice", "timesteps_total")


class _Validations(Unsaved, LoggerCallback):
    """Keeps the reports between validations from a logger, and trials that train nothing."""

    def __init__(self, logger: LoggerCallback) -> None:
        self._logger, self._started = logger, set[Any]()

    def setup(self, *args: Any, **info: Any) -> None:
        self._logger.setup(*args, **info)

    def log_trial_result(self, iteration: int, trial: Any, result: dict[str, Any]) -> None:
        if "validation_dice" in result:
            if trial not in self._started:
                self._started.add(trial)
                self._logger.log_trial_start(trial)
            self._logger.log_trial_result(iteration, trial, {key: result[key] for key in TRACKED})

    def log_trial_end(self, trial: Any, failed: bool = False) -> None:
        if trial in self._started:
            self._logger.log_trial_end(trial, failed or trial.last_result.get("has_failed", False))

    def on_experiment_end(self, trials: Any, **info: Any) -> None:
        self._logger.on_experiment_end(trials, **info)


class _TensorBoard(TBXLoggerCallback):
    """Ray would write into Tune's own folder, which is temporary here."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._writer = folder, self._summary_writer_cls

    def log_trial_start(self, trial: Any) -> None:
        name = re.sub(r"[^\w ,.=+-]", "_", str(trial))[-200:]
        self._summary_writer_cls = lambda _, **options: self._writer(
            str(self._folder / name), **options
        )
        super().log_trial_start(trial)


def tracker(tracking: Tracking) -> LoggerCallback:
    logger: LoggerCallback
    if tracking.service == "tensorboard":
        logger = _TensorBoard(Path(tracking.place))
    elif tracking.service == "mlflow":
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        logger = MLflowLoggerCallback(tracking.place, experiment_name=tracking.study)
    else:
        from ray.air.integrations.wandb import WandbLoggerCallback

        logger = WandbLoggerCallback(project=tracking.place, group=tracking.study)
    return _Validations(logger)
