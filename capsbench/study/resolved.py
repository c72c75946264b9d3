"""A planned study as plain data: what study.json holds, and what `plan` and `report` show."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from capsbench.data.splits import Fold
from capsbench.study.planner import Plan


def describe(plan: Plan, failures: Mapping[str, str]) -> dict[str, Any]:
    study = plan.study
    cells: list[dict[str, Any]] = [
        {"grid": cell.grid, "data": cell.header.data, "size": cell.train.size, "trials": []}
        for cell in study.cells
    ]
    folds: dict[Fold, int] = {}
    for slot in plan.slots:
        trial = slot.trial
        cells[slot.cell]["trials"].append(
            {
                "id": trial.id,
                "method": slot.method,
                "fold": trial.fold.index,
                "params": trial.params,
                "steps": trial.steps,
                "split": folds.setdefault(trial.fold, len(folds)),
                "settings": trial.settings,
                "finished": trial.id in plan.finished,
                "failure": failures.get(trial.id),
            }
        )
    return {
        "name": study.name,
        "profile": study.profile,
        "baseline": study.baseline,
        "data": {
            data.name: {
                "origin": data.origin,
                "frames": len(data.frames),
                "patients": len(data.by_patient),
                "classes": data.classes,
                "unit": data.unit,
            }
            for data in dict.fromkeys(slot.dataset for slot in plan.slots)
        },
        "cells": cells,
        "splits": [
            {part: {f.name: f.patient for f in frames} for part, frames in fold.parts.items()}
            for fold in folds
        ],
    }


def trial_list_json(study: Mapping[str, Any]) -> Iterator[str]:
    """The text of `plan --json`, in pieces. Each trial is listed once, with its frames."""
    splits = [json.dumps(split)[1:] for split in study["splits"]]
    heading = {key: study[key] for key in ("name", "profile", "data")}
    yield json.dumps(heading)[:-1] + ', "trials": ['
    listed: set[str] = set()
    for cell in study["cells"]:
        for trial in cell["trials"]:
            if trial["id"] not in listed:
                keys = ("id", "method", "fold", "params", "steps", "finished")
                facts = json.dumps({**{key: trial[key] for key in keys}, "grid": cell["grid"]})
                yield f"{',' if listed else ''}\n{facts[:-1]}, {splits[trial['split']]}"
                listed.add(trial["id"])
    yield "\n]}\n"
