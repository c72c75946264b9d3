"""Gather a study's finished trials and evaluations from the store into its tables."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from capsbench.metrics.definitions import METRICS
from capsbench.metrics.scoring import frame_columns, score_schema, stored_scores
from capsbench.planning.backlog import Backlog
from capsbench.reporting.analysis.convergence import judge
from capsbench.store import schemas
from capsbench.store.location import Location
from capsbench.store.plan import Plan
from capsbench.store.results import Results
from capsbench.store.trials import TrialFolder, TrialStore

_IDENTITY = ("trial", "method", "fold", "seed", "test_set")
_LABELS = ("origin", "profile")


class Collector:
    """Builds a study's tables. A run rebuilds them often, so each stored file is read only once."""

    def __init__(self, store: TrialStore) -> None:
        self._store, self._scores = store, cache(stored_scores)
        self._record, self._history = cache(TrialFolder.record), cache(TrialFolder.history)

    def collect(self, backlog: Backlog, folder: Location) -> Results:
        plan, store = backlog.plan, self._store
        done = [t for _, t in plan.entries() if t.role == "result" and t.finished]
        scores = {
            f"{trial.evaluation}/{trial.split}": self._scores(
                store.evaluation(trial.stored_under, str(trial.evaluation)),
                backlog.folds[trial.split].test,
            )
            for trial in done
        }
        trials = {trial.id: store[trial.id] for trial in done if trial.stored_under}
        records = {key: self._record(trial) for key, trial in trials.items()}
        histories = {key: self._history(trial) for key, trial in trials.items()}
        outcomes = pl.DataFrame(
            [{"trial": key, **record["outcome"]} for key, record in records.items()],
            {"trial": pl.String, **schemas.OUTCOME},
        )
        tables = _tables(
            plan,
            _stack("scored", scores, score_schema()),
            _stack("trial", histories, schemas.HISTORY),
            outcomes,
            _test_frames(backlog),
        )
        return Results(folder, replace(plan, versions=_versions(records.values())), tables)


def _tables(
    plan: Plan,
    scores: pl.DataFrame,
    history: pl.DataFrame,
    outcomes: pl.DataFrame,
    cases: pl.DataFrame,
) -> dict[str, pl.DataFrame]:
    classes = pl.DataFrame(
        [
            (name, number, class_name, data.unit)
            for name, data in plan.data.items()
            for number, class_name in enumerate(data.scored, start=1)
        ],
        ["data", "class_number", "class", "unit"],
        orient="row",
    )
    by_class = _join(_results(plan), classes.sort("class_number"), "data").drop("data")
    scored, trained = ("scored", "class_number"), ("trial", "class_number")

    def once(*keys: str) -> pl.DataFrame:
        """What fills several cells under one method has its frames and history listed once."""
        return by_class.unique([*keys, "class"], keep="first", maintain_order=True)

    frames = once(*_IDENTITY, "evaluation").select(
        *_IDENTITY, *_LABELS, *scored, "evaluation", "class", "unit", "split_number"
    )
    frames = _join(_join(frames, scores, *scored), cases, "split_number", "frame_number")
    means = scores.group_by(scored).agg(
        pl.col(list(METRICS)).mean(),
        missed=pl.col("missed").sum().cast(pl.Int64),
        absent=pl.col("dice").null_count().cast(pl.Int64),
        inference_ms=pl.first("inference_ms"),
    )
    trains = {trial.id: trial.settings.get("train") for _, trial in plan.entries()}
    decaying = [key for key, train in trains.items() if train and train["schedule"] != "constant"]
    decays = pl.col("trial").is_in(decaying)
    rows = by_class.select("cell", "method", "trial").unique()
    verdicts = judge(
        history, rows.join(outcomes.select("trial", "best_epoch", decays=decays), on="trial")
    )
    grid = _grid_table(plan)
    folds = (
        _join(_join(by_class, means, *scored), grid, "cell")
        .join(verdicts, on=["cell", "method", *trained], how="left", maintain_order="left")
        .join(outcomes, on="trial", how="left", maintain_order="left")
        # Outside masks have no history to judge.
        .with_columns(pl.col("not_learned", "still_improving").fill_null(False))
    )
    first = [*_IDENTITY, *grid.columns, "class", *METRICS, "unit"]
    return {
        "frames": frames.select(
            *_IDENTITY, *frame_columns(), *_LABELS, "evaluation", *cases.columns[4:]
        ),
        "folds": folds.select(
            *first, pl.exclude(*first, *_LABELS, *scored, "split_number"), *_LABELS
        ),
        "history": _join(once(*_IDENTITY[:4]), history, *trained).select(
            *_IDENTITY[:4], "epoch", "step", "loss", "class", "validation_dice", *_LABELS
        ),
    }


def _versions(records: Iterable[dict[str, Any]]) -> dict[str, list[str]]:
    """Every version of each library that trained a trial."""
    used: dict[str, set[str]] = {}
    for record in records:
        for name, version in record["versions"].items():
            used.setdefault(name, set()).add(version)
    return {name: sorted(versions) for name, versions in used.items()}


def _join(left: pl.DataFrame, right: pl.DataFrame, *keys: str) -> pl.DataFrame:
    return left.join(right, on=keys, maintain_order="left_right")


def _stack(column: str, tables: dict[str, pl.DataFrame], schema: pl.Schema) -> pl.DataFrame:
    """Concatenate the tables, with each one's key in `column`."""
    keys = pl.Series(column, list(tables), pl.String)
    rows = np.repeat(np.arange(len(tables)), [len(table) for table in tables.values()])
    return pl.concat([schema.to_frame(), *tables.values()], rechunk=True).with_columns(keys[rows])


def _results(plan: Plan) -> pl.DataFrame:
    """A row for each trial whose test scores count, in each of its cells."""
    rows = [
        {
            "trial": trial.id,
            "method": trial.method,
            "fold": trial.fold,
            "seed": trial.seed,
            "test_set": cell.test_set,
            "data": cell.data,
            "cell": number,
            "evaluation": trial.evaluation,
            "is_baseline": trial.method == cell.baseline,
            "candidate": trial.candidate,
            "params": trial.params,
            "frozen_params": trial.frozen_params,
            "steps": trial.steps,
            "train_set": trial.train_set,
            **{f"{part}_frames": len(of) for part, of in plan.splits[trial.split].labelled.items()},
            "unlabelled_frames": trial.unlabelled,
            "origin": trial.origin,
            "profile": plan.profile,
            "split_number": trial.split,
            "scored": f"{trial.evaluation}/{trial.split}",
            "is_result": trial.role == "result" and trial.finished,
        }
        for number, cell in enumerate(plan.cells)
        for trial in cell.trials
    ]
    # Built from every trial, so that the columns keep their types when none is reported yet.
    table = pl.DataFrame(rows, infer_schema_length=None).cast({"params": pl.Int64})
    return table.filter("is_result").drop("is_result")


def stored_column(name: str) -> str:
    """A manifest's column in frames.parquet, where some names are taken."""
    taken = (*_IDENTITY, *_LABELS, *frame_columns(), *score_schema(), "evaluation", "scored")
    return f"manifest_{name}" if name in (*taken, "cell", "split_number") else name


def _test_frames(backlog: Backlog) -> pl.DataFrame:
    columns = list(dict.fromkeys(c for data in backlog.plan.data.values() for c in data.columns))
    rows = [
        (key, number, case.name, case.patient, *(case.columns.get(c) or None for c in columns))
        for key, fold in enumerate(backlog.folds)
        for number, case in enumerate(fold.test)
    ]
    texts = dict.fromkeys(["frame", "patient", *map(stored_column, columns)], pl.String)
    return pl.DataFrame(
        rows, {"split_number": pl.Int64, "frame_number": pl.Int64} | texts, orient="row"
    )


def _grid_table(plan: Plan) -> pl.DataFrame:
    """A column for each grid path: of numbers where all its values are numbers, else of text."""
    cells = plan.cells
    columns: dict[str, list[Any]] = {"cell": list(range(len(cells)))}
    for path in dict.fromkeys(path for cell in cells for path in cell.grid):
        values = [cell.grid.get(path) for cell in cells]
        if not all(isinstance(value, int | float | None) for value in values):
            values = [v if isinstance(v, str | None) else json.dumps(v) for v in values]
        columns[path] = values
    return pl.DataFrame(columns, strict=False)
