"""The list of commands."""

import typer

from capsbench.cli import data, machine, results, studies

app = typer.Typer(
    help="Ablations and benchmarks for medical image segmentation.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

for command in (
    studies.run,
    studies.plan,
    results.status,
    results.report,
    data.simulate,
    machine.node,
    machine.bench,
):
    app.command()(command)
