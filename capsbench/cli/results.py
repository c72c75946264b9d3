"""The commands that take a study's results folder."""

import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from capsbench.cli.output import messages, show
from capsbench.errors import InputError

FOLLOW_SECONDS = 10

Folder = Annotated[str, Argument(metavar="DIR/NAME", help="A study's results folder.")]


class Format(StrEnum):
    terminal = "terminal"


def status(
    folder: Folder,
    follow: Annotated[bool, Option("--follow", help="Go on until no trial is left.")] = False,
) -> None:
    """Show a study's progress and failures, from the stored files."""
    from capsbench.reporting.status import read_status
    from capsbench.store.location import locate

    with messages():
        while True:
            now = read_status(locate(folder))
            typer.echo("\n".join(now.lines))
            if now.is_over or not follow:
                raise typer.Exit(int(now.has_failures))
            time.sleep(FOLLOW_SECONDS)
            typer.echo()


def report(
    folder: Folder,
    format: Annotated[Format, Option(help="How to lay the report out.")] = Format.terminal,
    to: Annotated[Path | None, Option(metavar="FILE", help="Write it here instead.")] = None,
) -> None:
    """Print a study's report again, from its stored tables."""
    from capsbench.reporting.terminal import render_report
    from capsbench.store.location import locate
    from capsbench.store.results import Results

    with messages():
        text = render_report(Results.open(locate(folder)))
        if to is None:
            show(text)
        elif to.suffix not in ("", ".txt"):
            raise InputError(f"{to}: a terminal report is plain text; name a .txt file")
        else:
            to.parent.mkdir(parents=True, exist_ok=True)
            to.write_text(text.plain, encoding="utf-8")
