"""Scores against the number of training images, and how many the baseline needs to keep up."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from capsbench.config.labels import settings_words
from capsbench.metrics.definitions import METRICS
from capsbench.reporting.analysis import Analysis, Part, Score
from capsbench.reporting.comparison import BETTER

POOL_KEYS = ("split.images", "split.patients")


class Curve(NamedTuple):
    """One class's lines, under one value of the rest of the grid."""

    title: str
    heading: str
    lines: dict[str, dict[int, Score]]
    """By method and then by images, the baseline first."""


def curves(analysis: Analysis, part: Part) -> Iterator[Curve]:
    metric = analysis.metrics[0]
    families: dict[str, list[int]] = {}
    for cell in part.cells:
        grid = analysis.cells[cell].grid
        rest = {k: v for k, v in grid.items() if k not in POOL_KEYS and ("." in k or k == "data")}
        families.setdefault(json.dumps(rest), []).append(cell)
    for rest_text, cells in families.items():
        by_class: dict[str, dict[str, dict[int, Score]]] = {}
        scores = list(analysis.scores_of(cells, metric)) if len(cells) > 1 else []
        for score in scores:
            cell, method = score["cell"], score["method"]
            line = by_class.setdefault(score["class"], {}).setdefault(
                analysis.name(cell, method), {}
            )
            line[analysis.costs[cell, method]["images"]] = score
        # Pools of one size but other patients are no points of one line.
        if sum(len(line) for lines in by_class.values() for line in lines.values()) < len(scores):
            continue
        for name, lines in by_class.items():
            if any(len(line) > 1 for line in lines.values()):
                title = ", ".join(filter(None, [name, settings_words(json.loads(rest_text))]))
                ordered = {method: dict(sorted(line.items())) for method, line in lines.items()}
                yield Curve(title, METRICS[metric].heading(part.unit), ordered)


def images_to_match(baseline: dict[int, Score], images: int, wanted: Score) -> float | None:
    """Where the baseline's line, straight in log(images), first reaches `wanted`; None if never."""
    sign = 1 if METRICS[wanted["metric"]].higher_is_better else -1
    gaps = [
        (n, sign * (wanted["mean"] - s["mean"]))
        for n, s in baseline.items()
        if n >= images and not s["fault"]
    ]
    for (fewer, behind), (more, later) in pairwise(gaps):
        if behind > 0 >= later:
            return fewer * (more / fewer) ** (behind / (behind - later))
    return None


def matching_lines(curve: Curve) -> Iterator[str]:
    for base_name, baseline in curve.lines.items():
        if not all(score["method"] == score["baseline"] for score in baseline.values()):
            continue
        most = max((n for n, score in baseline.items() if not score["fault"]), default=0)
        for method, line in curve.lines.items():
            for images, score in line.items():
                if (score["gain"] or 0) > 0 and images < most:
                    needed = images_to_match(baseline, images, score)
                    count = f"about {needed:,.0f}" if needed else f"more than {most:,}"
                    doubt = (
                        ""
                        if score["verdict"] == BETTER
                        else ", though the difference at that size is not clear"
                    )
                    rival = f"{method} at {images:,} images{doubt}"
                    yield f"{base_name} needs {count} images to match {rival}."
