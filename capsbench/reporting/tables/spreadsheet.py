"""A report's numbers as one tidy table."""

from itertools import product

import polars as pl

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.study import Analysis
from capsbench.reporting.document import Table

_SCHEMA = {
    **dict.fromkeys(["table", "setting", "method", "baseline", "class", "metric", "unit"], str),
    **dict.fromkeys(["mean", "sd", "margin", "gain", "gain_low", "gain_high"], float),
    **{"p": float, "p_holm": float, "verdict": str},
    **dict.fromkeys(["folds", "shared_folds", "patients", "planned", "finished", "failed"], int),
    **{"missed": int, "params": int},
    **{"seconds": float, "peak_memory_mb": float, "inference_ms": float, "cell": int},
    **dict.fromkeys(["trials", "origin", "profile", "study", "data_fingerprint"], str),
    **dict.fromkeys(["difference", "difference_low", "difference_high"], float),
    **{"dataset": str, "test_set": str, "flop": float},
}


def tidy(analysis: Analysis) -> pl.DataFrame:
    """A row for each cell, method, class and metric, also where no trial has finished."""
    plan, rows = analysis.plan, []
    totals = analysis.results.folds.group_by("cell", "method", "class").agg(pl.sum("missed"))
    missed = {(cell, method, name): count for cell, method, name, count in totals.rows()}
    for part in analysis.parts:
        for number in part.cells:
            cell, columns = analysis.cells[number], analysis.columns(number, analysis.metrics)
            provenance = {
                "table": part.name,
                "dataset": cell.dataset or None,
                "test_set": cell.test_set,
                "origin": "simulated" if "simulated" in part.tags else "real",
                "profile": plan.profile,
                "study": f"{plan.file} ({plan.digest})",
                "data_fingerprint": plan.data[cell.data].fingerprint,
            }
            for method, (name, metric) in product(analysis.methods(number), columns):
                row = analysis.score(number, method, name, metric)
                row |= analysis.costs[number, method] | provenance
                row["class"], row["trials"] = row["subject"], " ".join(row["trials"])
                row["missed"] = missed.get((number, method, row["subject"]))
                row["unit"] = part.unit if METRICS[metric].is_distance else "fraction"
                rows.append(row)
    schema = _SCHEMA | ({"ensemble": float} if analysis.ensembles else {})
    if any(row["frozen_params"] for row in rows):
        schema |= {"trainable_params": int, "frozen_params": int}
    return pl.DataFrame(rows, schema)


def as_printed(tables: list[Table]) -> pl.DataFrame:
    rows = [
        {"table": table.caption, "setting": setting, "row": name}
        | dict(zip(table.flat_header[1:], map(_printed, texts), strict=True))
        for table in tables
        for (name, *texts), setting in table.rows
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def _printed(text: str) -> str | None:
    return None if text == "-" else str(text)
