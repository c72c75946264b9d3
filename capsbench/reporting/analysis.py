"""A study's results under a reader's choice of metrics, classes and baseline."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from capsbench.errors import InputError, suggest
from capsbench.metrics.definitions import DEFAULT_METRICS, METRICS
from capsbench.reporting import comparison
from capsbench.reporting.comparison import MEAN
from capsbench.reporting.designs import coverage
from capsbench.reporting.wording import labels, tagged
from capsbench.store.plan import Comparison
from capsbench.store.results import Results

DEFAULT_MARGINS = {"dice": 0.01}

Score = dict[str, Any]
"""A row of `comparison.compare`."""


class Part(NamedTuple):
    """The cells that share a table: one question under each of the grid's values."""

    name: str
    unit: str
    cells: list[int]
    tags: list[str]

    def titled(self, words: str) -> str:
        return tagged(": ".join(filter(None, [self.name, words])), self.tags)


class Analysis:
    def __init__(
        self,
        results: Results,
        metrics: Sequence[str] = (),
        classes: Sequence[str] = (),
        baseline: str | None = None,
        methods: Sequence[str] = (),
        margin: float | Mapping[str, float] | None = None,
        average: str | None = None,
    ) -> None:
        self.results, self.plan, reading = results, results.plan, results.plan.reading
        self.cells = self.plan.cells
        known = [*(name for data in self.plan.data.values() for name in data.classes), MEAN]
        classes = [MEAN if name == "mean" and name not in known else name for name in classes]
        self._classes, self.chooses_classes = (
            _chosen("class", classes, known) or known,
            bool(classes),
        )
        self.metrics = self._metrics(metrics or reading.metrics)
        (self.average,) = _chosen("average", [average or reading.average], ["frames", "patients"])
        own_lead = next(iter(reading.metrics or DEFAULT_METRICS))
        self.margins = (
            DEFAULT_MARGINS | _margins(reading.margin, own_lead) | _margins(margin, self.metrics[0])
        )
        self._names = [
            {method.label: name for name, method in cell.methods.items()}
            | {n: n for n in cell.methods}
            for cell in self.cells
        ]
        everyone = [name for each in self._names for name in each]
        self._methods = _chosen("method", methods, everyone)
        _chosen("baseline", [baseline] if baseline else [], everyone)
        # A cell without the wanted method keeps its own baseline.
        pairs = zip(self.cells, self._names, strict=True)
        self.baselines = [known.get(baseline or "", cell.baseline) for cell, known in pairs]
        self.parts, self.folds = self._parts(), self._whole_folds()
        self.coverage = [coverage(self.plan, cell) for cell in self.cells]
        cells = self._cell_table()
        frames = results.read("frames", [*comparison.TRIAL_KEYS, "patient", *self.metrics])
        by_patient = self.average == "patients"
        self.fold_parts = comparison.fold_parts(frames, self.folds, cells, self.metrics, by_patient)
        # All classes and methods stay in Holm's family: showing fewer makes nothing significant.
        self._table = comparison.compare(self.fold_parts, self.folds, cells, self.margins)

    def _cell_table(self) -> pl.DataFrame:
        tables: dict[tuple[str, str, str], int] = {}
        rows = [
            (
                number,
                tables.setdefault(self._table_key(cell), len(tables)),
                self.baselines[number],
                self.coverage[number][1],
                cell.design == "cross_validation",
            )
            for number, cell in enumerate(self.cells)
        ]
        schema = {"cell": int, "table": int, "baseline": str, "overlap": float, "tested_once": bool}
        return pl.DataFrame(rows, schema, orient="row")

    def _table_key(self, cell: Comparison) -> tuple[str, str, str]:
        return cell.test_title, cell.table, self.plan.data[cell.data].unit

    def _metrics(self, wanted: Sequence[str]) -> list[str]:
        folds = self.results.folds
        scored = [m for m in METRICS if m in folds and (folds[m].count() or folds.is_empty())]
        if "all" in wanted:
            return scored
        for name in set(_chosen("metric", wanted, list(METRICS))) - set(scored):
            cause = (
                "is not among these results; run the study again, which computes it from the "
                "stored masks without training"
            )
            if METRICS[name].needs_ivus:
                cause = "needs IVUS data: two classes, lumen and wall"
            raise InputError(f"the metric '{name}' {cause}")
        return list(dict.fromkeys(wanted or DEFAULT_METRICS))

    def _parts(self) -> list[Part]:
        grouped: dict[tuple[str, str, str], list[int]] = {}
        for number, cell in enumerate(self.cells):
            if not self._methods or self._names[number].keys() & self._methods:
                grouped.setdefault(self._table_key(cell), []).append(number)
        parts = []
        for (*names, unit), cells in grouped.items():
            simulated = any(t.origin == "simulated" for n in cells for t in self.cells[n].trials)
            tags = ["simulated"] * simulated + labels(self.plan, [])
            parts.append(Part(", ".join(filter(None, names)), unit, cells, tags))
        return parts

    def _whole_folds(self) -> pl.DataFrame:
        """Return the rows of those folds in which all seeds have finished."""
        unfinished = [
            (number, trial.method, trial.fold)
            for number, cell in enumerate(self.cells)
            for trial in cell.trials
            if trial.role == "result" and not trial.finished
        ]
        keys = pl.Schema({"cell": pl.Int64, "method": pl.String, "fold": pl.Int64})
        return self.results.folds.join(
            pl.DataFrame(unfinished, keys, orient="row"),
            on=list(keys),
            how="anti",
            maintain_order="left",
        )

    @cached_property
    def scores(self) -> dict[tuple[int, str, str, str], Score]:
        """By cell, method, class and metric."""
        return self._table.rows_by_key(
            list(comparison.KEYS), named=True, include_key=True, unique=True
        )

    @cached_property
    def costs(self) -> dict[tuple[int, str], dict[str, Any]]:
        """By cell and method, over its finished trials."""
        return (
            self.results.folds.group_by("cell", "method")
            .agg(
                pl.mean("seconds", "inference_ms"),
                pl.max("params"),
                pl.median("peak_memory_mb"),
                pl.sum("missed", "absent"),
                images=(pl.col("train_frames") + pl.col("validation_frames")).max(),
                trials=pl.col("trial").unique(maintain_order=True),
            )
            .rows_by_key(["cell", "method"], named=True, unique=True)
        )

    def folds_of(self, part: Part) -> pl.DataFrame:
        shown = {method for cell in part.cells for method in self.methods(cell)}
        return self.results.folds.filter(
            pl.col("cell").is_in(part.cells), pl.col("method").is_in(shown)
        )

    def counts(self, cell: int, method: str) -> Counter[str]:
        """Its `planned`, `finished` and `failed` trials, with sources and candidates."""
        own = {(t.id, t.fold): t for t in self.cells[cell].trials if t.method == method}.values()
        finished, failed = sum(t.finished for t in own), sum(bool(t.failure) for t in own)
        return Counter(planned=len(own), finished=finished, failed=failed)

    def classes(self, cell: int) -> list[str]:
        own = self.plan.data[self.cells[cell].data].classes
        own += (MEAN,) * (len(own) > 1)
        if self._classes == [MEAN]:
            return [own[-1]]
        return [name for name in dict.fromkeys(self._classes) if name in own]

    def summary_class(self, cell: int) -> str:
        """The mean of the classes, or the only one."""
        first, *others = self.plan.data[self.cells[cell].data].classes
        return MEAN if others else first

    def summary(self, cell: int, method: str) -> Score | None:
        return self.scores.get((cell, method, self.summary_class(cell), self.metrics[0]))

    @property
    def averaged(self) -> str:
        """What counts equally in a mean."""
        nouns = dict.fromkeys(f"{data.noun}s" for data in self.plan.data.values())
        return "patients" if self.average == "patients" else " or ".join(nouns)

    def margin_words(self, unit: str, *metrics: str) -> str:
        own = (
            (METRICS[name], self.margins[name])
            for name in metrics or self.metrics
            if name in self.margins
        )
        return " or ".join(
            f"± {m.scale * margin:g} {unit if m.is_distance else 'points'} of {m.title}"
            for m, margin in own
        ).replace("± 1 points", "± 1 point")

    def methods(self, cell: int) -> list[str]:
        """The baseline first."""
        wanted = {self.baselines[cell], *map(self._names[cell].get, self._methods)}
        shown = (name for name in self.cells[cell].methods if name in wanted or not self._methods)
        return sorted(shown, key=lambda name: name != self.baselines[cell])

    def label(self, cell: int, method: str) -> str:
        own = self.cells[cell]
        return own.label(method) if method == self.baselines[cell] else own.methods[method].label

    def name(self, cell: int, method: str) -> str:
        """The label, in words that stand alone."""
        varied, label = self.cells[cell].varied, self.cells[cell].methods[method].label
        return label if varied in ("method", "variant") else f"{varied} {label}"

    def scores_of(self, cells: Sequence[int], metric: str) -> Iterator[Score]:
        """In the order of a table's rows."""
        for cell in cells:
            for name in self.classes(cell):
                keys = ((cell, method, name, metric) for method in self.methods(cell))
                yield from filter(None, map(self.scores.get, keys))


def _margins(given: float | Mapping[str, float] | None, lead: str) -> dict[str, float]:
    """Convert margins from the units that reports show, such as Dice points, to the metrics'."""
    if given is None:
        return {}
    margins = dict(given) if isinstance(given, Mapping) else {lead: given}
    if not all(0 <= margin < math.inf for margin in margins.values()):
        raise InputError("the margin must be a number of 0 or more")
    return {
        name: margins[name] / METRICS[name].scale
        for name in _chosen("metric", list(margins), list(METRICS))
    }


def _chosen(kind: str, wanted: Sequence[str], known: list[str]) -> list[str]:
    for name in wanted:
        if name not in known:
            raise InputError(
                f"the {kind} '{name}' is unknown; {suggest(name, dict.fromkeys(known))}"
            )
    return list(wanted)
