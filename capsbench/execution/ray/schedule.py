"""What the driver does for the user's process: probe tasks, or run a round of them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import ray

from capsbench.execution.cluster.preflight import Nodes, preflight
from capsbench.execution.events import Event
from capsbench.execution.ray.client import RunSettings
from capsbench.execution.ray.round import Round
from capsbench.execution.ray.shipping import SharedCases
from capsbench.execution.ray.supervisor import Supervisor
from capsbench.execution.resources import needs_triton
from capsbench.execution.tracking import tracked
from capsbench.planning.forecast import Cost
from capsbench.planning.trials import Task


class Scheduler:
    def __init__(
        self, run: RunSettings, emit: Callable[[Event], None], stopping: threading.Event
    ) -> None:
        self._run, self._emit, self._stopping = run, emit, stopping
        self._checked: Nodes | None = None
        self._cases = SharedCases(run.id) if run.resources.address else None

    def _nodes(self, tasks: Sequence[Task]) -> Nodes:
        """Return the checked nodes. They are checked again when a task first needs Triton."""
        nodes, triton = self._checked, needs_triton(tasks)
        if nodes is None or (nodes.allocation.gpus and triton and not nodes.needs_triton):
            self._checked = nodes = preflight(self._run, triton)
        return nodes

    def _round(self, tasks: Sequence[Task], nodes: Nodes) -> Round:
        by_id = {task.trial.id: task for task in tasks}
        return Round(self._run, nodes.allocation, by_id, self._cases, nodes.check)

    def probe(self, tasks: Sequence[Task]) -> tuple[dict[str, Cost], int, str]:
        nodes, costs = self._nodes(tasks), dict[str, Cost]()
        allocation = nodes.allocation
        needs: dict[str, Any] = {"num_cpus": allocation.cores, "num_gpus": allocation.gpus}
        # The worker ends with the call, which frees its memory on the card.
        probe = ray.remote(max_calls=1, max_retries=0, **needs)(Round.probe)
        probing = probe.remote(self._round(tasks, nodes))
        try:
            costs = ray.get(probing, timeout=max(task.trial.train.stall_seconds for task in tasks))
        except (ray.exceptions.GetTimeoutError, KeyboardInterrupt) as error:
            # Only then, since cancelling a task that has just ended can abort Ray's driver.
            ray.cancel(probing, force=True)
            if isinstance(error, KeyboardInterrupt):
                raise
        except ray.exceptions.RayError:
            # A trial that cannot even be probed says why when its turn comes.
            pass
        return costs, nodes.slots, str(allocation)

    def run(self, tasks: Sequence[Task]) -> None:
        nodes = self._nodes(tasks)
        round = replace(self._round(tasks, nodes), allocation=nodes.spread(len(tasks)))
        with tracked(self._run.tracking, round.tasks, self._emit) as emit:
            Supervisor(round, nodes, emit, self._stopping).run()

    def close(self) -> None:
        if self._checked:
            self._checked.remove_run_folders()
