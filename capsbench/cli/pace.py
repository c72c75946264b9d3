"""Estimate the time that a round of trials has left, from the pace of those that have begun."""

from collections import defaultdict
from collections.abc import Iterable

from capsbench.planning.forecast import finish_time
from capsbench.planning.trials import Task


class Pace:
    def __init__(self, tasks: Iterable[Task]) -> None:
        self.slots = 1
        self._open = {t.trial.id: t for t in sorted(tasks, key=lambda task: -task.work)}
        self._total_work = sum(task.work for task in self._open.values())
        self._steps: dict[str, int] = defaultdict(int)
        self._stepped_at: dict[str, float] = {}
        # What has been timed so far, by the model's name.
        self._seconds: dict[str, float] = defaultdict(float)
        self._work: dict[str, float] = defaultdict(float)

    def advance(self, trial_id: str, step: int, now: float, afresh: bool = False) -> None:
        # Pace counts from the first step's end, which leaves out loading and compiling.
        before = self._steps[trial_id]
        if step == before:
            return
        if 0 < before < step and not afresh:
            task = self._open[trial_id]
            self._seconds[task.trial.model.name] += now - self._stepped_at[trial_id]
            self._work[task.trial.model.name] += task.work * (step - before) / task.steps
        self._steps[trial_id], self._stepped_at[trial_id] = step, now

    def end(self, trial_id: str, has_finished: bool, now: float) -> None:
        # Testing and storing count towards the pace, as one more step.
        if has_finished and trial_id in self._open:
            self.advance(trial_id, self._open[trial_id].steps + 1, now)
        self._open.pop(trial_id, None)

    def _work_left(self, task: Task) -> float:
        return task.work * (1 - self._steps[task.trial.id] / max(task.steps, 1))

    @property
    def share_done(self) -> float:
        return 1 - sum(map(self._work_left, self._open.values())) / self._total_work

    def seconds_left(self) -> float | None:
        if not self._work:
            return None
        paces = {model: self._seconds[model] / work for model, work in self._work.items()}
        mean_pace = sum(self._seconds.values()) / sum(self._work.values())
        seconds = (
            self._work_left(task) * paces.get(task.trial.model.name, mean_pace)
            for task in self._open.values()
        )
        return finish_time(seconds, self.slots)
