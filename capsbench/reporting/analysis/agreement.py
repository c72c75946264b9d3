"""How well predicted areas and volumes agree with the true ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from capsbench.ivus.measures import VESSEL
from capsbench.metrics.scoring import SIZES
from capsbench.reporting.analysis.comparison import TRIAL_KEYS
from capsbench.reporting.analysis.study import Analysis, Part
from capsbench.store.plan import DataSummary

# The limits of agreement hold 95% of normally distributed differences.
LIMIT_SDS = 1.96
LEAST_PAIRS = 3


class Agreement(NamedTuple):
    """One method's measurements of one thing, with a pair for each of its predictions."""

    cell: int
    method: str
    subject: str
    unit: str
    predicted: np.ndarray
    true: np.ndarray

    @property
    def bias(self) -> float:
        return float(np.mean(self.predicted - self.true))

    @property
    def limits(self) -> tuple[float, float]:
        """Bland and Altman's."""
        margin = LIMIT_SDS * float(np.std(self.predicted - self.true, ddof=1))
        return self.bias - margin, self.bias + margin

    @property
    def icc(self) -> float | None:
        """For absolute agreement of single measurements: ICC(A,1), also called ICC(2,1)."""
        count = len(self.true)
        between_cases = np.var(self.predicted + self.true, ddof=1) / 2
        error = np.var(self.predicted - self.true, ddof=1) / 2
        between_raters = count * self.bias**2 / 2
        total = between_cases + error + 2 * (between_raters - error) / count
        return float((between_cases - error) / total) if total > 0 else None


def agreements(analysis: Analysis, part: Part) -> list[Agreement]:
    """Results that were written before sizes were kept have none."""
    if SIZES[0] not in analysis.results.columns("frames"):
        return []
    folds = analysis.folds.filter(pl.col("cell").is_in(part.cells)).select("cell", *TRIAL_KEYS)
    frames = analysis.results.read("frames", [*TRIAL_KEYS, *SIZES])
    joined = frames.lazy().join(folds.lazy(), on=TRIAL_KEYS, maintain_order="left")
    rows = joined.select("cell", "method", "class", *SIZES).collect()
    by_method, found = rows.partition_by("cell", "method", as_dict=True), []
    for cell in part.cells:
        data = analysis.plan.data[analysis.cells[cell].data]
        shown = [name for name, _ in analysis.columns(cell, ["dice"]) if name in data.scored]
        for method in (each for each in analysis.methods(cell) if (cell, each) in by_method):
            for subject, unit, pairs in _measured(by_method[cell, method], data, shown):
                if len(pairs := pairs.drop_nulls()) >= LEAST_PAIRS:
                    found.append(Agreement(cell, method, subject, unit, *pairs.to_numpy().T))
    return found


def _measured(
    rows: pl.DataFrame, data: DataSummary, classes: list[str]
) -> Iterator[tuple[str, str, pl.DataFrame]]:
    """Each subject, its unit, and its predicted and true values."""
    size, power = ("volume", "³") if data.noun == "volume" else ("area", "²")
    unit = f"mm{power}" if data.unit == "mm" else data.unit
    lumens = rows.drop_nulls(SIZES[2])
    for name in classes:
        if lumens.is_empty() or name != VESSEL:
            yield f"{name} {size}", unit, rows.filter(pl.col("class") == name).select(SIZES[:2])
    if classes and not lumens.is_empty():
        yield f"{VESSEL} {size}", unit, lumens.select(SIZES[2:])
        burdens = (
            pl.when(pl.col(vessel) > 0)
            .then(100 - 100 * pl.col(lumen) / pl.col(vessel))
            .alias(lumen)
            for lumen, vessel in zip(SIZES[:2], SIZES[2:], strict=True)
        )
        yield "plaque burden", "%", lumens.select(burdens)
