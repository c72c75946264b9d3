"""A study's report, in any format."""

import os
from collections.abc import Sequence
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import polars as pl
from rich.text import Text

from capsbench.errors import InputError, suggest
from capsbench.files import PathName
from capsbench.outputs import replacing, require_replaceable, signature
from capsbench.reporting.analysis.study import Analysis
from capsbench.reporting.document import Block, Picture, Table
from capsbench.reporting.formats import latex, markdown, terminal
from capsbench.reporting.grouping import unique
from capsbench.reporting.outline import report_blocks
from capsbench.reporting.sources import Sources
from capsbench.reporting.tables import spreadsheet
from capsbench.reporting.tables.paper import paper_tables
from capsbench.store.formats import as_csv

Format = Literal["terminal", "md", "latex", "csv", "html"]
SUFFIXES: dict[str, Format] = {
    ".txt": "terminal",
    ".md": "md",
    ".tex": "latex",
    ".csv": "csv",
    ".html": "html",
    ".htm": "html",
}
# How a report of each format is known from other files, such as a paper that quotes one.
_EARLIER_REPORT: dict[Format, str] = {
    "terminal": r"Reported\s+with\s+capsbench[\s\S]+\ncapsbench run(.* \\\n)*.*\s*\Z"
    r"|\A\s*[^\n]*\. Means\sover\stest[\w\s]+,\s\S+\sthe\sstandard",
    "md": rf"\A<!-- {signature('report')} -->",
    "latex": rf"\A% {signature('report')}",
    "csv": r"\Atable,setting,method,baseline,class,metric,|\Atable,setting,row,",
    "html": rf"\A<!doctype html>\s*<!-- {signature('report')} -->",
}


class Contents(NamedTuple):
    """What a reader asks a report to show."""

    pictures: bool | None = None
    cases: Sequence[str] = ()
    trials: bool = False
    worst: int = 0
    table_only: bool = False
    costs: bool = True


class Report:
    """Prints as the terminal report, and shows as the HTML page in a notebook."""

    def __init__(self, analysis: Analysis, sources: Sources, contents: Contents) -> None:
        if contents.worst < 0:
            raise InputError(f"--worst {contents.worst}: give the number of cases to list")
        if contents.table_only and (contents.worst or contents.cases):
            raise InputError("--table writes only the table; leave out --worst and --case")
        tested = unique(name for split in analysis.plan.splits for name in split.test)
        if unknown := [name for name in contents.cases if name not in tested]:
            raise InputError(f"--case {unknown[0]}: is no test case; {suggest(unknown[0], tested)}")
        self._analysis, self._sources, self._contents = analysis, sources, contents

    @cached_property
    def table(self) -> pl.DataFrame:
        """Every score, gain, interval and cost: what the CSV format holds."""
        return spreadsheet.tidy(self._analysis)

    def _blocks(self, illustrated: bool, trials: bool = False) -> list[Block]:
        contents, illustrate = self._contents, None
        if contents.table_only:
            return list(self._paper_tables())
        if illustrated:
            from capsbench.reporting.figures.gallery import Gallery

            illustrate = Gallery(
                self._analysis, self._sources, contents.pictures, contents.cases
            ).figures
        trials = trials or contents.trials
        return list(report_blocks(self._analysis, illustrate, trials, contents.worst))

    def _paper_tables(self) -> list[Table]:
        return list(paper_tables(self._analysis, self._contents.costs))

    def styled(self) -> Text:
        return terminal.render(self._blocks(illustrated=False))

    def render(self, format: Format = "terminal", figures: PathName | None = None) -> str:
        """Markdown and LaTeX link to the files that `save_figures` writes into `figures`."""
        if format not in get_args(Format):
            raise InputError(
                f"the format '{format}' is unknown; {suggest(format, get_args(Format))}"
            )
        if self._contents.table_only and format in ("latex", "csv"):
            tables = self._paper_tables()
            if format == "latex":
                return latex.fragment(tables)
            return as_csv(spreadsheet.as_printed(tables))
        if format == "html":
            from capsbench.reporting.formats import html

            return html.render(self._blocks(illustrated=True, trials=True))
        if format in ("md", "latex"):
            layout = markdown if format == "md" else latex
            return layout.render(self._blocks(figures is not None), Path(figures or "").as_posix())
        return as_csv(self.table) if format == "csv" else self.styled().plain

    def save(
        self, to: PathName, format: Format | None = None, figures: PathName | None = None
    ) -> None:
        """Write the format that the file's suffix names. With `figures`, write those too."""
        path = Path(to)
        if path.is_dir() or path.suffix.lower() not in ("", *SUFFIXES):
            raise InputError(f"{path}: name a file that ends in {', '.join(SUFFIXES)}")
        format = format or SUFFIXES.get(path.suffix.lower(), "terminal")
        if SUFFIXES.get(path.suffix.lower(), format) != format:
            ending = next((suffix for suffix, kind in SUFFIXES.items() if kind == format), "")
            raise InputError(
                f"{path}: a {format} report is a {ending} file; change the file's ending, or the "
                "format"
            )
        text = self.render(format, os.path.relpath(figures, path.parent) if figures else None)
        require_replaceable(path, "report", _EARLIER_REPORT[format])
        if figures:
            self.save_figures(figures)
        with replacing(path, "report", _EARLIER_REPORT[format]) as draft:
            draft.write_text(text, encoding="utf-8")

    def save_figures(self, folder: PathName) -> list[Path]:
        """Write each figure as PDF and PNG."""
        from capsbench.reporting.figures.style import write_figure

        pictures = (b for b in self._blocks(illustrated=True) if isinstance(b, Picture))
        files = {Path(folder, f"{p.name}.{kind}"): p for p in pictures for kind in ("pdf", "png")}
        for path in files:
            require_replaceable(path, "report")
        for path, picture in files.items():
            write_figure(picture.draw(), path, "report")
        return list(files)

    def __repr__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        # In a frame, so that the page's style stays out of the notebook.
        return f'<iframe srcdoc="{escape(self.render("html"))}" width="100%" height="700"></iframe>'
