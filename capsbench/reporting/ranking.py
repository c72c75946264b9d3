"""The methods' ranks across datasets, and how often they hold when patients are resampled."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis import Analysis
from capsbench.reporting.comparison import KEYS
from capsbench.reporting.document import Row, Table
from capsbench.reporting.statistics import pooled
from capsbench.reporting.wording import labels, tagged

RESAMPLES = 1000


def _rival_cells(analysis: Analysis) -> dict[tuple[str, str], list[int]]:
    """By table and setting, a cell for each dataset."""
    found: dict[tuple[str, str], list[int]] = {}
    for number, cell in enumerate(analysis.cells):
        if cell.dataset and not cell.further_test:
            found.setdefault((cell.table, cell.setting), []).append(number)
    return {key: cells for key, cells in found.items() if len(cells) > 1}


def _resampled(
    analysis: Analysis, cell: int, methods: list[str], random: np.random.Generator
) -> np.ndarray:
    """Each method's score, first as it is and then on each resample of the test patients."""
    own = {"cell": cell, "metric": analysis.metrics[0], "class": analysis.summary_class(cell)}
    whole, patients = pooled(analysis.fold_parts.filter(**own), KEYS)
    names = patients.select("patient").unique().sort("patient")
    counts = random.multinomial(len(names), [1 / len(names)] * len(names), RESAMPLES)
    counts, scores = np.vstack([np.ones(len(names)), counts]), []
    for method in methods:
        parts = names.join(
            patients.filter(method=method), on="patient", how="left", maintain_order="left"
        )
        residual, share = (
            counts @ parts.select(pl.col("residual", "share").fill_null(0)).to_numpy()
        ).T
        scores.append(whole.filter(method=method)["mean"].item() + residual / share.clip(1e-12))
    return np.stack(scores, 1)


def ranking_tables(analysis: Analysis) -> Iterator[Table]:
    metric = METRICS[analysis.metrics[0]]
    for key, cells in _rival_cells(analysis).items():
        found = {
            method: [analysis.summary(cell, method) for cell in cells]
            for method in analysis.methods(cells[0])
        }
        if len(methods := [method for method, scores in found.items() if all(scores)]) < 2:
            continue
        # Slow to import, and most reports rank nothing.
        from scipy.stats import rankdata

        random, sign = np.random.default_rng(0), -1 if metric.higher_is_better else 1
        ranks = np.stack(
            [rankdata(sign * _resampled(analysis, c, methods, random), axis=1) for c in cells]
        )
        means = ranks.mean(0)
        places = rankdata(means, "min", axis=1)
        rows = [
            Row(
                [
                    analysis.name(cells[0], methods[index])
                    + " (?)" * any(s["fault"] for s in found[methods[index]] if s),
                    *(f"{rank:g}" for rank in ranks[:, 0, index]),
                    f"{means[0, index]:.2f}",
                    str(places[0, index]),
                    f"{np.mean(places[1:, index] == places[0, index]):.0%}",
                ]
            )
            for index in np.argsort(means[0], kind="stable")
        ]
        datasets = [analysis.cells[cell].dataset for cell in cells]
        tags = labels(analysis.plan, (analysis.cells[cell].data for cell in cells))
        caption = ", ".join(filter(None, [f"Ranking across datasets by {metric.title}", *key]))
        note = (
            (
                "Methods are ranked by their mean over classes. 'Holds' says how often a method "
                f"kept its place in {RESAMPLES:,} random resamples of the test patients. It does "
                "not allow for chance in training."
            )
            + " (?) marks a method that has not learned, or is still improving, on some dataset."
            * any("(?)" in row.texts[0] for row in rows)
        )
        header = ["method", *datasets, "mean rank", "place", "holds"]
        yield Table(tagged(caption, tags), header, rows, "l" + "r" * (len(header) - 1), note=note)
