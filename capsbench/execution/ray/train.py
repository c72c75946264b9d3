"""Train one trial on several workers, which Ray Train starts and watches."""

import os
import signal
import socket
import threading
from dataclasses import replace
from typing import Any

import psutil
import ray
from ray import train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from capsbench.execution.failures import TaskError
from capsbench.execution.progress import Progress, StoppedError
from capsbench.execution.ray.round import Round, place_name
from capsbench.planning.trials import Task

RELAY_SECONDS = 0.5

_terminated = threading.Event()


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # The training itself runs on a thread, where no handler can be set.
        worker_group.execute(_listen)


def _listen() -> None:
    signal.signal(signal.SIGTERM, lambda *_: _terminated.set())


class _Config(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


def run_on_group(round: Round, task: Task, name: str) -> None:
    """Raises what a worker raised, or a `RayError` if one was lost."""
    allocation, trainable = round.allocation, ray.get_runtime_context().current_actor
    trainer = DataParallelTrainer(
        _work,
        train_loop_config={"round": replace(round, tasks={}), "task": task, "trainable": trainable},
        backend_config=_Config(),
        scaling_config=train.ScalingConfig(
            num_workers=allocation.workers,
            use_gpu=bool(allocation.gpus),
            resources_per_worker={key: need for key, need in allocation.bundle.items() if need},
        ),
        run_config=train.RunConfig(name=name, storage_path=str(round.scratch)),
    )
    try:
        trainer.fit()
    except train.TrainingFailedError as error:
        raised = getattr(error, "worker_failures", {}).values()
        causes = (getattr(each, "_base_exc", each) for each in raised)
        own = [cause for cause in causes if isinstance(cause, TaskError | StoppedError)]
        raise own[0] if own else ray.exceptions.RayError(str(error)) from None


def _work(config: dict[str, Any]) -> None:
    import torch
    from ray.train.torch import get_device

    from capsbench.training.distributed import WorkerGroup

    round, task, context = config["round"], config["task"], train.get_context()
    group = WorkerGroup(context.get_world_rank(), context.get_world_size())
    progress, ended = Progress(task.trial.id, place_name()), threading.Event()
    worker = replace(round.worker(), group=group)
    if worker.device.type == "cuda":
        torch.cuda.set_device(get_device())
    _connect(group.rank, group.size, "nccl" if worker.device.type == "cuda" else "gloo")
    arguments = config["trainable"], progress, group.rank == 0, ended
    (relay := threading.Thread(target=_relay, args=arguments, daemon=True)).start()
    try:
        round.do(task, progress, worker)
    finally:
        ended.set()
        relay.join()


def _relay(trainable: Any, progress: Progress, leads: bool, ended: threading.Event) -> None:
    """Pass the first worker's news, and everyone's warnings, to the Tune trial."""
    is_last = False
    while not is_last:
        is_last = ended.wait(RELAY_SECONDS)
        events = [progress.events.popleft() for _ in range(len(progress.events))]
        events = [event for event in events if leads or event.kind == "warning"]
        news = events, progress.step, progress.activity * leads, _terminated.is_set()
        try:
            must_stop = ray.get(trainable.relay.remote(*news))
        except ray.exceptions.RayError:
            must_stop = True
        if must_stop:
            progress.stop.set()


def _connect(rank: int, size: int, backend: str) -> None:
    """As Ray's torch backend does, but listening on the node's own address rather than on all."""
    import torch.distributed as distributed

    address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    listener = socket.create_server((address, 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener.getsockname() if listener else None)
    store = distributed.TCPStore(
        host, port, size, rank == 0, master_listen_fd=listener.detach() if listener else None
    )
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
