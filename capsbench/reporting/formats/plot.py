"""A scarcity curve in characters."""

import math
from itertools import cycle, pairwise

from capsbench.metrics.definitions import METRICS
from capsbench.reporting.scarcity import Curve

ROWS, COLUMNS = 8, 60
MARKS = "ox+#@%&="
SHARED, UNTRAINED = "*", "?"


def plot_lines(curve: Curve) -> list[str]:
    scores = [score for line in curve.lines.values() for score in line.values()]
    sizes = sorted({images for line in curve.lines.values() for images in line})
    low, high = (pick(score["mean"] for score in scores) for pick in (min, max))
    canvas = [[" "] * COLUMNS for _ in range(ROWS)]

    def column(images: int) -> int:
        return round((COLUMNS - 1) * math.log(images / sizes[0]) / math.log(sizes[-1] / sizes[0]))

    def height(value: float) -> float:
        return (ROWS - 1) * (value - low) / (high - low or 1)

    marks = dict(zip(curve.lines, cycle(MARKS)))
    points: dict[tuple[int, int], str] = {}
    for method, line in curve.lines.items():
        places = [(column(images), height(score["mean"])) for images, score in line.items()]
        for (x0, y0), (x1, y1) in pairwise(places):
            for x in range(x0 + 2, x1 - 1, 2):
                canvas[round(y0 + (y1 - y0) * (x - x0) / (x1 - x0))][x] = "."
        for (x, y), score in zip(places, line.values(), strict=True):
            mark = UNTRAINED if score["fault"] else marks[method]
            points[round(y), x] = SHARED if (round(y), x) in points else mark
    for (y, x), mark in points.items():
        canvas[y][x] = mark

    measure, unit = METRICS[scores[0]["metric"]], curve.heading[-2:]
    ticks = {0: measure.number(low, unit), ROWS - 1: measure.number(high, unit)}
    lines = [f"{ticks.get(y, ''):>8} |{''.join(canvas[y])}".rstrip() for y in reversed(range(ROWS))]
    axis = ""
    for images in sizes:
        if (start := 10 + column(images) - len(str(images)) // 2) > len(axis):
            axis = axis.ljust(start) + str(images)
    key = [f"{mark} {method}" for method, mark in marks.items()]
    key += [
        f"{mark} {words}"
        for mark, words in ((SHARED, "several"), (UNTRAINED, "untrained"))
        if mark in points.values()
    ]
    return [*lines, f"{'+':>10}{'-' * COLUMNS}", f"{axis} images", " " * 10 + "   ".join(key)]
