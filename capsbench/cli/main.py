"""The list of commands."""

import atexit
import gc
from typing import Annotated

import typer

from capsbench.cli import data, machine, networks, results, store, studies
from capsbench.cli.output import messages

app = typer.Typer(
    help="Ablations and benchmarks for medical image segmentation.\n\n"
    "A study is a YAML file that names a dataset and the methods to compare on it. A trial is "
    "one training of one method. Start with `capsbench init DATA` for your own data, or try "
    "`capsbench run first` on simulated data.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from capsbench.store.provenance import code_version

        typer.echo(f"capsbench {code_version()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    # Imports and large plans make millions of lasting objects. At Python's default of 700, looking
    # for garbage among them takes a fifth of a command's time.
    gc.set_threshold(100_000)
    # So does the last search among them, at exit.
    atexit.register(gc.freeze)


for command in (
    data.init,
    data.check,
    studies.plan,
    studies.run,
    results.status,
    results.logs,
    results.report,
    networks.predict,
    networks.export,
    data.score,
    store.list_studies,
    store.clean,
    studies.studies,
    studies.schema,
    data.simulate,
    machine.node,
    machine.bench,
):
    app.command(command.__name__.removesuffix("_studies"))(messages()(command))
