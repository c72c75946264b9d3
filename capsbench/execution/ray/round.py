"""What a worker needs for any task of one round."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from capsbench.execution.ray.client import RunSettings
from capsbench.execution.ray.shipping import SharedCases
from capsbench.execution.resources import Allocation
from capsbench.execution.scratch import run_folder
from capsbench.planning.forecast import Cost
from capsbench.planning.trials import Task
from capsbench.store.credentials import restore_home

if TYPE_CHECKING:
    from capsbench.execution.task import Worker


@dataclass(frozen=True)
class Round:
    run: RunSettings
    allocation: Allocation
    tasks: dict[str, Task]
    cases: SharedCases | None
    check_node: Callable[[bool], str | None]

    def worker(self) -> "Worker":
        """Set up torch and the device. Call it on the thread that will compute."""
        restore_home()
        if not self.allocation.gpus:
            # Ray leaves all cards visible to a worker that holds none.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        from capsbench.execution.task import Worker
        from capsbench.kernels.devices import training_device
        from capsbench.training.process import set_up_process

        set_up_process(self.allocation.cores)
        device = training_device(bool(self.allocation.gpus))
        return Worker(device, run_folder(self.run.id), self.cases)

    def probe(self) -> dict[str, Cost]:
        worker, workers = self.worker(), self.allocation.workers
        from capsbench.execution.probe import probe

        return {key: probe(task, worker, workers) for key, task in self.tasks.items()}
