"""The commands that take a study's results folder."""

import time
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from capsbench.cli.options import Data, Folder, bindings
from capsbench.cli.output import inform, show

FOLLOW_SECONDS, PATIENCE_SECONDS = 10, 600


def status(
    folder: Folder,
    follow: Annotated[
        bool,
        Option(
            "--follow",
            help="Keep printing until the study ends, or no run has worked on it for 10 minutes.",
        ),
    ] = False,
) -> None:
    """Show a study's progress, and which trials failed."""
    from capsbench.reporting.status import has_status, read_status
    from capsbench.store.location import locate

    location, deadline = locate(folder), time.monotonic() + PATIENCE_SECONDS
    if follow and not has_status(location):
        inform(f"Waiting for a run to start in {location}")
        while time.monotonic() < deadline and not has_status(location):
            time.sleep(1)
    while True:
        current = read_status(location)
        typer.echo("\n".join(current.lines))
        if current.is_active:
            deadline = time.monotonic() + PATIENCE_SECONDS
        if not follow or current.is_over or time.monotonic() > deadline:
            raise typer.Exit(1 if current.has_failures else 0)
        time.sleep(FOLLOW_SECONDS)
        typer.echo()


def logs(
    folder: Folder,
    trial: Annotated[
        str | None,
        Argument(
            metavar="[TRIAL]",
            help="A method's name, or the start of a trial's id. By default, the trials that "
            "failed, or all if none did.",
        ),
    ] = None,
) -> None:
    """Show what trials printed, and their tracebacks."""
    from capsbench.reporting.status import log_lines
    from capsbench.store.location import locate

    typer.echo("\n".join(log_lines(locate(folder), trial)))


def report(
    folder: Folder,
    format: Annotated[
        Literal["terminal", "md", "latex", "csv", "html"] | None,
        Option(help="By default it follows the ending of --to's file, or else is terminal."),
    ] = None,
    to: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the report to this file instead of printing it."),
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="The metrics to show, such as dice,hd95, or all. The findings are based on the "
            "first.",
        ),
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option("--class", metavar="NAME", help="Show only this class. May be repeated."),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="METHOD",
            help="Compare the other methods with this one, instead of the study's baseline.",
        ),
    ] = None,
    figures: Annotated[
        Path | None, Option(metavar="FOLDER", help="Write the figures here, as PDF and PNG.")
    ] = None,
    pictures: Annotated[
        bool | None,
        Option(
            help="Include test images with their contours. By default this is done only for "
            "simulated data, so that no patient's image is shared by accident."
        ),
    ] = None,
    data: Data = None,
    trials: Annotated[bool, Option("--trials", help="Also list every trial, with its id.")] = False,
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="NAME",
            help="Show only this method and the baseline. May be repeated.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        Option(
            metavar="COLUMN", help="Show results separately for each value of this manifest column."
        ),
    ] = None,
    margin: Annotated[
        float | None,
        Option(
            help="The largest difference in the first metric at which two methods count as "
            "equivalent. By default, the study's margin, or 1 Dice point."
        ),
    ] = None,
    average: Annotated[
        str | None,
        Option(
            metavar="frames|patients",
            help="Whether each frame or each patient counts equally in the mean scores.",
        ),
    ] = None,
    table: Annotated[
        bool,
        Option(
            "--table",
            help="Write only a compact table for a paper. In LaTeX, it is a fragment to \\input.",
        ),
    ] = False,
    costs: Annotated[
        bool, Option(help="Whether --table has columns for parameters, FLOPs and times.")
    ] = True,
    ensemble: Annotated[
        bool,
        Option(
            "--ensemble",
            help="Also show the score of each method's averaged folds, which is what `predict` "
            "uses. This reads the data, and the first time runs the networks.",
        ),
    ] = False,
    worst: Annotated[int, Option(metavar="N", min=0, help="List each method's N worst cases.")] = 0,
    cases: Annotated[
        list[str] | None,
        Option(
            "--case",
            metavar="NAME",
            help="Show this test case in the figure of contours. May be repeated.",
        ),
    ] = None,
) -> None:
    """Show a study's results, or save them as a document or table.

    It reads the stored results and trains nothing, so it also works while the study is running.
    """
    from capsbench import api

    document = api.report(
        folder,
        metrics=[name.strip() for names in metric or [] for name in names.split(",")],
        classes=classes or [],
        baseline=baseline,
        pictures=pictures,
        data=bindings(data),
        trials=trials,
        methods=methods or [],
        by=by,
        margin=margin,
        average=average,
        table=table,
        costs=costs,
        ensemble=ensemble,
        worst=worst,
        cases=cases or [],
    )
    if to:
        return document.save(to, format, figures)
    if figures:
        document.save_figures(figures)
    if format is None or format == "terminal":
        return show(document.styled())
    typer.echo(document.render(format, figures), nl=False)
