"""The commands that take a study file."""

import sys
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from capsbench.cli.options import (
    Address,
    Cpus,
    Data,
    Estimates,
    Gpus,
    Out,
    Profile,
    ProfileOption,
    RetryFailed,
    Service,
    StudyFile,
    SubmittedFrom,
    Wait,
    Workers,
    bindings,
)
from capsbench.cli.output import messages, show, warn
from capsbench.errors import InputError

if TYPE_CHECKING:
    from capsbench.execution.runner import Request, Runner


def run(
    study: StudyFile,
    data: Data = None,
    out: Out = "runs",
    profile: ProfileOption = None,
    address: Address = None,
    gpus: Gpus = None,
    cpus: Cpus = None,
    workers: Workers = 1,
    wait: Wait = 0,
    retry_failed: RetryFailed = False,
    estimate: Estimates = True,
    detach: Annotated[
        bool,
        Option(
            "--detach",
            help="When submitting a job, return once it has checked the study and its data, "
            "instead of following its output.",
        ),
    ] = False,
    debug: Annotated[
        bool, Option("--debug", help="Run one trial in this process, so that breakpoint() works.")
    ] = False,
    track: Annotated[
        Service | None,
        Option(help="Send each trial's loss and validation Dice to this tool, as live curves."),
    ] = None,
    submitted_from: SubmittedFrom = None,
) -> None:
    """Train and test a study's methods, and print the results.

    Finished trials are stored and reused. To resume a study that was interrupted, or to extend one
    that you have edited, run the same command again.
    """
    from capsbench.cli.progress import RunView
    from capsbench.execution.events import FOLLOW_WITH
    from capsbench.execution.runner import TrialsFailedError
    from capsbench.reporting.analysis.study import Analysis
    from capsbench.reporting.formats import terminal
    from capsbench.reporting.outline import summary_blocks

    def announce(folder: object) -> None:
        if submitted_from:
            typer.echo(f"{FOLLOW_WITH}capsbench status {quote(str(folder))} --follow", err=True)

    with messages("Stopped. Run the same command again to resume."):
        wanted = address, gpus, cpus, workers, wait
        request = _request(study, data, out, profile, retry_failed, submitted_from, *wanted)
        request = replace(request, track=track.value if track else None)
        if debug:
            return _debug(request)
        if request.resources.submits:
            _submit(request, ["run", *["--no-estimate"] * (not estimate)], detach)
        if detach:
            raise InputError(
                "--detach only applies when submitting a job; add --address http://HOST:PORT, or "
                "leave out --detach"
            )
        if tracking := (runner := _runner(request)).tracking:
            typer.echo(f"Curves go to {tracking.service}: {tracking.place}", err=True)
        try:
            results, status = runner.run(RunView(estimate).watch, on_start=announce), 0
        except TrialsFailedError as error:
            results, status = error.results, 1
        show(terminal.render(summary_blocks(Analysis(results))))
        if results.folder.name != results.plan.name:
            taken = request.out / results.plan.name
            typer.echo(
                f"\n{taken} holds other results, so these were written to {results.folder}.",
                err=True,
            )
        folder = quote(str(results.folder))
        logs = f"Tracebacks and output: capsbench logs {folder}\n" * status
        typer.echo(
            f"\n{logs}Full report: capsbench report {folder}\nTables: {results.folder}", err=True
        )
    raise typer.Exit(status)


def plan(
    study: StudyFile,
    data: Data = None,
    out: Out = "runs",
    profile: ProfileOption = None,
    address: Address = None,
    gpus: Gpus = None,
    cpus: Cpus = None,
    workers: Workers = 1,
    wait: Wait = 0,
    retry_failed: RetryFailed = False,
    estimate: Estimates = True,
    as_json: Annotated[
        bool,
        Option(
            "--json",
            help="Print every trial as JSON, with its training, validation and test images.",
        ),
    ] = False,
    submitted_from: SubmittedFrom = None,
) -> None:
    """Show what a study would train, and how long that would take.

    It lists the trials, how the data is split, and which trials have already finished. It writes
    nothing under --out.
    """
    from textwrap import fill

    from capsbench.cli.progress import estimate_line
    from capsbench.planning.listing import trial_list_json
    from capsbench.reporting.formats import terminal
    from capsbench.reporting.outline import plan_blocks

    with messages():
        wanted = address, gpus, cpus, workers, wait
        request = _request(study, data, out, profile, retry_failed, submitted_from, *wanted)
        if request.resources.submits:
            _submit(
                request, ["plan", *["--no-estimate"] * (not estimate), *["--json"] * as_json], False
            )
        runner = _runner(request)
        planned = runner.plan()
        if as_json:
            sys.stdout.writelines(trial_list_json(planned.plan))
            return
        show(terminal.render(plan_blocks(planned.plan)))
        with runner.cluster() as cluster:
            if estimate and (line := estimate_line(planned, cluster)):
                typer.echo(f"\n{fill(line, 80)}")


def studies(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Print or copy this study.")
    ] = None,
    to: Annotated[
        Path | None,
        Option(metavar="FILE", help="Copy the study to this file, so that you can edit it."),
    ] = None,
) -> None:
    """List the example studies that come with capsbench, or copy one."""
    from textwrap import fill

    from capsbench.config.shipped import question, shipped_studies, shipped_study

    with messages():
        if name is None and to is None:
            for each, path in shipped_studies().items():
                typer.echo(fill(f"{each:<16}{question(path)}", 80, subsequent_indent=" " * 16))
            return
        text = shipped_study(name or "").read_text(encoding="utf-8")
        if to is None:
            return typer.echo(text, nl=False)
        to = to / f"{name}.yaml" if to.is_dir() else to
        if to.exists():
            raise InputError(f"{to}: already exists; name another file")
        to.write_text(text, encoding="utf-8")
        typer.echo(f"Wrote {to}")


def schema() -> None:
    """Print the JSON Schema with which editors check study files."""
    from capsbench.config.schema import schema_text

    typer.echo(schema_text(), nl=False)


def _request(
    study: str,
    data: list[str] | None,
    out: str,
    profile: Profile | None,
    retry_failed: bool,
    submitted_from: Path | None,
    *wanted: Any,
) -> "Request":
    from capsbench.execution.resources import Resources
    from capsbench.execution.runner import Request

    chosen = profile.value if profile else None
    return Request.of(
        study, bindings(data), out, chosen, Resources(*wanted), retry_failed, submitted_from
    )


def _runner(request: "Request") -> "Runner":
    from capsbench.cli.waiting import track, waiting
    from capsbench.execution.runner import Runner

    with waiting("Checking the study and its data"):
        return Runner(request, track, warn)


def _debug(request: "Request") -> None:
    import traceback

    from capsbench.cli.progress import RunView
    from capsbench.execution.runner import Runner

    if request.resources.address or request.resources.workers > 1 or request.track:
        raise InputError("--debug runs without Ray; leave out --address, --workers and --track")
    try:
        runner = Runner(replace(request, retry_failed=True), warn=warn)
        has_run = runner.debug(RunView(estimates=False, is_live=False).watch)
    except InputError as error:
        # The first check of a user's code sums an error up in one line.
        for cause in filter(None, [getattr(error.__context__, "__cause__", None)]):
            traceback.print_exception(cause)
        raise
    ending = "Leave out --debug to run the rest." if has_run else "No trial is left to run."
    typer.echo(ending, err=True)


def _submit(request: "Request", command: list[str], detach: bool) -> None:
    from capsbench.execution.cluster.submit import submit

    with messages(
        "Disconnected. If the job was already submitted, it keeps running on the cluster."
    ):
        raise typer.Exit(submit(request, command, detach, _relay))


def _relay(line: str, is_output: bool) -> None:
    typer.echo(line, nl=False, err=not is_output)
