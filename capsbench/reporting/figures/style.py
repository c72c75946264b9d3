"""What all figures share: colour-blind-safe colours, and text that stays text."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from textwrap import fill
from typing import IO, Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from capsbench.outputs import replacing, signature

# Okabe and Ito's palette. Markers differ too, for print in grey.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")
MARKERS = "os^Dv<>PX"
WIDTH_INCHES = 7.0
# For the scripts that Matplotlib's own font lacks, such as Chinese, on Linux and on macOS.
FALLBACK_FONTS = ("Noto Sans CJK SC", "Arial Unicode MS")
_SETTINGS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,
    "svg.hashsalt": "capsbench",
}


@contextmanager
def styled() -> Iterator[None]:
    installed = font_manager.get_font_names()
    fonts = ["sans-serif", *(name for name in FALLBACK_FONTS if name in installed)]
    with mpl.rc_context(_SETTINGS | {"font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def folded(text: str, width: int) -> str:
    return fill(text, width, break_on_hyphens=False)


def looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    return {
        name: {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
        for index, name in enumerate(dict.fromkeys(names))
    }


def panels(title: str, count: int, height: float, columns: int = 2) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH_INCHES, rows * height + 0.7), layout="constrained")
    figure.suptitle(folded(title, 80))
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def add_key(figure: Figure, entries: Mapping[str, Mapping[str, Any]]) -> None:
    handles = [Line2D([], [], **look) for look in entries.values()]
    # Matplotlib leaves out a label that begins with an underscore.
    labels = [f" {folded(name, 30)}" for name in entries]
    columns = max(1, min(len(labels), 96 // (8 + min(30, max(map(len, labels))))))
    lines = [label.count("\n") + 1 for label in labels]
    tallest = max(map(sum, np.array_split(lines, columns)))
    figure.set_figheight(figure.get_figheight() + 0.19 * (tallest - 1))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)


@styled()
def save_figure(figure: Figure, file: IO[bytes], kind: str, command: str = "report") -> None:
    undated: Any = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind, {})
    figure.savefig(file, format=kind, dpi=150, metadata=undated | {"Creator": signature(command)})


def write_figure(figure: Figure, path: Path, command: str) -> None:
    with replacing(path, command) as draft, draft.open("wb") as file:
        save_figure(figure, file, path.suffix.lower()[1:], command)
