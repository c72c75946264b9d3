"""How every command prints, and how it ends on bad input."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import TYPE_CHECKING

import typer

from capsbench.errors import InputError

if TYPE_CHECKING:
    from rich.text import Text


def show(text: "Text") -> None:
    if sys.stdout.isatty():
        from rich.console import Console

        Console().print(text, end="", soft_wrap=True)
    else:
        typer.echo(text.plain, nl=False)


def inform(text: str) -> None:
    """Print on standard error, so that standard output holds only the results."""
    typer.echo(text, err=True)


def warn(text: str) -> None:
    inform(f"Warning: {text}.")


@contextmanager
def messages(when_interrupted: str = "Stopped.") -> Iterator[None]:
    """End with one message and no traceback on bad input, file faults and Ctrl-C.

    Every command runs in this. A command uses it again to say more when it is interrupted.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        yield
    except BrokenPipeError:
        raise
    except (InputError, OSError) as error:
        inform(f"Error: {error}")
        raise typer.Exit(2) from None
    except KeyboardInterrupt:
        inform(when_interrupted)
        raise typer.Exit(130) from None
