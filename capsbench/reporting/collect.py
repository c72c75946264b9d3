"""Gather a study's finished trials from the store into its folder."""

import json
from collections.abc import Iterable
from typing import Any

import polars as pl

from capsbench.data.splits import Fold
from capsbench.reporting.convergence import judge
from capsbench.scoring import trial_scores
from capsbench.store import schemas
from capsbench.store.location import Location
from capsbench.store.results import Results
from capsbench.store.trials import TrialStore
from capsbench.study.expansion import Slot
from capsbench.study.planner import Plan
from capsbench.study.resolved import describe

_IDENTITY = ("trial", "method", "fold", "seed", "test_set")
_LABELS = ("origin", "profile")


def collect(plan: Plan, store: TrialStore, folder: Location, command: str) -> Results:
    # Built from every slot, so that the columns keep their types when none is reported yet.
    reported = set(plan.reported)
    splits = {fold: n for n, fold in enumerate(dict.fromkeys(s.trial.fold for s in plan.slots))}
    slots = pl.DataFrame(
        [_slot_row(slot, plan) | {"split": splits[slot.trial.fold]} for slot in plan.slots],
        infer_schema_length=None,
    )
    slots = slots.cast({"params": pl.Int64}).filter([slot in reported for slot in plan.slots])
    classes = pl.DataFrame(
        [
            (dataset.name, number, name, dataset.unit)
            for dataset in plan.datasets.values()
            for number, name in enumerate(dataset.classes, start=1)
        ],
        ["test_set", "class_number", "class", "unit"],
        orient="row",
    )
    by_class = _join(slots, classes.sort("class_number"), "test_set")
    # A trial that fills several cells under one method has its frames and history listed once.
    once = by_class.unique([*_IDENTITY, "class"], keep="first", maintain_order=True)
    once = once.select(*_IDENTITY, *_LABELS, "class", "class_number", "unit", "split")

    done = {s.trial.id: s.trial for s in plan.reported if s.trial.id in plan.finished}.values()
    scores = _stack({t.id: trial_scores(store[t.id], t.fold.test) for t in done}, schemas.SCORES)
    history = _stack({trial.id: store[trial.id].history() for trial in done}, schemas.HISTORY)
    records = {trial.id: store[trial.id].record() for trial in done}
    outcomes = pl.DataFrame(
        [{"trial": key, **record["outcome"]} for key, record in records.items()],
        {"trial": pl.String, **schemas.OUTCOME},
    )

    key = ("trial", "class_number")
    frames = _join(_join(once, scores, *key), _test_frames(splits), "split", "frame_number")
    means = scores.group_by(key).agg(
        pl.col(schemas.METRICS).mean(),
        missed=pl.col("missed").sum().cast(pl.Int64),
        absent=pl.col("dice").null_count().cast(pl.Int64),
    )
    verdicts = judge(history, outcomes.select("trial", "best_epoch"))
    folds = _join(by_class, means, *key).join(verdicts, on=key, how="left", maintain_order="left")
    # Masks from elsewhere have no history to judge.
    folds = folds.with_columns(pl.col("not_learned", "still_improving").fill_null(False))
    folds = _join(folds, outcomes, "trial")
    grid = _grid_table(plan)
    first = [*_IDENTITY, *grid.columns, "class", *schemas.METRICS, "unit"]
    tables = {
        "frames": frames.select(*_IDENTITY, *schemas.FRAME_COLUMNS, *_LABELS),
        "folds": _join(folds, grid, "cell").select(
            *first, pl.exclude(*first, *_LABELS, "class_number", "split"), *_LABELS
        ),
        "history": _join(once, history, *key).select(
            *_IDENTITY[:4], "epoch", "step", "loss", "class", "validation_dice", *_LABELS
        ),
    }
    origin = {"command": command, "versions": _versions(records.values())}
    return Results(folder, describe(plan) | origin, tables)


def _versions(records: Iterable[dict[str, Any]]) -> dict[str, list[str]]:
    """Every version of each library that trained a trial."""
    used: dict[str, set[str]] = {}
    for record in records:
        for name, version in record["versions"].items():
            used.setdefault(name, set()).add(version)
    return {name: sorted(versions) for name, versions in used.items()}


def _join(left: pl.DataFrame, right: pl.DataFrame, *keys: str) -> pl.DataFrame:
    return left.join(right, on=keys, maintain_order="left_right")


def _stack(tables: dict[str, pl.DataFrame], schema: pl.Schema) -> pl.DataFrame:
    parts = [("", schema.to_frame()), *tables.items()]
    return pl.concat(
        [table.with_columns(trial=pl.lit(trial)) for trial, table in parts], rechunk=True
    )


def _slot_row(slot: Slot, plan: Plan) -> dict[str, Any]:
    trial = slot.trial
    return {
        "trial": trial.id,
        "method": slot.method,
        "fold": trial.fold.index,
        "seed": trial.train.seed,
        "test_set": slot.dataset.name,
        "cell": slot.cell,
        "is_baseline": slot.method == plan.cells[slot.cell].baseline,
        "candidate": slot.candidate,
        "params": trial.params,
        "steps": trial.steps,
        **{f"{part}_frames": len(frames) for part, frames in trial.fold.parts.items()},
        "origin": trial.origin,
        "profile": plan.study.profile,
    }


def _test_frames(splits: dict[Fold, int]) -> pl.DataFrame:
    rows = [
        (key, number, frame.name, frame.patient)
        for fold, key in splits.items()
        for number, frame in enumerate(fold.test)
    ]
    return pl.DataFrame(rows, ["split", "frame_number", "frame", "patient"], orient="row")


def _grid_table(plan: Plan) -> pl.DataFrame:
    """A column for each grid path: of numbers where all its values are numbers, else of text."""
    cells = plan.cells
    columns: dict[str, list[Any]] = {"cell": list(range(len(cells)))}
    for path in cells[0].grid:
        values = [cell.grid[path] for cell in cells]
        if not all(isinstance(value, int | float | None) for value in values):
            values = [v if isinstance(v, str | None) else json.dumps(v) for v in values]
        columns[path] = values
    return pl.DataFrame(columns, strict=False)
