"""Show a run's progress on standard error: live on a terminal, as plain lines otherwise."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn
from rich.table import Column

from capsbench.cli.estimate import Estimate
from capsbench.cluster.events import Event
from capsbench.reporting.wording import counted, study_title
from capsbench.study.expansion import Slot
from capsbench.study.planner import Plan
from capsbench.study.resolved import describe

PLAIN_LINE_SECONDS = 30
SUMMARY_SECONDS = 0.5


def _console() -> Console:
    return Console(stderr=True, markup=False, emoji=False, highlight=False)


def waiting(text: str) -> AbstractContextManager[object]:
    console = _console()
    return console.status(text) if console.is_interactive else nullcontext()


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def watch(plan: Plan, slots: list[Slot]) -> Iterator[Callable[[Event], None]]:
    console = _console()
    name_column = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    bars = Progress(
        TextColumn("{task.description}", markup=False, table_column=name_column),
        BarColumn(16),
        TaskProgressColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        expand=True,
        transient=True,
        refresh_per_second=2,
    )
    view = _View(plan, slots, bars)
    stored = f", {len(plan.finished):,} already stored" if plan.finished else ""
    view.say(f"{study_title(describe(plan, {}))}: {counted(len(slots), 'trial')} to train{stored}")
    with bars if console.is_interactive else nullcontext():
        yield view.show
    view.say("")


class _View:
    def __init__(self, plan: Plan, slots: list[Slot], bars: Progress) -> None:
        self._cells, self._bars = plan.cells, bars
        self._slots = {slot.trial.id: slot for slot in slots}
        self._estimate = Estimate(slot.trial for slot in slots)
        self._overall = bars.add_task("Starting Ray", total=1, note="")
        self._running: dict[str, tuple[TaskID, float]] = {}
        self._settled, self._said, self._summed_up = 0, time.monotonic(), 0.0

    def say(self, line: str) -> None:
        self._bars.console.print(line, soft_wrap=True)
        self._said = time.monotonic()

    def _name(self, slot: Slot) -> str:
        cell, trial = self._cells[slot.cell], slot.trial
        seed = f"seed {trial.train.seed}" if cell.header.seeds else ""
        place = f"source on {slot.dataset.name}" if slot.is_source else cell.title
        words = [slot.method, slot.candidate, f"fold {trial.fold.index}", seed, place]
        return ", ".join(filter(None, words))

    def show(self, event: Event) -> None:
        now = time.monotonic()
        if event.kind == "slots":
            self._estimate.slots = event.number
            self.say(f"Running {event.text}")
        elif event.kind == "warning":
            self.say(f"Warning: {event.text}")
        elif event.kind == "step":
            self._advance(self._slots[event.trial], event.number, now)
        else:
            self._settle(event, now)
        if now - self._summed_up > SUMMARY_SECONDS:
            self._sum_up(now)

    def _sum_up(self, now: float) -> None:
        self._summed_up = now
        left, share = self._estimate.seconds_left(), self._estimate.share_done
        note = "estimating" if left is None else f"about {duration(left)} left"
        trials = f"{self._settled:,} of {counted(len(self._slots), 'trial')}"
        self._bars.update(self._overall, description=trials, completed=share, note=note)
        if not self._bars.console.is_interactive and now - self._said > PLAIN_LINE_SECONDS:
            self.say(f"{trials}, {share:.0%} of the work, {note}")

    def _advance(self, slot: Slot, step: int, now: float) -> None:
        trial = slot.trial
        if trial.id not in self._running:
            task = self._bars.add_task(f"  {self._name(slot)}", total=trial.steps, note="")
            self._running[trial.id] = task, now
        note = f"step {step:,} of {trial.steps:,}" if step else "loading, compiling"
        self._bars.update(self._running[trial.id][0], completed=step, note=note)
        self._estimate.advance(trial.id, step, now)

    def _settle(self, event: Event, now: float) -> None:
        self._settled += 1
        self._estimate.settle(event.trial, event.kind == "finished", now)
        task, started = self._running.pop(event.trial, (None, now))
        if task is not None:
            self._bars.remove_task(task)
        ending = f"in {duration(now - started)}" if event.kind == "finished" else f"({event.text})"
        name = self._name(self._slots[event.trial])
        self.say(f"[{self._settled}/{len(self._slots)}] {name}: {event.kind} {ending}")
