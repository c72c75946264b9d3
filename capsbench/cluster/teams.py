"""Train one trial on several workers, which Ray Train starts and watches."""

import os
import socket
from dataclasses import replace
from typing import Any

import psutil
import ray
from ray import train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from capsbench.cluster.job import Job, hear_sigterm
from capsbench.study.trials import Trial


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # The training itself runs on a thread, where no handler can be set.
        worker_group.execute(_listen)


def _listen() -> None:
    hear_sigterm()


class _Config(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


def train_as_team(job: Job, trial: Trial, ticket: str) -> None:
    """Raises what a worker raised, or a `RayError` if one was lost."""
    share = job.share
    trainer = DataParallelTrainer(
        _work,
        train_loop_config={"job": replace(job, trials={trial.id: trial}), "ticket": ticket},
        backend_config=_Config(),
        scaling_config=train.ScalingConfig(
            num_workers=share.workers,
            use_gpu=bool(share.gpus),
            resources_per_worker={key: need for key, need in share.bundle.items() if need},
        ),
        run_config=train.RunConfig(name=ticket, storage_path=str(job.scratch)),
    )
    try:
        trainer.fit()
    except train.TrainingFailedError as error:
        raised = getattr(error, "worker_failures", {}).values()
        causes = (getattr(each, "_base_exc", each) for each in raised)
        own = [cause.args[0] for cause in causes if isinstance(cause, _TrialError)]
        raise own[0] if own else ray.exceptions.RayError(str(error)) from None


class _TrialError(Exception):
    """Carries an error of the trial itself, as opposed to one of the team."""


def _work(config: dict[str, Any]) -> None:
    import torch
    import torch.distributed as distributed
    from ray.train.torch import get_device

    from capsbench.training.team import Team

    job, context = config["job"], train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size())
    place = replace(job.workplace(), team=team)
    if place.device.type == "cuda":
        torch.cuda.set_device(get_device())
    _connect(team.rank, team.size, "nccl" if place.device.type == "cuda" else "gloo")
    try:
        job.train(*job.trials.values(), config["ticket"], place)
    except Exception as error:
        if isinstance(error, distributed.DistError) or "gloo" in str(error):
            raise
        raise _TrialError(error) from None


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
