"""The commands and their options."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from capsbench.errors import InputError

if TYPE_CHECKING:
    from rich.text import Text

    from capsbench.runner import Runner

app = typer.Typer(
    help="Ablations and benchmarks for medical image segmentation.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class Profile(StrEnum):
    preview = "preview"
    full = "full"


class Suite(StrEnum):
    all = "all"
    networks = "networks"
    tools = "tools"


class Format(StrEnum):
    terminal = "terminal"


StudyFile = Annotated[Path, Argument(metavar="STUDY", help="The study's YAML file.")]
Data = Annotated[
    list[str] | None, Option(metavar="NAME=PATH", help="Bind a data name; may be repeated.")
]
Out = Annotated[Path, Option(metavar="DIR", help="Holds the trial store and all studies' results.")]
ProfileOption = Annotated[
    Profile | None, Option(help="By default preview on the built-in simulator, otherwise full.")
]


@app.command()
def run(
    study: StudyFile, data: Data = None, out: Out = Path("runs"), profile: ProfileOption = None
) -> None:
    """Train what is missing, then print the report."""
    from capsbench.cli.progress import watch
    from capsbench.reporting.terminal import render_report
    from capsbench.runner import TrialsFailedError

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with _messages("Stopped. Finished trials are stored; run the same command to go on."):
        try:
            results, status = _runner(study, data, out, profile).run(watch), 0
        except TrialsFailedError as error:
            results, status = error.results, 1
        _show(render_report(results))
        typer.echo(f"\nTables: {results.folder}", err=True)
    raise typer.Exit(status)


@app.command()
def plan(
    study: StudyFile,
    data: Data = None,
    out: Out = Path("runs"),
    profile: ProfileOption = None,
    as_json: Annotated[bool, Option("--json", help="Print every trial and its frames.")] = False,
) -> None:
    """Show the trials, their splits and what is done. Trains nothing."""
    from capsbench.reporting.terminal import render_plan
    from capsbench.study.resolved import describe, trial_list_json

    with _messages():
        resolved = describe(_runner(study, data, out, profile).plan(), {})
    if as_json:
        sys.stdout.writelines(trial_list_json(resolved))
    else:
        _show(render_plan(resolved))


@app.command()
def report(
    folder: Annotated[Path, Argument(metavar="DIR/NAME", help="A study's results folder.")],
    format: Annotated[Format, Option(help="How to lay the report out.")] = Format.terminal,
    to: Annotated[Path | None, Option(metavar="FILE", help="Write it here instead.")] = None,
) -> None:
    """Print a study's report again, from its stored tables."""
    from capsbench.reporting.terminal import render_report
    from capsbench.store.results import Results

    with _messages():
        text = render_report(Results.open(folder))
        if to is None:
            _show(text)
        elif to.suffix not in ("", ".txt"):
            raise InputError(f"{to}: a terminal report is plain text; name a .txt file")
        else:
            to.parent.mkdir(parents=True, exist_ok=True)
            to.write_text(text.plain, encoding="utf-8")


@app.command()
def simulate(
    to: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder.")],
    name: Annotated[str, Argument(metavar="[SET]", help="ivus20 or ivus40.")] = "ivus20",
    seed: Annotated[int, Option(min=0, help="Seed 0 gives the built-in data.")] = 0,
) -> None:
    """Write a simulated IVUS dataset: images, masks and a manifest."""
    from capsbench.data.builtin import write_simulated

    with _messages():
        write_simulated(name, to, seed)
    typer.echo(f"Wrote simulated {name} to {to}. Use it with --data {name}={to}")


@app.command()
def bench(
    suite: Annotated[Suite, Argument(help="What to time.")] = Suite.all,
    shape: Annotated[
        list[str] | None, Option(metavar="3,5,7,9", help="A network shape; may be repeated.")
    ] = None,
    size: Annotated[int, Option(min=8, max=2048, help="The images' side in pixels.")] = 256,
    batch: Annotated[int, Option(min=1, max=1024)] = 1,
    plain: Annotated[
        Path | None,
        Option(metavar="FILE.py", help="Also time this file's Net(shape, classes) as a yardstick."),
    ] = None,
    reference: Annotated[bool, Option(help="Time the slow reference layer too.")] = True,
    scale: Annotated[float, Option(min=0.01, max=10, help="Multiplies the tools' work.")] = 1,
    seconds: Annotated[float, Option(min=0.01, help="How long to repeat each timing.")] = 4,
    to: Annotated[Path, Option(metavar="FILE.parquet")] = Path("runs/bench.parquet"),
) -> None:
    """Check the kernels, then time the networks and the tools around them."""
    from capsbench.bench import networks, tools
    from capsbench.bench.figures import show
    from capsbench.bench.table import write_figures

    with _messages():
        if to.suffix != ".parquet":
            raise InputError(f"{to}: name a .parquet file")
        to.parent.mkdir(parents=True, exist_ok=True)
        suites = []
        if suite != Suite.tools:
            suites.append(networks.measure(shape, size, batch, plain, reference, seconds))
        if suite != Suite.networks:
            suites.append(tools.measure(scale, seconds / 2))
        write_figures(to, figures := show(chain(*suites)))
    typer.echo(f"\nTable: {to}", err=True)
    raise typer.Exit(1 if any(figure.fault for figure in figures) else 0)


def _runner(study: Path, data: list[str] | None, out: Path, profile: Profile | None) -> "Runner":
    from capsbench.cli.progress import waiting
    from capsbench.runner import Runner

    bound: dict[str, str] = {}
    for binding in data or []:
        name, _, path = binding.partition("=")
        if not (name and path):
            raise InputError(
                f"--data {binding}: write NAME=PATH, with the study's name for its data"
            )
        if bound.setdefault(name, path) != path:
            raise InputError(f"--data binds '{name}' twice; keep one")
    with waiting("Checking the study and its data"):
        return Runner(study, bound, out, profile.value if profile else None)


def _show(text: "Text") -> None:
    if sys.stdout.isatty():
        from rich.console import Console

        Console().print(text, end="", soft_wrap=True)
    else:
        typer.echo(text.plain, nl=False)


@contextmanager
def _messages(when_interrupted: str = "Stopped.") -> Iterator[None]:
    """End with one message and no traceback on bad input, file faults and Ctrl-C."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        typer.echo(when_interrupted, err=True)
        raise typer.Exit(130) from None
