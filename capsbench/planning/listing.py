"""A plan as a list of trials, for `plan --json` and `capsbench.plan`."""

import json
from collections.abc import Iterator
from dataclasses import asdict

import polars as pl

from capsbench.store.plan import Comparison, Plan, PlannedTrial

_KEYS = ("id", "evaluation", "method", "fold", "seed", "params", "steps", "finished")


def _listed(plan: Plan) -> list[tuple[Comparison, PlannedTrial]]:
    """Each trial once for each of its test sets, and once if it has none."""
    tested = {trial.id for _, trial in plan.entries() if trial.evaluation}
    first: dict[tuple, tuple[Comparison, PlannedTrial]] = {}
    for cell, trial in plan.entries():
        if trial.evaluation or trial.id not in tested:
            first.setdefault((trial.id, trial.evaluation, trial.fold), (cell, trial))
    return list(first.values())


def trial_list_json(plan: Plan) -> Iterator[str]:
    """The text in pieces, since a long list repeats each split many times."""
    splits = [json.dumps(split.labelled)[1:-1] for split in plan.splits]
    unlabelled = [json.dumps(split.unlabelled) for split in plan.splits]
    data = {name: asdict(summary) for name, summary in plan.data.items()}
    heading = {"name": plan.name, "profile": plan.profile, "later_trials": plan.later_trials}
    yield json.dumps(heading | {"data": data})[:-1] + ', "trials": ['
    for number, (cell, trial) in enumerate(_listed(plan)):
        facts = {key: getattr(trial, key) for key in (*_KEYS, "settings")} | {"grid": cell.grid}
        separator = "," if number else ""
        yield f"{separator}\n{json.dumps(facts)[:-1]}, {splits[trial.split]}"
        yield ', "unlabelled": ' + (unlabelled[trial.split] if trial.unlabelled else "{}") + "}"
    yield "\n]}\n"


def trial_table(plan: Plan) -> pl.DataFrame:
    listed = _listed(plan)
    rows = [
        {key: getattr(trial, key) for key in (*_KEYS, "candidate", "unlabelled")}
        | {"setting": cell.title}
        for cell, trial in listed
    ]
    names = pl.DataFrame([{k: list(v) for k, v in split.labelled.items()} for split in plan.splits])
    return pl.DataFrame(rows, infer_schema_length=None).hstack(names[[t.split for _, t in listed]])
