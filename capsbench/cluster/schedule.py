"""Schedule trials with Ray Tune: one on each GPU, or else the cores shared out among them."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import ray
from ray import tune

from capsbench.cluster.events import Event
from capsbench.cluster.private import restore_home
from capsbench.store.trials import TrialStore
from capsbench.study.trials import Trial

PROGRESS_SECONDS = 1.0
# A worker with torch loaded and a 256 x 256 capsule network in training, with room to spare.
WORKER_BYTES = 1.5e9


class Share(NamedTuple):
    slots: int
    cores: int
    gpus: int

    def __str__(self) -> str:
        each = "1 GPU" if self.gpus else f"{self.cores} core{'s' * (self.cores > 1)}"
        return f"{self.slots} at a time, each on {each}"


def share_out(cores: int, gpus: int, memory_bytes: float, trials: int) -> Share:
    slots = max(1, min(gpus or cores, cores, int(memory_bytes // WORKER_BYTES), trials))
    return Share(slots, cores // slots, min(gpus, 1))


def _usable(resources: Mapping[str, float]) -> tuple[int, int, float]:
    """Ray counts cores outside this process's affinity, and GPUs that this torch cannot use."""
    cores, gpus = int(resources.get("CPU", 1)), int(resources.get("GPU", 0))
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    if gpus:
        import torch

        gpus *= torch.cuda.is_available()
    return cores, gpus, resources["memory"]


def schedule(
    trials: Sequence[Trial], store: TrialStore, scratch: Path, emit: Callable[[Event], None]
) -> None:
    share = share_out(*_usable(ray.cluster_resources()), len(trials))
    emit(Event("slots", number=share.slots, text=str(share)))
    longest_first = {trial.id: trial for trial in sorted(trials, key=lambda trial: -trial.work)}
    trainable = tune.with_parameters(_train, trials=longest_first, store=store, share=share)
    tune.Tuner(
        tune.with_resources(trainable, {"cpu": share.cores, "gpu": share.gpus}),
        param_space={"trial": tune.grid_search(list(longest_first))},
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=share.slots),
        run_config=tune.RunConfig(
            storage_path=str(scratch), name="tune", verbose=0, callbacks=[_Relay(emit)]
        ),
    ).fit()


def _train(
    config: dict[str, str], trials: dict[str, Trial], store: TrialStore, share: Share
) -> None:
    restore_home()
    import torch

    from capsbench.trial import run_trial

    torch.set_num_threads(share.cores)
    torch.set_flush_denormal(True)
    trial, device = trials[config["trial"]], torch.device("cuda" if share.gpus else "cpu")
    with _Reporter(trial.id) as reporter:
        try:
            # Another run that shares the store may have finished it since it was planned.
            if not store[trial.id].path.exists():
                run_trial(trial, store, device, reporter.on_step, reporter.on_warning)
            ending = Event("finished", trial.id)
        except Exception as error:
            ending = Event("failed", trial.id, text=f"{type(error).__name__}: {error}")
    _report(ending)


def _report(event: Event) -> None:
    tune.report({"event": tuple(event)})


class _Reporter(threading.Thread):
    """Reports progress beside the training, because a report blocks until Tune has taken it."""

    def __init__(self, trial_id: str) -> None:
        super().__init__(daemon=True)
        self._trial_id, self._step, self._ended = trial_id, 0, threading.Event()
        self._warnings: list[str] = []
        self.on_warning = self._warnings.append

    def on_step(self, step: int) -> None:
        self._step = step

    def run(self) -> None:
        _report(Event("step", self._trial_id, 0))
        while not self._ended.wait(PROGRESS_SECONDS) or self._warnings:
            while self._warnings:
                _report(Event("warning", text=self._warnings.pop(0)))
            _report(Event("step", self._trial_id, self._step))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self.join()


class _Relay(tune.Callback):
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit

    def __getstate__(self) -> dict[str, Any]:
        """Tune saves its callbacks with its own state, which nothing here reads again."""
        return {}

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self._emit(Event(*result["event"]))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        cause = f"its worker was lost ({type(trial.get_error()).__name__}); is memory short?"
        self._emit(Event("failed", trial.config["trial"], text=cause))
