"""What a worker needs for any task of one round."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import ray

from capsbench.execution.attempt import blaming
from capsbench.execution.capture import captured
from capsbench.execution.progress import Progress
from capsbench.execution.ray.client import RunSettings
from capsbench.execution.ray.shipping import SharedCases
from capsbench.execution.resources import Allocation, needs_triton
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
    scratch: Path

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

    def do(self, task: Task, progress: Progress, worker: "Worker") -> None:
        from capsbench.execution.task import run_task

        if worker.device.type == "cuda" and needs_triton([task]):
            from capsbench.kernels.gpu.launch import after_compiling

            # The first use compiles for a minute or more, which is no stall.
            after_compiling(progress.note_activity)
        with (
            captured(self.run.store.log(task.trial.id), progress),
            blaming(task, progress, _is_lost),
        ):
            run_task(task, self.run.store, worker, progress)

    def probe(self) -> dict[str, Cost]:
        worker, workers = self.worker(), self.allocation.workers
        from capsbench.execution.probe import probe

        return {key: probe(task, worker, workers) for key, task in self.tasks.items()}


def _is_lost(error: BaseException) -> bool:
    """Whether the error means that data or another worker was lost, which Tune retries."""
    from torch.distributed import DistError

    return isinstance(error, ray.exceptions.RayError | DistError) or "gloo/" in str(error)


def place_name() -> str:
    node, gpus = ray.get_runtime_context().get_node_id()[:6], ",".join(map(str, ray.get_gpu_ids()))
    return f"{socket.gethostname()} ({node})" + f", GPU {gpus}" * bool(gpus)
