"""The commands that take a study file."""

import sys
from dataclasses import replace
from pathlib import Path
from shlex import quote
from textwrap import fill
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from capsbench.cli import options
from capsbench.cli.output import inform, messages, show, warn
from capsbench.errors import InputError

if TYPE_CHECKING:
    from capsbench.execution.runner import Request, Runner


def run(
    study: options.StudyFile,
    data: options.Data = None,
    out: options.Out = "runs",
    profile: options.Profile = None,
    settings: options.Settings = None,
    methods: options.Methods = None,
    address: options.Address = None,
    gpus: options.Gpus = None,
    cpus: options.Cpus = None,
    workers: options.Workers = 1,
    wait: options.Wait = 0,
    retry_failed: options.RetryFailed = False,
    estimate: options.Estimate = True,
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
        Literal["tensorboard", "mlflow", "wandb"] | None,
        Option(help="Send each trial's loss and validation Dice to this tool, as live curves."),
    ] = None,
    submitted_from: options.SubmittedFrom = None,
) -> None:
    """Train and test a study's methods, and print the results.

    Finished trials are stored and reused. To resume a study that was interrupted, or to extend one
    that you have edited, run the same command again.
    """
    from capsbench.config.command_line import Overrides
    from capsbench.execution.resources import Resources
    from capsbench.execution.runner import Request

    bound, resources = options.bindings(data), Resources(address, gpus, cpus, workers, wait)
    overrides = Overrides(tuple(settings or ()), tuple(methods or ()))
    request = Request.of(
        study, bound, out, profile, resources, retry_failed, submitted_from, track, overrides
    )
    with messages("Stopped. Run the same command again to resume."):
        if debug:
            _debug(request)
        elif resources.submits:
            _submit(request, ["run"], estimate, detach)
        elif detach:
            raise InputError(
                "--detach only applies when submitting a job; add --address http://HOST:PORT, or "
                "leave out --detach"
            )
        else:
            _train(request, estimate)


def plan(
    study: options.StudyFile,
    data: options.Data = None,
    out: options.Out = "runs",
    profile: options.Profile = None,
    settings: options.Settings = None,
    methods: options.Methods = None,
    address: options.Address = None,
    gpus: options.Gpus = None,
    cpus: options.Cpus = None,
    workers: options.Workers = 1,
    wait: options.Wait = 0,
    retry_failed: options.RetryFailed = False,
    estimate: options.Estimate = True,
    as_json: Annotated[
        bool,
        Option(
            "--json",
            help="Print every trial as JSON, with its training, validation and test images.",
        ),
    ] = False,
    submitted_from: options.SubmittedFrom = None,
) -> None:
    """Show what a study would train, and how long that would take.

    It lists the trials, how the data is split, and which trials have already finished. It writes
    nothing under --out.
    """
    from capsbench.cli.progress import estimate_line
    from capsbench.config.command_line import Overrides
    from capsbench.execution.resources import Resources
    from capsbench.execution.runner import Request
    from capsbench.planning.listing import trial_list_json
    from capsbench.reporting.formats import terminal
    from capsbench.reporting.outline import plan_blocks

    bound, resources = options.bindings(data), Resources(address, gpus, cpus, workers, wait)
    overrides = Overrides(tuple(settings or ()), tuple(methods or ()))
    request = Request.of(
        study, bound, out, profile, resources, retry_failed, submitted_from, None, overrides
    )
    if resources.submits:
        _submit(request, ["plan", "--json"] if as_json else ["plan"], estimate)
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
    from capsbench.config.shipped import question, shipped_studies, shipped_study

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


def _runner(request: "Request") -> "Runner":
    from capsbench.cli.waiting import track, waiting
    from capsbench.execution.runner import Runner

    with waiting("Checking the study and its data"):
        return Runner(request, track, warn)


def _train(request: "Request", estimate: bool) -> None:
    from capsbench.cli.progress import RunView
    from capsbench.execution.events import FOLLOW_WITH
    from capsbench.execution.runner import TrialsFailedError
    from capsbench.reporting.analysis.study import Analysis
    from capsbench.reporting.formats import terminal
    from capsbench.reporting.outline import summary_blocks

    def announce(folder: object) -> None:
        if request.submitted_from:
            inform(f"{FOLLOW_WITH}capsbench status {quote(str(folder))} --follow")

    runner = _runner(request)
    if runner.tracking:
        inform(f"Curves go to {runner.tracking.service}: {runner.tracking.place}")
    try:
        results, has_failures = runner.run(RunView(estimate).watch, on_start=announce), False
    except TrialsFailedError as error:
        results, has_failures = error.results, True
    show(terminal.render(summary_blocks(Analysis(results))))
    if results.folder.name != results.plan.name:
        taken = request.out / results.plan.name
        inform(f"\n{taken} holds other results, so these were written to {results.folder}.")
    folder = quote(str(results.folder))
    logs = f"Tracebacks and output: capsbench logs {folder}\n" if has_failures else ""
    inform(f"\n{logs}Full report: capsbench report {folder}\nTables: {results.folder}")
    raise typer.Exit(1 if has_failures else 0)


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
        if error.__context__ and error.__context__.__cause__:
            traceback.print_exception(error.__context__.__cause__)
        raise
    inform("Leave out --debug to run the rest." if has_run else "No trial is left to run.")


def _submit(request: "Request", command: list[str], estimate: bool, detach: bool = False) -> None:
    from capsbench.execution.cluster.submit import submit

    def relay(line: str, is_output: bool) -> None:
        typer.echo(line, nl=False, err=not is_output)

    if not estimate:
        command.append("--no-estimate")
    stopped = "Disconnected. If the job was already submitted, it keeps running on the cluster."
    with messages(stopped):
        raise typer.Exit(submit(request, command, detach, relay))
