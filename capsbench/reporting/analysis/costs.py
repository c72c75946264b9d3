"""What each method's trials cost."""

from statistics import fmean
from typing import Any

import polars as pl

from capsbench.store.results import Results


def method_costs(results: Results) -> dict[tuple[int, str], dict[str, Any]]:
    """By cell and method: its numbers of trials, and what its finished trials cost."""
    # Older tables have no column for these.
    frozen = {trial.id: trial.frozen_params for _, trial in results.plan.entries()}
    largest = pl.col("trial").sort_by("params", nulls_last=True, descending=True).first()
    table = results.folds.group_by("cell", "method").agg(
        pl.mean("seconds", "inference_ms"),
        pl.max("params"),
        pl.median("peak_memory_mb"),
        pl.sum("missed"),
        frozen_params=largest.replace_strict(frozen, return_dtype=pl.Int64),
        images=(pl.col("train_frames") + pl.col("validation_frames")).max(),
        trials=pl.col("trial").unique(maintain_order=True),
    )
    table = table.with_columns(trainable_params=pl.col("params") - pl.col("frozen_params"))
    measured = table.rows_by_key(["cell", "method"], named=True, unique=True)
    unmeasured: dict[str, Any] = dict.fromkeys(table.columns[2:]) | {"trials": []}
    costs = {}
    for number, cell in enumerate(results.plan.cells):
        for method in cell.methods:
            own = (t for t in cell.trials if t.method == method and t.role != "teacher")
            trials = {(trial.id, trial.fold): trial for trial in own}.values()
            flops = [trial.flop for trial in trials if trial.flop]
            costs[number, method] = measured.get((number, method), unmeasured) | {
                "flop": fmean(flops) if flops else None,
                "planned": len(trials),
                "finished": sum(trial.finished for trial in trials),
                "failed": sum(bool(trial.failure) for trial in trials),
            }
    return costs
