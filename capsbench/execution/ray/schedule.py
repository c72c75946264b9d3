"""Run a round of tasks with Ray Tune. Each is a Tune trial, which Tune retries if it is lost."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray
from ray import tune

from capsbench.execution.cluster.preflight import Nodes, preflight
from capsbench.execution.events import Event
from capsbench.execution.ray.client import RunSettings
from capsbench.execution.ray.round import Round
from capsbench.execution.ray.shipping import SharedCases
from capsbench.execution.ray.supervisor import Supervisor, Unsaved
from capsbench.execution.ray.tracking import tracker
from capsbench.execution.ray.worker import TaskTrainable
from capsbench.execution.resources import needs_triton
from capsbench.planning.forecast import Cost
from capsbench.planning.trials import Task

# Trials that wait for room are what makes an autoscaler add nodes.
SPARE_TRIALS = 8
TUNE_SETTINGS = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "256",
    # The store says what is done, so Tune's own state is never read.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
}


class Scheduler:
    def __init__(
        self,
        run: RunSettings,
        scratch: Path,
        emit: Callable[[Event], None],
        stopping: threading.Event,
    ) -> None:
        os.environ.update(TUNE_SETTINGS)
        self._run, self._scratch, self._emit, self._stopping = run, scratch, emit, stopping
        self._checked: Nodes | None = None
        self._cases = SharedCases() if run.resources.address else None

    def _nodes(self, tasks: Sequence[Task]) -> Nodes:
        """Return the checked nodes. They are checked again when a task first needs Triton."""
        nodes, triton = self._checked, needs_triton(tasks)
        if nodes is None or (nodes.allocation.gpus and triton > nodes.needs_triton):
            self._checked = nodes = preflight(self._run, triton)
        return nodes

    def _round(self, tasks: Sequence[Task], nodes: Nodes) -> Round:
        if self._cases:
            self._cases.add(tasks)
        by_id = {task.trial.id: task for task in tasks}
        return Round(self._run, nodes.allocation, by_id, self._cases, nodes.check, self._scratch)

    def probe(self, tasks: Sequence[Task]) -> tuple[dict[str, Cost], int, str]:
        nodes, costs = self._nodes(tasks), dict[str, Cost]()
        allocation = nodes.allocation
        needs: dict[str, Any] = {"num_cpus": allocation.cores, "num_gpus": allocation.gpus}
        # The worker ends with the call, which frees its memory on the card.
        probe = ray.remote(max_calls=1, max_retries=0, **needs)(Round.probe)
        probing = probe.remote(self._round(tasks, nodes))
        try:
            costs = ray.get(probing, timeout=max(task.trial.train.stall_seconds for task in tasks))
        except ray.exceptions.GetTimeoutError:
            # Only then, since cancelling a task that has just ended can abort Ray's driver.
            ray.cancel(probing, force=True)
        except ray.exceptions.RayError:
            # A trial that cannot even be probed says why when its turn comes.
            pass
        return costs, nodes.slots, str(allocation)

    def run(self, tasks: Sequence[Task]) -> None:
        allocation = (nodes := self._nodes(tasks)).spread(len(tasks))
        # With several workers, the Tune trial only waits for Ray Train, which places them.
        bundle = allocation.bundle if allocation.workers == 1 else {"memory": 1e6}

        def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
            avoided = ",".join(config.get("avoided_nodes", []))
            selector = {"ray.io/node-id": f"!in({avoided})"} if avoided else {}
            return tune.PlacementGroupFactory([bundle], bundle_label_selector=[selector])

        names = {task.trial.id: f"{task.name} {task.trial.id[:8]}" for task in tasks}
        spare = 0 if allocation.workers > 1 else SPARE_TRIALS if self._run.resources.address else 1
        supervisor = Supervisor(tasks, nodes, self._run.store, self._emit, self._stopping)
        trainable = tune.with_parameters(TaskTrainable, round=self._round(tasks, nodes))
        tune.Tuner(
            tune.with_resources(trainable, resources),
            tune_config=tune.TuneConfig(
                search_alg=_LongestFirst(supervisor, nodes, spare),
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: names[trial.config["id"]],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=str(self._scratch),
                verbose=0,
                stop=_UntilOver(supervisor),
                callbacks=[supervisor, *[tracker(each) for each in [self._run.tracking] if each]],
                failure_config=tune.FailureConfig(max_failures=-1),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _LongestFirst(Unsaved, tune.search.Searcher):
    """Gives Tune only a few more trials than fit, since it starts those it has in any order."""

    def __init__(self, supervisor: Supervisor, nodes: Nodes, spare: int) -> None:
        super().__init__(metric="activity", mode="max")
        self._supervisor, self._nodes, self._spare = supervisor, nodes, spare

    def suggest(self, trial_id: str) -> Any:
        if self._supervisor.is_over():
            return self.FINISHED
        if self._supervisor.live >= max(self._nodes.slots + self._spare, 1):
            return None
        for state in self._supervisor.open.values():
            if not state.is_live and state.not_before < time.monotonic():
                self._supervisor.hand_over(state)
                avoided = {"avoided_nodes": sorted(self._nodes.unfit)} if self._nodes.unfit else {}
                return {"id": state.task.trial.id, **state.task.trial.settings, **avoided}
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _UntilOver(Unsaved, tune.Stopper):
    """Ends the round without waiting for trials that are no longer needed to find a worker."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._supervisor.is_over()
