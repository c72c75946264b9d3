"""A study's results under a reader's choice of metrics, classes and baseline."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import polars as pl

from capsbench.errors import InputError, suggest
from capsbench.metrics.definitions import DEFAULT_METRICS, METRICS
from capsbench.reporting.analysis import comparison
from capsbench.reporting.analysis.comparison import MEAN
from capsbench.reporting.analysis.costs import method_costs
from capsbench.reporting.analysis.designs import cell_design
from capsbench.reporting.grouping import grouped, unique
from capsbench.reporting.wording import caveats, joined, tagged
from capsbench.store.results import Results

DEFAULT_MARGINS = {"dice": 0.01}

Score = dict[str, Any]
"""A row of `comparison.compare`, with what a report calls things: the method's `name`, the cell's
`setting` and `unit`, and the `subject` that was measured. Its numbers are None until a fold ends.
"""


class Part(NamedTuple):
    """The cells that share a table: one question under each of the grid's values."""

    name: str
    unit: str
    cells: list[int]
    tags: list[str]

    def titled(self, words: str) -> str:
        return tagged(joined(self.name, words, separator=": "), self.tags)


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
        self.results, self.plan, self.cells = results, results.plan, results.plan.cells
        defaults = self.plan.reading
        self.metrics = _chosen_metrics(metrics or defaults.metrics, results.folds)
        self.chosen_classes = self._chosen_classes(classes)
        (self.average,) = _checked("average", [average or defaults.average], ["frames", "patients"])
        self.margins = (
            DEFAULT_MARGINS
            | _margins(defaults.margin, (defaults.metrics or DEFAULT_METRICS)[0])
            | _margins(margin, self.metrics[0])
        )

        # A reader may call a method by its label or by its name.
        self._aliases = [
            {method.label: name for name, method in cell.methods.items()}
            | {name: name for name in cell.methods}
            for cell in self.cells
        ]
        known = [alias for aliases in self._aliases for alias in aliases]
        self._chosen_methods = _checked("method", methods, known)
        if baseline:
            _checked("baseline", [baseline], known)
        self.baselines = [
            aliases.get(baseline or "", cell.baseline)
            for cell, aliases in zip(self.cells, self._aliases, strict=True)
        ]
        self.designs = [cell_design(self.plan, cell) for cell in self.cells]

        # All classes and methods stay in Holm's family: showing fewer makes nothing significant.
        self.parts: list[Part] = []
        cell_rows = []
        tables = grouped(range(len(self.cells)), self._table_key)
        for table, ((name, unit), cells) in enumerate(tables.items()):
            for cell in cells:
                row: dict[str, Any] = {
                    "cell": cell,
                    "table": table,
                    "baseline": self.baselines[cell],
                }
                row["regions"] = list(self.plan.data[self.cells[cell].data].regions)
                cell_rows.append(row | self.designs[cell]._asdict())
            if shown := [c for c in cells if not methods or self._aliases[c].keys() & methods]:
                origins = (trial.origin for cell in shown for trial in self.cells[cell].trials)
                self.parts.append(Part(name, unit, shown, caveats(self.plan, origins)))
        cell_table = pl.DataFrame(cell_rows, comparison.CELL_SCHEMA)

        self.folds = self._finished_folds()
        frames = results.read("frames", [*comparison.TRIAL_KEYS, "patient", *self.metrics])
        self.fold_parts = comparison.fold_parts(
            frames, self.folds, cell_table, self.metrics, by_patient=self.average == "patients"
        )
        rows = comparison.compare(self.fold_parts, self.folds, cell_table, self.margins)
        self._rows = rows.rows_by_key(list(comparison.KEYS), named=True, unique=True)
        self._empty_row = dict.fromkeys(rows.columns)
        self.ensembles: dict[tuple[int, str, str, str], float] = {}
        """The scores of averaged folds, under the same keys, if they were asked for."""

    def _table_key(self, number: int) -> tuple[str, str]:
        cell = self.cells[number]
        return joined(cell.test_title, cell.table), self.plan.data[cell.data].unit

    def _chosen_classes(self, wanted: Sequence[str]) -> list[str]:
        known = [name for data in self.plan.data.values() for name in data.scored]
        for data in self.plan.data.values():
            for metric in self.metrics:
                known += METRICS[metric].subjects(data.classes).values()
        wanted = [MEAN if name == "mean" and name not in known else name for name in wanted]
        return _checked("class", wanted, [*known, MEAN])

    def _finished_folds(self) -> pl.DataFrame:
        """Return the rows of those folds in which all seeds have finished."""
        unfinished = [
            (number, trial.method, trial.fold)
            for number, cell in enumerate(self.cells)
            for trial in cell.trials
            if trial.role == "result" and not trial.finished
        ]
        keys = pl.DataFrame(unfinished, {"cell": int, "method": str, "fold": int}, orient="row")
        return self.results.folds.join(keys, on=keys.columns, how="anti", maintain_order="left")

    def methods(self, cell: int) -> list[str]:
        """Those that are shown, the baseline first."""
        shown, baseline = list(self.cells[cell].methods), self.baselines[cell]
        if self._chosen_methods:
            wanted = {baseline, *map(self._aliases[cell].get, self._chosen_methods)}
            shown = [name for name in shown if name in wanted]
        return sorted(shown, key=lambda name: name != baseline)

    def label(self, cell: int, method: str) -> str:
        if method == self.baselines[cell]:
            return self.cells[cell].label(method)
        return self.cells[cell].methods[method].label

    def name(self, cell: int, method: str) -> str:
        """The label, in words that stand alone."""
        varied, label = self.cells[cell].varied, self.cells[cell].methods[method].label
        return label if varied in ("method", "variant") else f"{varied} {label}"

    def marked_name(self, cell: int, method: str) -> str:
        name = self.name(cell, method)
        return f"{name} (baseline)" if method == self.baselines[cell] else name

    def baseline_names(self, cells: Sequence[int]) -> str:
        return " or ".join(unique(self.name(c, base) for c in cells if (base := self.baselines[c])))

    def summary_class(self, cell: int) -> str:
        """The mean of the classes, or the only one."""
        first, *others = self.plan.data[self.cells[cell].data].classes
        return MEAN if others else first

    def subject(self, cell: int, class_name: str, metric: str) -> str:
        """What the metric measures, where it is stored under this class."""
        classes = self.plan.data[self.cells[cell].data].classes
        return METRICS[metric].subjects(classes).get(class_name, class_name)

    def columns(self, cell: int, metrics: Sequence[str]) -> list[tuple[str, str]]:
        """The pairs of a class and a metric that are shown, in the order of their subjects."""
        data = self.plan.data[self.cells[cell].data]
        classes = unique([*data.scored, self.summary_class(cell)])
        if self.chosen_classes == [MEAN]:
            return [(self.summary_class(cell), metric) for metric in metrics]
        scored = [
            (name, metric)
            for name, metric in product(classes, metrics)
            if not (name in data.regions and METRICS[metric].needs_ivus)
        ]
        by_subject = grouped(scored, lambda pair: self.subject(cell, *pair))
        return unique(
            (name, metric)
            for wanted in self.chosen_classes or classes
            for subject, pairs in by_subject.items()
            for name, metric in pairs
            if wanted in (name, subject)
        )

    def score(self, cell: int, method: str, class_name: str, metric: str) -> Score:
        return self._rows.get((cell, method, class_name, metric), self._empty_row) | {
            "cell": cell,
            "method": method,
            "class": class_name,
            "metric": metric,
            "baseline": self.baselines[cell],
            "ensemble": self.ensembles.get((cell, method, class_name, metric)),
            "name": self.name(cell, method),
            "setting": self.cells[cell].setting,
            "unit": self.plan.data[self.cells[cell].data].unit,
            "subject": self.subject(cell, class_name, metric),
        }

    def scores(self, cells: Sequence[int], metric: str) -> list[Score]:
        """Those that are shown and have a value, in the order of a table's rows."""
        return [
            self.score(cell, method, name, metric)
            for cell in cells
            for name, _ in self.columns(cell, [metric])
            for method in self.methods(cell)
            if (cell, method, name, metric) in self._rows
        ]

    @cached_property
    def costs(self) -> dict[tuple[int, str], dict[str, Any]]:
        return method_costs(self.results)

    def folds_of(self, part: Part) -> pl.DataFrame:
        shown = {method for cell in part.cells for method in self.methods(cell)}
        return self.results.folds.filter(
            pl.col("cell").is_in(part.cells), pl.col("method").is_in(shown)
        )

    @property
    def averaged(self) -> str:
        """What counts equally in a mean."""
        nouns = unique(f"{data.noun}s" for data in self.plan.data.values())
        return "patients" if self.average == "patients" else " or ".join(nouns)

    def margin_words(self, unit: str, metrics: Sequence[str]) -> str:
        words = []
        for name in metrics:
            if name in self.margins:
                metric = METRICS[name]
                size = f"{metric.scale * self.margins[name]:g} {metric.difference_unit(unit)}"
                words.append(f"± {size} of {metric.title}")
        return " or ".join(words).replace("± 1 points", "± 1 point")


def _chosen_metrics(wanted: Sequence[str], folds: pl.DataFrame) -> list[str]:
    scored = [m for m in METRICS if m in folds and (folds[m].count() or folds.is_empty())]
    if "all" in wanted:
        return scored
    missing = [name for name in _checked("metric", wanted, list(METRICS)) if name not in scored]
    if not missing:
        return unique(wanted or DEFAULT_METRICS)
    if METRICS[missing[0]].needs_ivus:
        raise InputError(f"the metric '{missing[0]}' needs IVUS data: two classes, lumen and wall")
    raise InputError(
        f"the metric '{missing[0]}' is not among these results; run the study again, which "
        "computes it from the stored masks without training"
    )


def _margins(given: float | Mapping[str, float] | None, first_metric: str) -> dict[str, float]:
    """Convert margins from the units that reports show, such as Dice points, to the metrics'."""
    if given is None:
        return {}
    margins = dict(given) if isinstance(given, Mapping) else {first_metric: given}
    if not all(0 <= margin < math.inf for margin in margins.values()):
        raise InputError("the margin must be a number of 0 or more")
    _checked("metric", list(margins), list(METRICS))
    return {name: margin / METRICS[name].scale for name, margin in margins.items()}


def _checked(kind: str, wanted: Sequence[str], known: list[str]) -> list[str]:
    if unknown := [name for name in wanted if name not in known]:
        remedy = suggest(unknown[0], unique(known))
        raise InputError(f"the {kind} '{unknown[0]}' is unknown; {remedy}")
    return list(wanted)
