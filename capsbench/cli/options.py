"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from capsbench.errors import InputError


def _study_names(incomplete: str) -> list[str]:
    from glob import glob

    from capsbench.config.shipped import shipped_studies

    nearby = glob(f"{incomplete}*.yaml") + glob(f"{incomplete}*/*.yaml")  # noqa: PTH207
    return [name for name in (*nearby, *shipped_studies()) if name.startswith(incomplete)]


StudyFile = Annotated[
    str,
    Argument(
        metavar="STUDY",
        help="A study's YAML file, or the name of a study that `capsbench studies` lists.",
        autocompletion=_study_names,
    ),
]
Out = Annotated[
    str,
    Option(
        metavar="DIR",
        help="The folder or bucket for trained networks and results. Studies that share it reuse "
        "each other's trials.",
    ),
]
Profile = Annotated[
    Literal["preview", "full"] | None,
    Option(
        help="`preview` applies the study's 'preview' section, for a quick first look. The "
        "default is preview on the built-in simulated data, and otherwise full."
    ),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a setting of the study, as in train.steps=500. The results get a folder "
        "of their own. May be repeated.",
    ),
]
Methods = Annotated[
    list[str] | None,
    Option(
        "--method",
        metavar="NAME",
        help="Take only this method. The results get a folder of their own. May be repeated.",
    ),
]
Address = Annotated[
    str | None,
    Option(
        metavar="HOST:PORT",
        help="Use a Ray cluster. On one of its nodes, give the head's HOST:PORT. From elsewhere, "
        "give http://HOST:PORT to submit a job.",
    ),
]
Gpus = Annotated[
    float | None,
    Option(
        help="GPUs for each trial (or each of its --workers): 1, 0 for none, or a fraction such "
        "as 0.25 to share a GPU. By default 1, if there is a GPU."
    ),
]
Cpus = Annotated[
    int | None,
    Option(
        help="Cores for each trial (or each of its --workers). By default, this machine's cores "
        "are shared out, and on a cluster each gets 1."
    ),
]
Workers = Annotated[
    int,
    Option(
        help="How many processes train each trial together, by splitting its batches. Different "
        "trials run in parallel without this."
    ),
]
Wait = Annotated[
    float,
    Option(
        metavar="SECONDS",
        min=0,
        help="Wait this long for the cluster to get a node with enough cores and GPUs.",
    ),
]
RetryFailed = Annotated[
    bool,
    Option(
        "--retry-failed",
        help="Also repeat trials that diverged or ran out of memory. Other failed trials are "
        "always repeated.",
    ),
]
Estimate = Annotated[
    bool,
    Option(
        help="First time a few training steps, to estimate the time, memory and disk space needed."
    ),
]
SubmittedFrom = Annotated[Path | None, Option(hidden=True)]
Folder = Annotated[
    str, Argument(metavar="DIR/NAME", help="A study's results folder, such as runs/study.")
]
Data = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=PATH",
        help="Read the data that the study calls NAME from PATH. May be repeated.",
    ),
]


def bindings(data: list[str] | None) -> dict[str, str]:
    """Parse the values of --data into a path for each name."""
    bound: dict[str, str] = {}
    for binding in data or []:
        name, _, path = binding.partition("=")
        if not (name and path):
            raise InputError(
                f"--data {binding}: write it as NAME=PATH, where NAME is what the study file "
                "gives under 'data'"
            )
        if bound.setdefault(name, path) != path:
            raise InputError(f"--data gives two different paths for '{name}'; keep one")
    return bound
