"""Estimate the time that a round of trials has left, from the pace of those that have begun."""

from collections.abc import Iterable
from typing import NamedTuple

from capsbench.study.forecast import finish_time
from capsbench.study.trials import Trial


class _Mark(NamedTuple):
    step: int
    seconds: float


class Pace:
    def __init__(self, trials: Iterable[Trial]) -> None:
        self.slots = 1
        self._open = {t.id: t for t in sorted(trials, key=lambda trial: -trial.work)}
        self._total_work = sum(trial.work for trial in self._open.values())
        self._marks: dict[str, _Mark] = {}
        self._paces: dict[str, tuple[float, float]] = {}

    def advance(self, trial_id: str, step: int, now: float, afresh: bool = False) -> None:
        # Pace counts from the first step's end, which leaves out loading and compiling.
        before = self._marks.get(trial_id, _Mark(0, now))
        if step == before.step:
            return
        if 0 < before.step < step and not afresh:
            trial = self._open[trial_id]
            for kind in (trial.model.name, ""):
                seconds, work = self._paces.get(kind, (0, 0))
                done = trial.work * (step - before.step) / trial.steps
                self._paces[kind] = seconds + now - before.seconds, work + done
        self._marks[trial_id] = _Mark(step, now)

    def settle(self, trial_id: str, finished: bool, now: float) -> None:
        # Testing and storing count towards the pace, as one more step.
        if finished and trial_id in self._open:
            self.advance(trial_id, self._open[trial_id].steps + 1, now)
        self._open.pop(trial_id, None)

    def _work_left(self, trial: Trial) -> float:
        return trial.work * (1 - self._marks.get(trial.id, _Mark(0, 0)).step / max(trial.steps, 1))

    @property
    def share_done(self) -> float:
        return 1 - sum(map(self._work_left, self._open.values())) / self._total_work

    def seconds_left(self) -> float | None:
        if not self._paces:
            return None
        return finish_time(map(self._seconds_left, self._open.values()), self.slots)

    def _seconds_left(self, trial: Trial) -> float:
        seconds, work = self._paces.get(trial.model.name, self._paces[""])
        return self._work_left(trial) * seconds / work
