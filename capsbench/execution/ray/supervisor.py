"""The loop of one round: keep enough workers, give them the longest tasks, and retry lost ones."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import ray

from capsbench.errors import InputError
from capsbench.execution.cluster.preflight import Nodes
from capsbench.execution.events import Event
from capsbench.execution.failures import crash_failure
from capsbench.execution.ray.round import Round
from capsbench.execution.ray.team import Team
from capsbench.execution.ray.worker import CommunicationError, Report
from capsbench.planning.trials import Task
from capsbench.store.logs import Log
from capsbench.store.work import Failure

MOST_LOSSES, MOST_STALLS = 10, 3
"""In a row, with no new checkpoint between them."""
MOST_FAILED_STARTS = 30
SPARE_TEAMS = 8
"""On a cluster, this many more teams than fit wait for an autoscaler."""
PAUSE_SECONDS, SET_ASIDE_SECONDS = 3, 300
WATCH_SECONDS, LONGEST_TURN_SECONDS = 0.25, 1


@dataclass
class TaskState:
    task: Task
    team: Team | None = None
    not_before: float = 0
    activity: int = 0
    active_at: float = 0
    furthest_start: int = 0
    losses: int = 0
    stalls: int = 0


class BadCard(NamedTuple):
    """Full or broken. It is set aside until that time, and until the trial it got has ended."""

    team: Team
    trial_id: str
    until: float


class Supervisor:
    def __init__(
        self, round: Round, nodes: Nodes, emit: Callable[[Event], None], stopping: threading.Event
    ) -> None:
        longest_first = sorted(round.tasks.values(), key=lambda task: -task.work)
        self.open = {task.trial.id: TaskState(task) for task in longest_first}
        """The tasks that have neither finished nor failed."""
        self._round, self._nodes, self._emit, self._stopping = round, nodes, emit, stopping
        self._shared_round = ray.put(round)
        self._teams: list[Team] = []
        self._bad_cards: list[BadCard] = []
        self._slots, self._failed_starts = -1, 0
        self._watched_at = time.monotonic()

    def run(self) -> None:
        """Return when no task is open, or after `stopping` when the running ones have saved."""
        try:
            while self.open:
                self._watch()
                if not self._stopping.is_set():
                    self._assign()
                    self._resize()
                elif not any(team.trial_id for team in self._teams):
                    break
                self._collect()
        finally:
            for team in [*self._teams, *(card.team for card in self._bad_cards)]:
                team.kill()

    def _watch(self) -> None:
        """Follow the nodes, and end the workers that hang."""
        self._nodes.update(lambda text: self._emit(Event("warning", text=text)))
        self._release_cards()
        if self._nodes.slots != self._slots:
            self._slots = self._nodes.slots
            self._emit(Event("slots", number=self._slots, text=str(self._nodes.allocation)))
        # A slow tracker or a suspended command can hold this loop up, which is no worker's fault.
        now = time.monotonic()
        held_up, self._watched_at = max(now - self._watched_at - LONGEST_TURN_SECONDS, 0), now
        for state in [self.open[team.trial_id] for team in self._teams if team.trial_id]:
            state.active_at += held_up
            limit = state.task.trial.train.stall_seconds
            if now - state.active_at > limit:
                state.stalls += 1
                remedy = "if it is only slow, raise train.stall_seconds"
                self._retry_or_fail(state, f"it made no progress for {limit:g} s", remedy)

    def _release_cards(self) -> None:
        """All are tried again when nodes are lost, since they may be the only ones left."""
        for card in list(self._bad_cards):
            is_due = card.trial_id not in self.open and time.monotonic() > card.until
            if is_due or self._nodes.slots < self._slots:
                card.team.kill()
                self._bad_cards.remove(card)

    def _assign(self) -> None:
        now = time.monotonic()
        idle = [team for team in self._teams if team.call is None]
        waiting = (each for each in self.open.values() if not each.team and each.not_before <= now)
        for team, state in zip(idle, waiting, strict=False):
            team.start(state.task.trial.id)
            state.team, state.activity, state.active_at = team, -1, now

    def _resize(self) -> None:
        spare = SPARE_TEAMS if self._round.run.resources.address else 0
        wanted = min(len(self.open), max(self._slots - len(self._bad_cards) + spare, 1))
        while len(self._teams) < wanted:
            self._teams.append(Team(self._shared_round, self._round.allocation, self._nodes.unfit))
        # Teams that are still starting go before those that are ready.
        unused = [team for team in self._teams if not team.trial_id]
        unused.sort(key=lambda team: team.call is None)
        for team in unused[: len(self._teams) - wanted]:
            self._dismiss(team)

    def _collect(self) -> None:
        """Wait a moment for an answer, and take all that have come."""
        teams = {team.call: team for team in self._teams if team.call}
        if not teams:
            return time.sleep(WATCH_SECONDS)
        ray.wait(list(teams), timeout=WATCH_SECONDS)
        for call in ray.wait(list(teams), num_returns=len(teams), timeout=0)[0]:
            team = teams[call]
            team.call = None
            try:
                answer = ray.get(call)
            except ray.exceptions.RayError as error:
                self._on_error(team, error)
                continue
            if team.trial_id:
                self._on_report(team, self.open[team.trial_id], answer)

    def _on_report(self, team: Team, state: TaskState, report: Report) -> None:
        self._failed_starts = 0
        if report.activity != state.activity:
            state.activity, state.active_at = report.activity, time.monotonic()
        for event in report.events:
            if event.kind == "started" and event.number > state.furthest_start:
                state.furthest_start, state.losses, state.stalls = event.number, 0, 0
            self._emit(event)
        if not report.ending:
            return team.poll(self._stopping.is_set())
        team.trial_id = state.team = None
        # A paused task may be another run's for now.
        state.not_before = time.monotonic() + PAUSE_SECONDS
        if report.ending.is_card_full and self._has_other_cards():
            self._set_aside(team, state, report.ending.text.rpartition("; ")[0])
            with suppress(OSError):
                self._round.run.store.work.clear_failure(report.ending.trial)
            text = "its GPU is too full; it starts again"
            return self._end(Event("paused", report.ending.trial, text=text))
        self._end(report.ending)
        if report.must_exit:
            self._dismiss(team)
        if report.ending.is_disk_full:
            for key in [key for key, other in self.open.items() if not other.team]:
                self._end(report.ending._replace(trial=key))

    def _has_other_cards(self) -> bool:
        return len(self._bad_cards) + 1 < self._slots

    def _set_aside(self, team: Team, state: TaskState, cause: str) -> None:
        team.vacate()
        self._teams.remove(team)
        state.team, until = None, time.monotonic() + SET_ASIDE_SECONDS
        self._bad_cards.append(BadCard(team, state.task.trial.id, until))
        self._emit(Event("warning", text=f"{cause}. It is set aside for now"))

    def _on_error(self, team: Team, error: ray.exceptions.RayError) -> None:
        message, raised = f"{type(error).__name__}: {error}", getattr(error, "cause", None)
        if team.trial_id and team.has_begun:
            state = self.open[team.trial_id]
            if isinstance(raised, CommunicationError):
                remedy = "check the nodes' network, and set NCCL_DEBUG=INFO there for details"
                cause = f"its workers could not communicate ({raised})"
                return self._retry_or_fail(state, cause, remedy)
            remedy = "check whether memory runs out, or whether your own code ends the process"
            return self._retry_or_fail(state, "its worker was lost", remedy, message)
        if team.trial_id and isinstance(raised, InputError) and self._has_other_cards():
            # It failed its checks, and Ray would put the next team in the same place.
            return self._set_aside(team, self.open[team.trial_id], str(raised))
        self._dismiss(team)
        self._failed_starts += 1
        if self._failed_starts > MOST_FAILED_STARTS + 2 * len(self._teams):
            raise RuntimeError(f"workers keep failing to start: {message.strip().splitlines()[-1]}")

    def _retry_or_fail(
        self, state: TaskState, cause: str, remedy: str, ray_message: str = ""
    ) -> None:
        assert state.team
        self._dismiss(state.team)
        state.losses += 1
        trial, store = state.task.trial, self._round.run.store
        failure = crash_failure(ray_message, trial, Log.read(store.log(trial.id)))
        if not failure and state.stalls >= MOST_STALLS:
            failure = Failure("error", f"{cause}, {MOST_STALLS} times in a row; {remedy}")
        if not failure and state.losses >= MOST_LOSSES:
            often = f"{MOST_LOSSES} times with no new checkpoint"
            failure = Failure("error", f"{cause}, {often}; {remedy}")
        if not failure:
            return self._end(Event("paused", trial.id, text=f"{cause}; it starts again"))
        with suppress(InputError):
            store.work.fail(trial.id, failure)
        self._end(Event("failed", trial.id, text=failure.cause))

    def _end(self, ending: Event) -> None:
        if ending.kind != "paused":
            del self.open[ending.trial]
        self._emit(ending)

    def _dismiss(self, team: Team) -> None:
        team.kill()
        self._teams.remove(team)
        if team.trial_id:
            self.open[team.trial_id].team = None
