"""Results as if each value of a manifest column had been a setting of the grid."""

from dataclasses import replace

import polars as pl

from capsbench.data.manifest import column_name
from capsbench.errors import InputError, suggest
from capsbench.reporting.analysis.comparison import TRIAL_KEYS
from capsbench.reporting.collect import stored_column
from capsbench.reporting.grouping import unique
from capsbench.reporting.wording import joined
from capsbench.store.results import Results

MOST_VALUES = 30


def by_column(results: Results, column: str) -> Results:
    plan, name = results.plan, column_name(column)
    known = unique(each for data in plan.data.values() for each in data.columns)
    if name not in known:
        remedy = "add it to the manifest, and run the study again"
        if known:
            remedy = suggest(name, known)
        raise InputError(f"--by {column}: these results have no such column; {remedy}")
    frames = results.frames.with_columns(
        subgroup=pl.col(stored_column(name)).fill_null("not given")
    )
    if (count := frames["subgroup"].n_unique()) > MOST_VALUES:
        raise InputError(
            f"--by {column}: has {count:,} values, and the limit is {MOST_VALUES}; add a column "
            "that groups them, and run the study again"
        )
    counts = frames.group_by(*TRIAL_KEYS, "subgroup").agg(
        missed=pl.sum("missed"), absent=pl.col("dice").null_count(), test_frames=pl.len()
    )
    folds = results.folds.drop("missed", "absent", "test_frames").join(counts, on=TRIAL_KEYS)
    having = [n for n, cell in enumerate(plan.cells) if name in plan.data[cell.data].columns]
    pairs = folds.filter(pl.col("cell").is_in(having)).select("cell", "subgroup").unique()
    pairs = pairs.sort("cell", "subgroup").with_columns(number=pl.int_range(pl.len()))
    if pairs.is_empty():
        return results
    cells = []
    for number, value, _ in pairs.rows():
        cell = plan.cells[number]
        setting = joined(cell.setting, f"{name} {value}")
        cells.append(replace(cell, setting=setting, grid=cell.grid | {f"by.{name}": value}))
    evaluation = pl.format("{} {}", "evaluation", "subgroup").alias("evaluation")
    folds = folds.join(pairs, on=["cell", "subgroup"]).with_columns(evaluation, cell="number")
    tables = {
        "frames": frames.with_columns(evaluation),
        "folds": folds.sort("cell", "fold", "seed", "method", "class"),
    }
    return replace(results, plan=replace(plan, cells=cells), tables=dict(results.tables) | tables)
