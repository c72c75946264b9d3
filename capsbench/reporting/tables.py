"""A report's tables as rows of text, whatever lays them out."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import polars as pl

from capsbench.reporting.comparison import gains, summarise
from capsbench.reporting.wording import Resolved, cell_labels
from capsbench.study.published import paper

HEADINGS = {"dice": "Dice %", "hd": "HD {unit}", "ahd": "AHD {unit}"}

Key = tuple[int, str, str, str]
"""Cell, method, class and metric."""


class Row(NamedTuple):
    """The class, the method, and then the values."""

    texts: list[str]
    kind: Literal["header", "scores", "change"]


class Tables:
    def __init__(self, study: Resolved, folds: pl.DataFrame) -> None:
        self._study = study
        self._scores = {row[:4]: row[4:] for row in summarise(folds).iter_rows()}
        self._gains = {row[:4]: row[4:] for row in gains(folds).iter_rows()}
        self._published = {
            (number, method, value["class"], value["metric"]): value
            for number, cell in enumerate(study["cells"])
            for method, values in cell["published"].items()
            for value in values
            if value["class"] in study["data"][cell["data"]]["classes"]
        }
        self._published_cells = {key[0] for key in self._published}

    def _unit(self, number: int) -> str:
        return self._study["data"][self._study["cells"][number]["data"]]["unit"]

    def _rows(
        self,
        number: int,
        headings: dict[str, str],
        value: Callable[[Key], str],
        change: Callable[[Key], str | None],
        change_name: str,
    ) -> Iterator[Row]:
        cell = self._study["cells"][number]
        yield Row(["class", cell["varied"], *headings.values()], "header")
        # The baseline comes first, and each change stands below the method that it is for.
        methods = sorted(cell["methods"], key=lambda method: method != cell["baseline"])
        for name in self._study["data"][cell["data"]]["classes"]:
            for index, method in enumerate(methods):
                keys = [(number, method, name, metric) for metric in headings]
                yield Row(
                    ["" if index else name, cell["methods"][method], *map(value, keys)], "scores"
                )
                if any(changes := [*map(change, keys)]):
                    yield Row(
                        ["", f"  {change_name}", *(text or "-" for text in changes)], "change"
                    )

    def measured(self, number: int) -> list[Row]:
        unit = self._unit(number)

        def value(key: Key) -> str:
            return _mean_and_sd(self._scores.get(key, ()), key[3], unit)

        def change(key: Key) -> str | None:
            gain, withheld = self._gains.get(key, (None, None))
            return withheld if gain is None else f"{gain:+z.1%}"

        headings = {metric: text.format(unit=unit) for metric, text in HEADINGS.items()}
        return list(self._rows(number, headings, value, change, "gain"))

    def published(self, number: int) -> list[Row]:
        """The paper's values for the same networks; empty where the study names none."""
        if number not in self._published_cells:
            return []
        cell = self._study["cells"][number]
        units = {v["metric"]: v["unit"] for values in cell["published"].values() for v in values}

        def value(key: Key) -> str:
            found = self._published.get(key)
            return (
                _mean_and_sd((found["mean"], found["sd"]), key[3], found["unit"]) if found else "-"
            )

        def change(key: Key) -> str | None:
            found, (mean, *_) = self._published.get(key), self._scores.get(key, (None,))
            if not found or mean is None or cell_labels(self._study, cell):
                return None
            same_unit = found["unit"] in (None, self._unit(number))
            return _number(mean - found["mean"], key[3], found["unit"], "+") if same_unit else None

        headings = {m: text.format(unit=units[m]) for m, text in HEADINGS.items() if m in units}
        header, *rows = self._rows(number, headings, value, change, "ours minus")
        return [Row(["", "", *["published"] * len(headings)], "scores"), header, *rows]

    def legend(self) -> Iterator[str]:
        yield (
            "Means over test frames, then mean ± SD over folds. HD is the Hausdorff distance and "
            "AHD the average one, between filled regions."
        ) + (
            " A gain is the relative improvement over the table's first row; above zero is better. "
            "The folds share one test set, so neither their spread nor a gain shows that a "
            "difference is significant."
        ) * bool(self._gains)
        if tables := sorted({value["table"] for value in self._published.values()}):
            slips = (slip["text"] for slip in paper()["slips"] if set(slip["tables"]) & set(tables))
            yield (
                f"Published: table{'s' * (len(tables) > 1)} {', '.join(map(str, tables))} of "
                f"{paper()['citation']}, on the challenge's data after 200 epochs at 256 x 256. "
                "A difference is shown only for "
                f"a full run on real data. {' '.join(slips)}"
            ).strip()


def _number(value: float, metric: str, unit: str, sign: str = "") -> str:
    scale, decimals = (100, 2) if metric == "dice" else (1, 3 if unit == "mm" else 2)
    return f"{scale * value:{sign}.{decimals}f}"


def _mean_and_sd(values: tuple[Any, ...], metric: str, unit: str) -> str:
    return " ± ".join(_number(value, metric, unit) for value in values if value is not None) or "-"
