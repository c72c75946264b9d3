"""A report as blocks of plain text, whatever format lays them out."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from capsbench.reporting.scarcity import Curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
    text: str
    quiet: bool = False


class Bullets(NamedTuple):
    items: list[str]


class Command(NamedTuple):
    text: str


class Row(NamedTuple):
    """A row with a single text spans its table."""

    texts: list[str]
    best: int | None = None
    """The column to set in bold."""


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[Row]
    align: str
    """An l or an r for each column."""
    is_appendix: bool = False


class Plot(NamedTuple):
    """A curve drawn in characters, for formats without figures."""

    curve: Curve
    title: str


class Picture(NamedTuple):
    name: str
    """For its files. It never holds a user's text."""
    caption: str
    draw: Callable[[], "Figure"]


Block = Heading | Paragraph | Bullets | Command | Table | Plot | Picture


def printable(text: str) -> str:
    """File names and error messages may hold control characters."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
