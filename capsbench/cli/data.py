"""The commands that make and examine data."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from capsbench.cli.output import messages


def simulate(
    to: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder.")],
    name: Annotated[str, Argument(metavar="[SET]", help="ivus20 or ivus40.")] = "ivus20",
    seed: Annotated[int, Option(min=0, help="Seed 0 gives the built-in data.")] = 0,
) -> None:
    """Write a simulated IVUS dataset: images, masks and a manifest."""
    from capsbench.data.builtin import write_simulated

    with messages():
        write_simulated(name, to, seed)
    typer.echo(f"Wrote simulated {name} to {to}. Use it with --data {name}={to}")
