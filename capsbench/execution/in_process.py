"""Do tasks one after another in this process, without Ray."""

import os
from collections.abc import Callable, Sequence
from functools import partial

import torch

from capsbench.execution.attempt import attempt
from capsbench.execution.events import Event
from capsbench.execution.progress import Progress
from capsbench.execution.ray.client import Cluster
from capsbench.execution.resources import needs_triton
from capsbench.execution.scratch import run_folder
from capsbench.execution.task import run_task
from capsbench.execution.working import Worker
from capsbench.kernels.devices import proven_device
from capsbench.planning.trials import Task
from capsbench.store.work import Claim
from capsbench.training.process import set_up_process

PLACE = "this process"


class InProcess(Cluster):
    def run(self, tasks: Sequence[Task], on_event: Callable[[Event], None]) -> None:
        store, claim = self.settings.store, Claim.of_this_process(self.settings.id, "", PLACE)
        if self.settings.resources.gpus == 0:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        worker = Worker(proven_device(needs_triton(tasks)), run_folder(self.settings.id))

        for task in tasks:
            progress = Progress(task.trial.id, PLACE, on_event)
            run = partial(run_task, task, store, worker, progress)
            try:
                on_event(attempt(task, store, claim, progress, run, self._reraises))
            finally:
                store.work.release(task.trial.id, claim)

    def _reraises(self, error: BaseException) -> bool:
        return False


class Debugging(InProcess):
    """Lets errors through, with their tracebacks."""

    def run(self, tasks: Sequence[Task], on_event: Callable[[Event], None]) -> None:
        set_up_process(self.settings.resources.cpus or torch.get_num_threads())
        super().run(tasks, on_event)

    def _reraises(self, error: BaseException) -> bool:
        return True
