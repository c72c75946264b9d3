"""A report as blocks of plain text, whatever format lays them out."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from capsbench.reporting.grouping import grouped
from capsbench.reporting.wording import joined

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


class Bold(str):
    """A table's best value."""


class Row(NamedTuple):
    texts: list[str]
    group: str = ""
    """The heading that it shares with its neighbours."""


class Table(NamedTuple):
    caption: str
    header: list[str]
    rows: list[Row]
    align: str
    """An l or an r for each column."""
    is_appendix: bool = False
    note: str = ""
    above: Sequence[list[str]] = ()
    """Rows over the header, in which equal neighbours are one heading."""
    label: str = ""
    """For LaTeX's references. It holds no special character."""

    @property
    def flat_header(self) -> list[str]:
        columns = zip(*self.above, self.header, strict=True)
        return [joined(*texts, separator=" ") for texts in columns]

    @property
    def groups(self) -> dict[str, list[Row]]:
        return grouped(self.rows, lambda row: row.group)

    def select(self, columns: Sequence[int]) -> "Table":
        return self._replace(
            header=[self.header[i] for i in columns],
            rows=[Row([texts[i] for i in columns], group) for texts, group in self.rows],
            align="".join(self.align[i] for i in columns),
            above=[[texts[i] for i in columns] for texts in self.above],
        )


class Plot(NamedTuple):
    """A chart drawn in characters, for formats without figures."""

    title: str
    drawing: list[str]
    legend: str
    """Apart from the drawing, since it holds users' names."""


class Picture(NamedTuple):
    name: str
    """For its files. It never holds a user's text."""
    caption: str
    draw: Callable[[], "Figure"]


Block = Heading | Paragraph | Bullets | Command | Table | Plot | Picture


def printable(text: str) -> str:
    """File names and error messages may hold control characters."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
