"""The commands that take the folder that holds all the studies' results."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from capsbench.cli.output import messages, show

MOST_LISTED = 30

Out = Annotated[
    str,
    Argument(
        metavar="[DIR]", help="The folder or bucket that you gave to `capsbench run` as --out."
    ),
]


def list_studies(out: Out = "runs") -> None:
    """List the studies that have results, and their size on disk."""
    from capsbench.reporting.document import Paragraph, Row, Table
    from capsbench.reporting.formats import terminal
    from capsbench.reporting.wording import megabytes
    from capsbench.store.housekeeping import Contents
    from capsbench.store.location import locate

    contents, rows = Contents(locate(out)), []
    for study in contents.studies:
        trials = [trial for _, trial in study.plan.distinct().values()]
        finished, failed = sum(t.finished for t in trials), sum(bool(t.failure) for t in trials)
        size = megabytes(contents.megabytes(study.keys))
        names = [study.folder.name, study.plan.file, study.plan.profile]
        rows.append(Row([*names, f"{finished:,} of {len(trials):,}", f"{failed:,}", size]))
    header = ["results", "study file", "profile", "trials done", "failed", "size"]
    size = megabytes(contents.megabytes(contents.files))
    total = f"All trials take {size}; studies may share some."
    if unused := contents.megabytes(contents.unused):
        total += f" No study uses {megabytes(unused)} of that, which capsbench clean removes."
    show(terminal.render([Table(f"Studies in {out}", header, rows, "lllrrr"), Paragraph(total)]))


def clean(
    out: Out = "runs",
    yes: Annotated[bool, Option("--yes", help="Remove them without asking.")] = False,
) -> None:
    """Free disk space by removing trials that no study uses any more.

    A study uses only the trials of its latest run, so trials with settings that you have since
    changed are unused. The command lists them, and asks before it removes anything.
    """
    from capsbench.reporting.wording import counted, megabytes
    from capsbench.store.housekeeping import Contents
    from capsbench.store.location import locate

    contents = Contents(locate(out))
    contents.require_idle()
    if not (unused := contents.unused):
        return typer.echo("Every stored trial belongs to a study, so there is nothing to remove.")
    trials = [key for key in unused if contents.store[key].finished]
    typer.echo(
        f"{out} holds {counted(len(trials), 'finished trial')} that no study uses. Removing them, "
        f"with unused checkpoints and logs, frees {megabytes(contents.megabytes(unused))}."
    )
    for key in trials[:MOST_LISTED]:
        typer.echo(f"  {key}  {contents.summary(key)}")
    if len(trials) > MOST_LISTED:
        typer.echo(f"  and {len(trials) - MOST_LISTED:,} more")
    with messages("Stopped. Nothing more was removed."):
        if not (yes or (sys.stdin.isatty() and typer.confirm("Remove them?"))):
            return typer.echo("Nothing was removed. To remove them, add --yes.")
        # A study may have taken some of them into use while the user was being asked.
        contents.remove(sorted(set(unused) & set(Contents(locate(out)).unused)))
    typer.echo("Removed.")
