"""A report's numbers as one tidy table."""

import polars as pl

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis import Analysis
from capsbench.reporting.document import Table
from capsbench.store.formats import as_csv

_SCORES = {
    **dict.fromkeys(
        ["mean", "sd", "margin", "gain", "gain_low", "gain_high", "p", "p_holm"], pl.Float64
    ),
    "verdict": pl.String,
    **dict.fromkeys(["folds", "shared_folds", "patients"], pl.Int64),
}
_COSTS = {
    "params": pl.Int64,
    **dict.fromkeys(["seconds", "peak_memory_mb", "inference_ms"], pl.Float64),
}
_SCHEMA = {
    **dict.fromkeys(
        ["table", "setting", "method", "baseline", "class", "metric", "unit"], pl.String
    ),
    **_SCORES,
    **dict.fromkeys(["planned", "finished", "failed", "missed"], pl.Int64),
    **_COSTS,
    "cell": pl.Int64,
    **dict.fromkeys(["trials", "origin", "profile", "study", "data_fingerprint"], pl.String),
    **dict.fromkeys(["difference", "difference_low", "difference_high"], pl.Float64),
    **dict.fromkeys(["dataset", "test_set"], pl.String),
}


def tidy(analysis: Analysis) -> pl.DataFrame:
    """A row for each cell, method, class and metric, also where no trial has finished."""
    plan, rows = analysis.plan, []
    missed = analysis.results.folds.group_by("cell", "method", "class").agg(pl.sum("missed"))
    misses = {row[:3]: row[3] for row in missed.rows()}
    for part in analysis.parts:
        for cell, method in ((c, m) for c in part.cells for m in analysis.methods(c)):
            cost = analysis.costs.get((cell, method), {})
            shared = (
                cost
                | analysis.counts(cell, method)
                | {
                    "table": part.name,
                    "setting": analysis.cells[cell].setting,
                    "method": method,
                    "baseline": analysis.baselines[cell],
                    "cell": cell,
                    "dataset": analysis.cells[cell].dataset or None,
                    "test_set": analysis.cells[cell].test_set,
                    "trials": " ".join(cost.get("trials", [])),
                    "origin": "simulated" if "simulated" in part.tags else "real",
                    "profile": plan.profile,
                    "study": f"{plan.file} ({plan.digest})",
                    "data_fingerprint": plan.data[analysis.cells[cell].data].fingerprint,
                }
            )
            rows += [
                analysis.scores.get((cell, method, name, metric), {})
                | shared
                | {"class": name, "metric": metric, "missed": misses.get((cell, method, name))}
                | {"unit": part.unit if METRICS[metric].is_distance else "fraction"}
                for name in analysis.classes(cell)
                for metric in analysis.metrics
            ]
    return pl.DataFrame(rows, _SCHEMA)


def as_printed(tables: list[Table]) -> str:
    rows = []
    for table in tables:
        setting = ""
        for (name, *texts), _ in table.rows:
            setting = setting if texts else name
            values = dict(zip(table.flat_header[1:], texts, strict=False))
            rows += [{"table": table.caption, "setting": setting, "row": name} | values] * bool(
                texts
            )
    return as_csv(pl.DataFrame(rows, infer_schema_length=None))
