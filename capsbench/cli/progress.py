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
from capsbench.planning.backlog import Backlog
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
    needs, count = found.needs, backlog.plan.later_trials
    later = (
        f" Up to {counted(count, 'later trial')}, which depend on these, add to it."
        if count
        else ""
    )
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
        training = sum(task.trains for task in tasks)
        title = f"{study_title(backlog.plan)}: {counted(training, 'trial')} to train"
        if stored := len(backlog.finished & backlog.trials.keys()):
            title += f", {stored:,} already stored"
        if len(tasks) > training:
            title += f" ({len(tasks) - training:,} to test on new frames)"
        line = estimate_line(backlog, cluster) if self._estimates and training else None
        self._estimates = False
        view.say(title)
        if line:
            view.say(line)
        with bars if self._is_live else nullcontext():
            yield view.show
        view.say("")


class _Round:
    def __init__(self, tasks: list[Task], bars: Progress, is_live: bool) -> None:
        self._bars, self._is_live = bars, is_live
        self._tasks = {task.trial.id: task for task in tasks}
        self._scores: dict[str, str] = {}
        self._pace = Pace(tasks)
        self._overall = bars.add_task("Starting Ray", total=1, note="")
        self._running: dict[str, TaskID] = {}
        self._began: dict[str, float] = {}
        self._ended, self._said, self._summed_up = 0, time.monotonic(), 0.0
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
            self._remove(event.trial)
            self._say_once(f"{self._tasks[event.trial].name}: paused ({event.text})")
        else:
            self._end(event, now)
        if now - self._summed_up > SUMMARY_SECONDS:
            self._sum_up(now)

    def _sum_up(self, now: float) -> None:
        self._summed_up = now
        left, share = self._pace.seconds_left(), self._pace.share_done
        note = "estimating" if left is None else f"about {duration(left)} left"
        trials = f"{self._ended:,} of {counted(len(self._tasks), 'trial')}"
        self._bars.update(self._overall, description=trials, completed=share, note=note)
        if not self._is_live and now - self._said > PLAIN_LINE_SECONDS:
            self.say(f"{trials}, {share:.0%} of the work, {note}")
            for key in [key for key in self._running if key in self._scores][:MOST_PLAIN_TRIALS]:
                self.say(f"  {self._tasks[key].name}: {self._scores[key]}")

    def _advance(self, event: Event, now: float) -> None:
        key, step, name = event.trial, event.number, self._tasks[event.trial].name
        steps = self._tasks[key].steps
        if key not in self._running:
            self._running[key] = self._bars.add_task(f"  {name}", total=steps, note="")
            self._began[key] = now
        if event.kind == "started" and step:
            self.say(f"{name}: resumed at step {step:,} on {event.text}")
        if step:
            note = f"step {step:,} of {steps:,}"
        else:
            note = "loading, compiling" if steps else "testing"
        if event.loss is not None and event.dice is not None:
            self._scores[key] = loss_and_dice(event.loss, event.dice)
        note = ", ".join(filter(None, [note, self._scores.get(key)]))
        self._bars.update(self._running[key], completed=step, note=note)
        self._pace.advance(key, step, now, afresh=event.kind == "started")

    def _remove(self, trial_id: str) -> None:
        if trial_id in self._running:
            self._bars.remove_task(self._running.pop(trial_id))

    def _end(self, event: Event, now: float) -> None:
        self._ended += 1
        self._pace.end(event.trial, event.kind == "finished" and not event.text, now)
        self._remove(event.trial)
        seconds = now - self._began.get(event.trial, now)
        ending = f"({event.text})" if event.text else f"in {duration(seconds)}"
        if event.kind == "finished" and event.trial in self._scores:
            ending += f"; {self._scores[event.trial]}"
        count = f"[{self._ended}/{len(self._tasks)}]"
        self.say(f"{count} {self._tasks[event.trial].name}: {event.kind} {ending}")
