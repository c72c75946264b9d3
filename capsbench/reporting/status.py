"""A study's progress, from its stored files alone."""

import time
from pathlib import Path
from typing import NamedTuple

from capsbench.errors import InputError, suggest
from capsbench.reporting.wording import counted, duration, loss_and_dice, study_title, trial_name
from capsbench.store.location import Location
from capsbench.store.logs import Log
from capsbench.store.plan import Plan
from capsbench.store.results import STUDY_FILE, read_plan
from capsbench.store.trials import TrialStore
from capsbench.store.work import Claim


class Status(NamedTuple):
    lines: list[str]
    is_active: bool
    """Whether a run is at work on the study."""
    is_over: bool
    has_failures: bool


def log_lines(folder: Location, wanted: str | None) -> list[str]:
    """Return the logs of the trials of a method or id. By default the failed ones, or else all."""
    trials, store = read_plan(folder)[0].distinct(), TrialStore.beside(folder)
    if wanted:
        chosen = [k for k, (_, t) in trials.items() if wanted == t.method or k.startswith(wanted)]
        if not chosen:
            methods = dict.fromkeys(trial.method for _, trial in trials.values())
            remedy = (
                f"give the start of a trial's id, or a method's name; {suggest(wanted, methods)}"
            )
            raise InputError(f"{folder}: has no trial '{wanted}'; {remedy}")
    else:
        failures = store.work.failures()
        chosen = [key for key in trials if key in failures] or list(trials)
    lines, logged = [], {file.name for file in store.logs.glob("*.log")}
    for key in chosen:
        text = Log.read(store.log(key)).text if store.log(key).name in logged else ""
        failure = store.work.failure(key)
        if failure or text:
            lines += [f"== {trial_name(*trials[key])} [{key}] ==", *text.splitlines()]
            if failure:
                lines.append(f"Failed: {failure.cause}")
            lines.append("")
    return lines or ["These trials have printed nothing, and none has failed."]


def has_status(folder: Location) -> bool:
    return any(run.is_live for run in _runs(folder)) or (folder / STUDY_FILE).exists()


def _runs(folder: Location) -> list[Claim]:
    name = (folder.resolve() if isinstance(folder, Path) else folder).name
    return [run for run in TrialStore.beside(folder).work.runs() if run.folder == name]


def read_status(folder: Location) -> Status:
    # Runs are read first, since a run writes its last results before its mark goes.
    runs = _runs(folder)
    live = [run for run in runs if run.is_live]
    starting = Status(["A run is starting. No trial has begun yet."], True, False, False)
    if live and not (folder / STUDY_FILE).exists():
        return starting
    plan, stamp = read_plan(folder)
    if live and all(run.stamp == stamp for run in live):
        return starting
    status = _progress(plan, TrialStore.beside(folder), bool(live))
    if status.is_active or all(run.stamp != stamp for run in runs):
        return status
    stopped = (
        "The latest run stopped before any trial began; its own output says why. This is the run "
        "before it:"
    )
    return Status([stopped, *status.lines], False, True, True)


def _progress(plan: Plan, store: TrialStore, has_run: bool) -> Status:
    trials, stored_ids = plan.distinct(), store.finished()
    finished = trials.keys() - {
        trial.id
        for _, trial in plan.entries()
        if not (trial.finished or {trial.id, trial.evaluation or trial.id} <= stored_ids)
    }
    open_ids = [key for key in trials if key not in finished]
    claims, failures = store.work.live_claims(), store.work.failures()
    running = [key for key in open_ids if key in claims]
    causes = {key: trial.failure for key, (_, trial) in trials.items()}
    causes |= {key: failure.cause for key, failure in failures.items()}
    failed = [key for key in open_ids if causes[key] and key not in claims]
    waiting = set(open_ids) - {*running, *failed}

    counts = f"{len(running):,} running, {len(failed):,} failed, {len(waiting):,} waiting"
    lines = [
        study_title(plan),
        f"{len(finished):,} of {counted(len(trials), 'trial')} finished; {counts}.",
    ]
    if not plan.is_outdated and (resumable := len(waiting & store.work.checkpointed())):
        lines.append(f"Of those waiting, {resumable:,} will resume from a checkpoint.")
    if later := plan.later_trials:
        lines.append(f"Up to {later:,} more depend on their results.")
    is_active, has_more = has_run or bool(running), bool(waiting or (later and not failed))
    if has_run and not running:
        doing = "starting the next trial, or waiting for a node" if has_more else "finishing"
        lines.append(f"The run is still going. It is {doing}.")
    elif has_more and not is_active:
        effect = "start it anew with this release" if plan.is_outdated else "resume it"
        lines.append(f"Nothing is training. Run the study again to {effect}.")
    for key in running:
        claim, steps = claims[key], trials[key][1].steps
        age = duration(max(0, time.time() - claim.time))
        progress = f"step {claim.step:,} of {steps:,} on {claim.place}, as of {age} ago"
        if claim.loss is not None and claim.dice is not None:
            progress += f"; {loss_and_dice(claim.loss, claim.dice)}"
        lines.append(f"Running {trial_name(*trials[key])}: {progress}")
    lines += [f"Failed {trial_name(*trials[key])} [{key}]: {causes[key]}" for key in failed]
    return Status(lines, is_active, not (is_active or has_more), bool(failed))
