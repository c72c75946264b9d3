"""A planned study as plain data: what study.json holds, and what `plan` and `report` show."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from capsbench.data.splits import Fold
from capsbench.study.expansion import Slot
from capsbench.study.planner import Plan
from capsbench.study.published import published_values
from capsbench.study.spec import Cell


def describe(plan: Plan) -> dict[str, Any]:
    folds: dict[Fold, int] = {}
    cells = [_cell(cell) for cell in plan.cells]
    reported = set(plan.reported)
    for slot in plan.slots:
        trial, cell = slot.trial, cells[slot.cell]
        failure = plan.failures.get(trial.id)
        cell["trials"].append(
            {
                "id": trial.id,
                "method": slot.method,
                "candidate": slot.candidate,
                "role": "source"
                if slot.is_source
                else "result"
                if slot in reported
                else "candidate",
                "fold": trial.fold.index,
                "seed": trial.train.seed,
                "params": trial.params,
                "steps": trial.steps,
                "size": trial.train.size,
                "split": folds.setdefault(trial.fold, len(folds)),
                "settings": trial.settings,
                "finished": trial.id in plan.finished,
                "failure": failure.cause if failure else None,
            }
        )
        _note_slot(plan, slot, cell)
    for choice in plan.choices:
        cells[choice.cell]["choices"].append(asdict(choice))
    return {
        "name": plan.study.name,
        "profile": plan.study.profile,
        "note": plan.study.note,
        "file": plan.study.file,
        "folder": str(plan.study.folder),
        "observer": plan.study.observer,
        "later_trials": plan.later_trials,
        "data": {
            name: {
                "origin": data.origin,
                "frames": len(data.frames),
                "patients": len(data.by_patient),
                "classes": data.classes,
                "mask_values": data.frames[0].mask_values,
                "unit": data.unit,
                "fingerprint": data.fingerprint,
                "path": plan.study.data[name] and str(data.path),
            }
            for name, data in plan.datasets.items()
        },
        "cells": cells,
        "splits": [
            {part: {f.name: f.patient for f in frames} for part, frames in fold.parts.items()}
            for fold in folds
        ],
    }


def _cell(cell: Cell) -> dict[str, Any]:
    return {
        "title": cell.title,
        "table": cell.table,
        "setting": cell.title.removesuffix(cell.table).removesuffix(", "),
        "grid": cell.grid,
        "data": cell.header.data,
        "source": cell.source and cell.source.data,
        "withheld_patients": 0,
        "has_seeds": bool(cell.header.seeds),
        "varied": cell.varied,
        "methods": {method.name: method.label for method in cell.methods},
        "baseline": cell.baseline,
        "published": {},
        "choices": [],
        "trials": [],
    }


def _note_slot(plan: Plan, slot: Slot, cell: dict[str, Any]) -> None:
    if slot.is_source:
        whole = plan.datasets[slot.dataset.name]
        withheld = len(whole.by_patient) - len(slot.dataset.by_patient)
        cell["withheld_patients"] = max(withheld, cell["withheld_patients"])
    elif (
        (tables := plan.cells[slot.cell].published)
        and slot.trial.params
        and slot.method not in cell["published"]
    ):
        cell["published"][slot.method] = published_values(tables, slot)


def trial_list_json(study: Mapping[str, Any]) -> Iterator[str]:
    """The text of `plan --json`, in pieces. Each trial is listed once, with its frames."""
    splits = [json.dumps(split)[1:] for split in study["splits"]]
    heading = {key: study[key] for key in ("name", "profile", "data", "later_trials")}
    yield json.dumps(heading)[:-1] + ', "trials": ['
    listed: set[str] = set()
    for cell in study["cells"]:
        for trial in cell["trials"]:
            if trial["id"] not in listed:
                keys = ("id", "method", "fold", "seed", "params", "steps", "settings", "finished")
                facts = json.dumps({**{key: trial[key] for key in keys}, "grid": cell["grid"]})
                yield f"{',' if listed else ''}\n{facts[:-1]}, {splits[trial['split']]}"
                listed.add(trial["id"])
    yield "\n]}\n"
