"""Scores against the number of training images, and how many the baseline needs to keep up."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from capsbench.config.labels import settings_words
from capsbench.metrics.definitions import METRICS, Metric
from capsbench.reporting.analysis.comparison import BETTER
from capsbench.reporting.analysis.study import Analysis, Part, Score
from capsbench.reporting.grouping import grouped
from capsbench.reporting.wording import joined

POOL_KEYS = ("split.images", "split.patients")


class Curve(NamedTuple):
    """One class's lines, under one value of the rest of the grid."""

    title: str
    metric: Metric
    lines: dict[str, dict[int, Score]]
    """By method and then by images, the baseline first."""

    @property
    def sizes(self) -> list[int]:
        return sorted({images for line in self.lines.values() for images in line})


def curves(analysis: Analysis, part: Part) -> Iterator[Curve]:
    def other_settings(cell: int) -> str:
        grid = analysis.cells[cell].grid
        paths = [key for key in grid if key not in POOL_KEYS and ("." in key or key == "data")]
        return settings_words({path: grid[path] for path in paths})

    def images(score: Score) -> int:
        return analysis.costs[score["cell"], score["method"]]["images"]

    metric = analysis.metrics[0]
    for setting, cells in grouped(part.cells, other_settings).items():
        scores = analysis.scores(cells, metric)
        # Pools of one size but other patients are no points of one line.
        if len({(s["subject"], s["name"], images(s)) for s in scores}) < len(scores):
            continue
        for subject, points in grouped(scores, lambda score: score["subject"]).items():
            lines = {
                name: {images(score): score for score in sorted(line, key=images)}
                for name, line in grouped(points, lambda score: score["name"]).items()
            }
            if len(points) > len(lines):
                yield Curve(joined(subject, setting), METRICS[metric], lines)


def images_to_match(baseline: dict[int, Score], images: int, wanted: Score) -> float | None:
    """Where the baseline's line, straight in log(images), first reaches `wanted`; None if never."""
    sign = 1 if METRICS[wanted["metric"]].higher_is_better else -1
    gaps = {
        size: sign * (wanted["mean"] - score["mean"])
        for size, score in baseline.items()
        if size >= images and not score["fault"]
    }
    for fewer, more in pairwise(gaps):
        if gaps[fewer] > 0 >= gaps[more]:
            return fewer * (more / fewer) ** (gaps[fewer] / (gaps[fewer] - gaps[more]))
    return None


def matching_lines(curve: Curve) -> Iterator[str]:
    points = [point for line in curve.lines.values() for point in line.items()]
    for base_name, baseline in curve.lines.items():
        if any(score["method"] != score["baseline"] for score in baseline.values()):
            continue
        most = max((size for size, score in baseline.items() if not score["fault"]), default=0)
        for images, score in points:
            if (score["gain"] or 0) > 0 and images < most:
                needed = images_to_match(baseline, images, score)
                count = f"about {needed:,.0f}" if needed else f"more than {most:,}"
                rival = f"{score['name']} at {images:,} images"
                if score["verdict"] != BETTER:
                    rival += ", though the difference at that size is not clear"
                yield f"{base_name} needs {count} images to match {rival}."
