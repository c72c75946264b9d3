"""The methods' ranks across datasets, and how often they hold when patients are resampled."""

from collections.abc import Iterator

import numpy as np

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis.comparison import RESAMPLES, resampled_means
from capsbench.reporting.analysis.study import Analysis
from capsbench.reporting.document import Row, Table
from capsbench.reporting.grouping import grouped
from capsbench.reporting.wording import caveats, joined, tagged

NOTE = (
    "Methods are ranked by their mean over classes. 'Holds' says how often a method kept its place "
    f"in {RESAMPLES:,} random resamples of the test patients. It does not allow for chance in "
    "training."
)
UNTRAINED_NOTE = " (?) marks a method that has not learned, or is still improving, on some dataset."


def ranking_tables(analysis: Analysis) -> Iterator[Table]:
    """One for each table and setting that several datasets share."""
    cells, metric = analysis.cells, analysis.metrics[0]
    ranked = [n for n, cell in enumerate(cells) if cell.dataset and not cell.further_test]
    for rivals in grouped(ranked, lambda n: (cells[n].table, cells[n].setting)).values():
        untrained = {}
        for method in analysis.methods(rivals[0]):
            if all(method in cells[cell].methods for cell in rivals):
                scores = [
                    analysis.score(c, method, analysis.summary_class(c), metric) for c in rivals
                ]
                if all(score["mean"] is not None for score in scores):
                    untrained[method] = any(score["fault"] for score in scores)
        if len(rivals) > 1 and len(untrained) > 1:
            yield _table(analysis, rivals, untrained)


def _table(analysis: Analysis, cells: list[int], untrained: dict[str, bool]) -> Table:
    """`untrained` has an entry for each method to rank."""
    # Slow to import, and most reports rank nothing.
    from scipy.stats import rankdata

    metric, methods, random = analysis.metrics[0], list(untrained), np.random.default_rng(0)
    means = []
    for cell in cells:
        keys = {"cell": cell, "metric": metric, "class": analysis.summary_class(cell)}
        means.append(resampled_means(analysis.fold_parts.filter(**keys), methods, random))
    sign = -1 if METRICS[metric].higher_is_better else 1
    # By dataset, resample and method. The first resample is the data as it is.
    ranks = rankdata(sign * np.stack(means), axis=2)
    mean_ranks = ranks.mean(0)
    places = rankdata(mean_ranks, "min", axis=1)
    holds = np.mean(places[1:] == places[0], axis=0)
    rows = []
    for index in np.argsort(mean_ranks[0], kind="stable"):
        name = analysis.name(cells[0], methods[index])
        if untrained[methods[index]]:
            name += " (?)"
        overall = [f"{mean_ranks[0, index]:.2f}", str(places[0, index]), f"{holds[index]:.0%}"]
        rows.append(Row([name, *(f"{rank:g}" for rank in ranks[:, 0, index]), *overall]))

    datasets, title = [analysis.cells[cell] for cell in cells], METRICS[metric].title
    caption = joined(f"Ranking across datasets by {title}", datasets[0].table, datasets[0].setting)
    tags = caveats(analysis.plan, (analysis.plan.data[cell.data].origin for cell in datasets))
    header = ["method", *(cell.dataset for cell in datasets), "mean rank", "place", "holds"]
    note = NOTE + UNTRAINED_NOTE if any(untrained.values()) else NOTE
    return Table(tagged(caption, tags), header, rows, "l".ljust(len(header), "r"), note=note)
