"""Options that several commands share."""

from typing import Annotated

from typer import Option

from capsbench.errors import InputError

Data = Annotated[
    list[str] | None, Option(metavar="NAME=PATH", help="Bind a data name; may be repeated.")
]


def bindings(data: list[str] | None) -> dict[str, str]:
    bound: dict[str, str] = {}
    for binding in data or []:
        name, _, path = binding.partition("=")
        if not (name and path):
            raise InputError(
                f"--data {binding}: write NAME=PATH, with the study's name for its data"
            )
        if bound.setdefault(name, path) != path:
            raise InputError(f"--data binds '{name}' twice; keep one")
    return bound
