"""The Ray actor that claims tasks, does them and reports on them."""

import os
import secrets
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import psutil
import ray

from capsbench.errors import InputError
from capsbench.execution.attempt import attempt
from capsbench.execution.capture import captured
from capsbench.execution.events import Event
from capsbench.execution.progress import Progress
from capsbench.execution.ray.round import Round
from capsbench.execution.resources import needs_triton
from capsbench.planning.trials import Task
from capsbench.store.credentials import restore_home
from capsbench.store.work import RENEWAL_SECONDS, Claim

if TYPE_CHECKING:
    from capsbench.training.distributed import WorkerGroup

REPORT_SECONDS = 0.5
# A worker whose finished tasks have left it this much larger makes way for a new one.
MOST_LEFTOVER_MB = 1000

Address = tuple[str, int]


class CommunicationError(Exception):
    """What gloo or NCCL said, when a trial's workers failed to meet or to exchange gradients."""


class Report(NamedTuple):
    events: list[Event]
    activity: int
    must_exit: bool = False
    """Whether the worker can take no further task."""
    ending: Event | None = None
    """`finished`, `failed` or `paused`, once the task is over."""


class TrainingActor:
    """A task runs on a second thread, so that the main one can answer calls and signals.

    With --workers, rank 0 leads: it claims the task, saves it, and reports for the others.
    """

    def __init__(self, round: Round, rank: int) -> None:
        # Before the node's check starts CUDA, which keeps a cache there.
        restore_home()
        self._round, self._rank, self._place = round, rank, _place_name()
        self._progress = Progress()
        self._is_checked = self._must_exit = False
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def _on_sigterm(self, *_: object) -> None:
        self._must_exit = True
        if self._rank == 0:
            self._progress.is_told_to_stop = True

    def listen(self) -> Address:
        """Open the port at which a team meets: on the node's address only, unlike torch's own."""
        self._listener = socket.create_server((ray.util.get_node_ip_address(), 0))
        return self._listener.getsockname()[:2]

    def start(self, trial_id: str, leader: Address | None, *followers: Report) -> Report:
        """Ray waits for the followers' answers first, and fails this call if one of them fails."""
        run, on_gpu = self._round.run, bool(self._round.allocation.gpus)
        self._progress = Progress(trial_id, self._place)
        needs_check = (run.resources.address or on_gpu) and not self._is_checked
        if needs_check and (fault := self._round.check_node(on_gpu)):
            raise InputError(f"the node {self._place} {fault}")
        if self._must_exit:
            raise RuntimeError(f"the worker on {self._place} was told to stop")
        self._is_checked = True
        self._claim = Claim.of_this_process(run.id, secrets.token_hex(8), self._place)
        self._stored_claim, self._renewed_at = self._claim, time.monotonic()
        self._outcome: Event | BaseException | None = None
        arguments = self._round.tasks[trial_id], leader
        threading.Thread(target=self._attempt, args=arguments, daemon=True).start()
        return Report([Event("step", trial_id)], 0)

    def poll(self, must_stop: bool, *followers: Report) -> Report:
        """The news since the last call. It raises if data or another worker was lost."""
        progress = self._progress
        self._must_exit |= any(report.must_exit for report in followers)
        if self._rank == 0:
            progress.is_told_to_stop |= must_stop or self._must_exit
            progress.has_news.wait(REPORT_SECONDS)
            progress.has_news.clear()
        if isinstance(ending := self._outcome, BaseException):
            raise ending
        events = [progress.events.popleft() for _ in range(len(progress.events))]
        if self._rank > 0:
            return Report(events, progress.activity, self._must_exit, ending)
        for report in followers:
            events += [event for event in report.events if event.kind == "warning"]
            if report.ending and report.ending.kind == "failed":
                ending = report.ending
        if ending:
            with suppress(OSError):
                self._round.run.store.work.release(progress.trial_id, self._claim)
            self._must_exit = self._must_exit or bool(followers) or _needs_new_process()
        else:
            self._renew_claim(events)
            events.append(Event("step", progress.trial_id, progress.step))
        return Report(events, progress.activity, self._must_exit, ending)

    def _renew_claim(self, events: list[Event]) -> None:
        """The claim tells `status` how far the task is, so the first news is stored at once."""
        claim, stored = self._claim._replace(step=self._progress.step), self._stored_claim
        for event in events:
            if event.kind == "validation":
                claim = claim._replace(loss=event.loss, dice=event.dice)
        self._claim = claim
        is_first_step = claim.step > 0 and stored.step == 0
        is_first_score = claim.dice is not None and stored.dice is None
        if is_first_step or is_first_score or time.monotonic() - self._renewed_at > RENEWAL_SECONDS:
            self._stored_claim, self._renewed_at = claim, time.monotonic()
            # Training outlasts a store that is full or away for a while.
            with suppress(InputError, OSError):
                if self._round.run.store.work.claim(self._progress.trial_id, claim):
                    self._progress.is_told_to_stop = True

    def _attempt(self, task: Task, leader: Address | None) -> None:
        store, progress = self._round.run.store, self._progress
        claim, work = self._claim if self._rank == 0 else None, partial(self._work, task, leader)
        try:
            self._outcome = attempt(task, store, claim, progress, work, _is_loss)
        except BaseException as error:
            words = " ".join(str(error).split())
            self._outcome = CommunicationError(words) if _is_communication_error(error) else error
        progress.has_news.set()

    def _work(self, task: Task, leader: Address | None) -> None:
        worker, store, progress = self._round.worker(), self._round.run.store, self._progress
        from capsbench.execution.task import run_task

        on_gpu = worker.device.type == "cuda"
        if on_gpu and needs_triton([task]):
            from capsbench.kernels.gpu.launch import after_compiling

            # The first use compiles for a minute or more, which is no stall.
            after_compiling(progress.note_activity)
        with captured(store.log(task.trial.id), worker.scratch, progress):
            if leader:
                worker = replace(worker, group=self._join(leader, "nccl" if on_gpu else "gloo"))
            run_task(task, store, worker, progress)

    def _join(self, leader: Address, backend: str) -> "WorkerGroup":
        from torch import distributed

        from capsbench.training.distributed import WorkerGroup

        for interface, addresses in psutil.net_if_addrs().items():
            if any(each.address == ray.util.get_node_ip_address() for each in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
        rank, size = self._rank, self._round.allocation.workers
        listener = self._listener.detach() if rank == 0 else None
        store = distributed.TCPStore(*leader, size, rank == 0, master_listen_fd=listener)
        distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
        return WorkerGroup(rank, size)


def _place_name() -> str:
    place = f"{socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:6]})"
    gpus = ",".join(map(str, ray.get_gpu_ids()))
    return f"{place}, GPU {gpus}" if gpus else place


def _is_loss(error: BaseException) -> bool:
    """Whether the error means that data or another worker was lost, so that a retry may help."""
    return isinstance(error, ray.exceptions.RayError) or _is_communication_error(error)


def _is_communication_error(error: BaseException) -> bool:
    from torch.distributed import DistError

    return isinstance(error, DistError) or "gloo/" in str(error)


def _needs_new_process() -> bool:
    """Whether the task has leaked much memory, or left the GPU unusable for this process."""
    if "torch" not in sys.modules:
        return False
    from capsbench.kernels.devices import is_gpu_broken
    from capsbench.training.memory import leftover_mb

    return leftover_mb() > MOST_LEFTOVER_MB or is_gpu_broken()
