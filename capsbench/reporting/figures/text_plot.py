"""A scarcity curve in characters."""

import math
from itertools import cycle, pairwise

from capsbench.reporting.analysis.scarcity import Curve
from capsbench.reporting.analysis.study import Part
from capsbench.reporting.document import Plot

ROWS, COLUMNS = 8, 60
MARKS = "ox+#@%&="
SHARED, UNTRAINED = "*", "?"


def text_plot(part: Part, curve: Curve) -> Plot:
    means = [score["mean"] for line in curve.lines.values() for score in line.values()]
    low, high, sizes = min(means), max(means), curve.sizes

    def column(images: int) -> int:
        return round((COLUMNS - 1) * math.log(images / sizes[0]) / math.log(sizes[-1] / sizes[0]))

    def height(value: float) -> float:
        return (ROWS - 1) * (value - low) / (high - low or 1)

    marks = dict(zip(curve.lines, cycle(MARKS)))
    canvas = [[" "] * COLUMNS for _ in range(ROWS)]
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

    ticks = {0: curve.metric.number(low, part.unit), ROWS - 1: curve.metric.number(high, part.unit)}
    lines = [f"{ticks.get(y, ''):>8} |{''.join(canvas[y])}".rstrip() for y in reversed(range(ROWS))]
    axis = ""
    for images in sizes:
        if (start := 10 + column(images) - len(str(images)) // 2) > len(axis):
            axis = axis.ljust(start) + str(images)
    lines += [f"{'+':>10}{'-' * COLUMNS}", f"{axis} images"]
    legend = [f"{mark} {method}" for method, mark in marks.items()]
    for mark, meaning in {SHARED: "several", UNTRAINED: "untrained"}.items():
        if mark in points.values():
            legend.append(f"{mark} {meaning}")
    title = f"{curve.metric.heading(part.unit)} by training images, {curve.title}"
    return Plot(part.titled(title), lines, "   ".join(legend))
