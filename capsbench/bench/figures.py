"""Measured figures, and how they are taken and shown."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Figure(NamedTuple):
    group: str
    case: str
    quantity: str
    value: float | None
    unit: str
    fault: str | None = None


def median_seconds(action: Callable[[], object], budget: float = 3.0) -> float:
    """Repeat until `budget` seconds are spent, and at least once."""
    times: list[float] = []
    while sum(times) < budget:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def show(figures: Iterable[Figure]) -> list[Figure]:
    """Print each figure as it arrives, and return them all."""
    shown: list[Figure] = []
    previous = Figure("", "", "", None, "")
    for figure in figures:
        case = "" if (figure.group, figure.case) == (previous.group, previous.case) else figure.case
        if figure.group != previous.group:
            print(f"\n{figure.group}" if shown else figure.group)
        value = figure.value or 0
        number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        result = f"FAILED: {figure.fault}" if figure.fault else f"{number:>9} {figure.unit}"
        print(f"  {case:<26} {figure.quantity:<30} {result}".rstrip(), flush=True)
        shown.append(figure)
        previous = figure
    return shown
