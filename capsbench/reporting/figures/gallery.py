"""Which figures each table gets, and their captions. A crowded one is split into several."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product

from matplotlib.figure import Figure

from capsbench.errors import InputError
from capsbench.reporting.analysis.agreement import agreements
from capsbench.reporting.analysis.importance import importances
from capsbench.reporting.analysis.scarcity import curves
from capsbench.reporting.analysis.study import Analysis, Part
from capsbench.reporting.document import Block, Paragraph, Picture
from capsbench.reporting.figures import charts, overlays, scatter
from capsbench.reporting.grouping import pages, unique
from capsbench.reporting.sources import Sources
from capsbench.reporting.tables.tuning import tuned_methods
from capsbench.reporting.wording import tagged

MOST_CELLS, MOST_ROWS, MOST_LINES, MOST_PANELS = 12, 20, 6, 4
CAPTIONS = {
    "scarcity": "Mean scores, with 95% intervals over patients and folds. An open mark is a method "
    "that has not learned or is still improving",
    "forest": "Differences from the baseline, with 95% intervals. Right of zero is better. A "
    "filled mark has a verdict: better, worse or equivalent",
    "patients": "Each dot is one test patient, averaged over folds. Right of zero, the method "
    "beats the baseline",
    "learning": "Validation Dice, averaged over classes, with one line per trial",
    "loss": "Training loss, with one line per trial; different losses are not comparable",
    "cost": "Mean scores, with their standard deviation over folds, against what one network "
    "costs. An open mark is a method that has not learned or is still improving",
    "agreement": "Predicted minus true size, against the mean of the two. Each dot is one fold's "
    "prediction for one case",
    "search": "The share of the variance in validation Dice that each setting explains, and each "
    "fold's candidates. In a search, all are shown after their first, shortened training",
    "contours": "The same test cases for every method. Of a volume, one slice is shown, with the "
    "Dice of the whole",
}
_OF_SEVERAL_CELLS = ("scarcity", "forest", "patients", "learning", "loss")

Drawing = tuple[str, Callable[[], Figure]]
"""A kind of figure, and what draws it."""


class Gallery:
    """`pictures` says whether frames are shown; by default, simulated ones and named `cases`."""

    def __init__(
        self, analysis: Analysis, sources: Sources, pictures: bool | None, cases: Sequence[str]
    ) -> None:
        self._analysis, self._sources, self._cases = analysis, sources, cases
        self._pictures = True if cases and pictures is None else pictures

    def figures(self, number: int) -> Iterator[Block]:
        """Of the part with that number."""
        analysis, part = self._analysis, self._analysis.parts[number]
        finished = [cell for cell in part.cells if analysis.scores([cell], analysis.metrics[0])]
        cells = finished[:MOST_CELLS]
        drawings = [*self._of_all_cells(part, cells), *self._of_one_cell(part, cells)]
        try:
            drawings += self._contours(part, cells)
        except InputError as error:
            if self._pictures:
                raise
            yield Paragraph(f"No frames are shown: {error}.", quiet=True)
        counts: Counter[str] = Counter()
        for kind, draw in drawings:
            counts[kind] += 1
            name = f"{kind}-{number + 1}" + (f"-{counts[kind]}" if counts[kind] > 1 else "")
            caption = f"{tagged(CAPTIONS[kind], part.tags)}."
            if len(finished) > MOST_CELLS and kind in _OF_SEVERAL_CELLS:
                caption += f" The first {MOST_CELLS} settings are shown."
            yield Picture(name, caption, cache(draw))

    def _of_all_cells(self, part: Part, cells: list[int]) -> Iterator[Drawing]:
        analysis, keys = self._analysis, self._keys(cells)
        if found := list(curves(analysis, part))[:MOST_CELLS]:
            yield from (
                ("scarcity", partial(charts.scarcity, part, found, names)) for names in keys
            )
        scores = analysis.scores(cells, analysis.metrics[0])
        rivals = [score for score in scores if score["baseline"] not in (None, score["method"])]
        rows = pages(unique((score["cell"], score["method"]) for score in rivals), MOST_ROWS)
        subjects = pages(unique(score["subject"] for score in rivals), MOST_PANELS)
        charts_of_gains = {"forest": charts.forest, "patients": charts.patients}
        for (kind, draw), page, columns in product(charts_of_gains.items(), rows, subjects):
            shown = [
                score
                for score in rivals
                if (score["cell"], score["method"]) in page and score["subject"] in columns
            ]
            if any(score["gain"] is not None for score in shown):
                yield kind, partial(draw, analysis, part, shown)
        for (kind, column), names in product(
            {"learning": "validation_dice", "loss": "loss"}.items(), keys
        ):
            yield kind, partial(charts.learning, analysis, part, cells, column, names)

    def _keys(self, cells: list[int]) -> list[dict[str, str]]:
        """For each figure of lines, its methods' names and labels. Each has the baseline."""
        analysis = self._analysis
        methods = [(cell, method) for cell in cells for method in analysis.methods(cell)]
        labels = {analysis.name(*each): analysis.marked_name(*each) for each in methods}
        bases = [name for name, label in labels.items() if label != name]
        others = pages([name for name in labels if name not in bases], MOST_LINES) or [[]]
        return [{name: labels[name] for name in (*bases, *page)} for page in others if labels]

    def _of_one_cell(self, part: Part, cells: list[int]) -> Iterator[Drawing]:
        """These show a table's last cell, which in a scarcity study has the most data."""
        analysis, metric = self._analysis, self._analysis.metrics[0]
        for cell in cells[-1:]:
            trained = [m for m in analysis.methods(cell) if analysis.costs[cell, m]["seconds"]]
            means = (analysis.score(cell, m, analysis.summary_class(cell), metric) for m in trained)
            if sum(score["mean"] is not None for score in means) > 1:
                yield "cost", partial(scatter.cost, analysis, part, cell)
            found = agreements(analysis, part._replace(cells=[cell]))
            methods, subjects = unique(a.method for a in found), unique(a.subject for a in found)
            for rows, columns in product(
                pages(methods, MOST_PANELS), pages(subjects[:MOST_CELLS], MOST_PANELS)
            ):
                shown = [each for each in found if each.method in rows and each.subject in columns]
                yield "agreement", partial(scatter.bland_altman, analysis, part, shown)
        for method, cell in {m: cell for cell, m in tuned_methods(analysis, part)}.items():
            if importances(analysis.cells[cell], method):
                yield "search", partial(scatter.search, analysis, part, cell, method)

    def _contours(self, part: Part, cells: list[int]) -> Iterator[Drawing]:
        analysis = self._analysis
        for cell in filter(self._shows_frames, cells):
            if cases := overlays.shown_cases(analysis, cell, self._cases):
                dataset = self._sources.dataset(analysis.cells[cell].data)
                draw = partial(overlays.contours, analysis, part, cell, dataset)
                rows = pages(list(cases.items()), MOST_PANELS)
                columns = pages(analysis.methods(cell), MOST_PANELS)
                yield from (("contours", partial(draw, *page)) for page in product(rows, columns))
                return

    def _shows_frames(self, number: int) -> bool:
        cell = self._analysis.cells[number]
        if any(key.startswith("by.") for key in cell.grid):
            return False
        is_simulated = self._analysis.plan.data[cell.data].origin == "simulated"
        return is_simulated if self._pictures is None else self._pictures
