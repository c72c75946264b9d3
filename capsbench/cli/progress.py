"""Show a run's progress on standard error: live on a terminal, as plain lines otherwise."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn
from rich.table import Column

from capsbench.cli.pace import Pace
from capsbench.cli.waiting import console, waiting
from capsbench.execution.estimate import estimate
from capsbench.execution.events import Event
from capsbench.execution.ray.client import Cluster
from capsbench.planning.planner import Backlog
from capsbench.planning.trials import Task
from capsbench.reporting.wording import (
    counted,
    duration,
    loss_and_dice,
    megabytes,
    study_title,
)

PLAIN_LINE_SECONDS = 30
SUMMARY_SECONDS = 0.5
MOST_PLAIN_TRIALS = 8


def estimate_line(backlog: Backlog, cluster: Cluster) -> str | None:
    with waiting("Timing a few steps (slower the first time, while kernels compile)"):
        found = estimate(backlog, cluster)
    if found is None:
        failed = "No estimate: timing a few training steps failed, so some trials may fail too."
        return failed if backlog.tasks else None
    needs, later = found.needs, " Later stages add to it." * bool(backlog.plan.later_trials)
    return (
        f"Estimate: {duration(needs.seconds)}, {counted(found.slots, 'trial')} at a time on "
        f"{found.allocation} each; "
        f"{megabytes(needs.memory_mb)} of memory per trial; "
        f"{megabytes(needs.disk_mb)} of disk space.{later}"
    )


class RunView:
    def __init__(self, estimates: bool, is_live: bool = True) -> None:
        self._estimates, self._is_live = estimates, is_live and console().is_interactive

    @contextmanager
    def watch(
        self, backlog: Backlog, tasks: list[Task], cluster: Cluster
    ) -> Iterator[Callable[[Event], None]]:
        name_column = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        bars = Progress(
            TextColumn("{task.description}", markup=False, table_column=name_column),
            BarColumn(16),
            TaskProgressColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=console(),
            expand=True,
            transient=True,
            refresh_per_second=2,
        )
        view = _Round(tasks, bars, self._is_live)
        trained, training = (
            len(backlog.finished & backlog.trials.keys()),
            sum(t.trains for t in tasks),
        )
        stored = f", {trained:,} already stored" * bool(trained)
        stored += f" ({len(tasks) - training:,} to test on new frames)" * (len(tasks) > training)
        line = estimate_line(backlog, cluster) if self._estimates and training else None
        self._estimates = False
        view.say(f"{study_title(backlog.plan)}: {counted(training, 'trial')} to train{stored}")
        if line:
            view.say(line)
        with bars if self._is_live else nullcontext():
            yield view.show
        view.say("")


class _Round:
    def __init__(self, tasks: list[Task], bars: Progress, is_live: bool) -> None:
        self._bars, self._tasks = bars, {task.trial.id: task for task in tasks}
        self._names, self._is_live = {task.trial.id: task.name for task in tasks}, is_live
        self._scores: dict[str, str] = {}
        self._pace = Pace(self._tasks.values())
        self._overall = bars.add_task("Starting Ray", total=1, note="")
        self._running: dict[str, tuple[TaskID, float]] = {}
        self._settled, self._said, self._summed_up = 0, time.monotonic(), 0.0
        self._said_once: set[str] = set()

    def say(self, line: str) -> None:
        self._bars.console.print(line, soft_wrap=True)
        self._said = time.monotonic()

    def _say_once(self, line: str) -> None:
        if line not in self._said_once:
            self._said_once.add(line)
            self.say(line)

    def show(self, event: Event) -> None:
        now = time.monotonic()
        if event.kind == "slots":
            self._pace.slots = event.number
            running = (
                f"Running up to {counted(event.number, 'trial')} at a time, each on {event.text}"
            )
            self.say(running if event.number else f"Waiting for a node with {event.text}")
        elif event.kind == "warning":
            self._say_once(f"Warning: {event.text}")
        elif event.kind in ("started", "step", "validation"):
            self._advance(event, now)
        elif event.kind == "paused":
            self._remove(event.trial, now)
            self._say_once(f"{self._names[event.trial]}: paused ({event.text})")
        else:
            self._settle(event, now)
        if now - self._summed_up > SUMMARY_SECONDS:
            self._sum_up(now)

    def _sum_up(self, now: float) -> None:
        self._summed_up = now
        left, share = self._pace.seconds_left(), self._pace.share_done
        note = "estimating" if left is None else f"about {duration(left)} left"
        trials = f"{self._settled:,} of {counted(len(self._tasks), 'trial')}"
        self._bars.update(self._overall, description=trials, completed=share, note=note)
        if not self._is_live and now - self._said > PLAIN_LINE_SECONDS:
            self.say(f"{trials}, {share:.0%} of the work, {note}")
            for key in [key for key in self._running if key in self._scores][:MOST_PLAIN_TRIALS]:
                self.say(f"  {self._names[key]}: {self._scores[key]}")

    def _advance(self, event: Event, now: float) -> None:
        key, step, name = event.trial, event.number, self._names[event.trial]
        steps = self._tasks[key].steps
        if key not in self._running:
            self._running[key] = self._bars.add_task(f"  {name}", total=steps, note=""), now
        if event.kind == "started" and step:
            self.say(f"{name}: resumed at step {step:,} on {event.text}")
        note = (
            f"step {step:,} of {steps:,}" if step else "loading, compiling" if steps else "testing"
        )
        if event.loss is not None and event.dice is not None:
            self._scores[key] = loss_and_dice(event.loss, event.dice)
        note = ", ".join(filter(None, [note, self._scores.get(key)]))
        self._bars.update(self._running[key][0], completed=step, note=note)
        self._pace.advance(key, step, now, afresh=event.kind == "started")

    def _remove(self, trial_id: str, now: float) -> float:
        """Take the trial's bar away, and return how long it ran."""
        task, started = self._running.pop(trial_id, (None, now))
        if task is not None:
            self._bars.remove_task(task)
        return now - started

    def _settle(self, event: Event, now: float) -> None:
        self._settled += 1
        self._pace.settle(event.trial, event.kind == "finished" and not event.text, now)
        seconds = self._remove(event.trial, now)
        ending = f"({event.text})" if event.text else f"in {duration(seconds)}"
        if event.kind == "finished" and event.trial in self._scores:
            ending += f"; {self._scores[event.trial]}"
        count = f"[{self._settled}/{len(self._tasks)}]"
        self.say(f"{count} {self._names[event.trial]}: {event.kind} {ending}")
