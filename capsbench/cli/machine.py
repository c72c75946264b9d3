"""The commands that are about this machine."""

from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from capsbench.cli.output import messages
from capsbench.errors import InputError


class Suite(StrEnum):
    all = "all"
    networks = "networks"
    tools = "tools"
    gpu = "gpu"


def node(
    ip: Annotated[
        str, Option(help="The IP address at which the other nodes can reach this machine.")
    ] = "127.0.0.1",
    join: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT",
            help="Join the cluster whose first node (its head) is at this address. Without it, "
            "this machine becomes the head of a new cluster.",
        ),
    ] = None,
    port: Annotated[
        int, Option(min=0, max=65535, help="The port that the head listens on. 0 picks a free one.")
    ] = 6379,
    jobs_port: Annotated[
        int | None,
        Option(
            min=1,
            max=65535,
            help="Accept submitted jobs (Ray's Jobs API) on this port of 127.0.0.1.",
        ),
    ] = None,
    cpus: Annotated[
        int | None, Option(min=0, help="How many cores trials may use. By default, all.")
    ] = None,
    gpus: Annotated[
        int | None, Option(min=0, help="How many GPUs trials may use. By default, all.")
    ] = None,
    memory_gb: Annotated[
        float | None, Option(min=1, help="How much memory trials may use, in GB.")
    ] = None,
) -> None:
    """Make this machine a node of a cluster, until you stop it.

    Once it is up, it prints the address to give to `capsbench run --address`.
    """
    from capsbench.execution.cluster.node import NodeSettings, serve

    with messages("This node has stopped."):
        serve(NodeSettings(ip, join, port, jobs_port, cpus, gpus, memory_gb), typer.echo)


def bench(
    suite: Annotated[
        Suite,
        Argument(
            help="What to time: the networks, the tools (planning, scoring and reports), or all. "
            "`gpu` instead checks that training on a GPU gives correct results, and takes "
            "only --to."
        ),
    ] = Suite.all,
    shape: Annotated[
        list[str] | None,
        Option(
            metavar="3,5,7,9",
            help="The capsule types at each level of the network to time. May be repeated.",
        ),
    ] = None,
    size: Annotated[
        int, Option(min=8, max=2048, help="The images' width and height in pixels.")
    ] = 256,
    batch: Annotated[int, Option(min=1, max=1024, help="Images in each training step.")] = 1,
    plain: Annotated[
        Path | None,
        Option(
            metavar="FILE.py",
            help="For comparison, also time the class Net(shape, classes) from this file.",
        ),
    ] = None,
    reference: Annotated[
        bool, Option(help="For comparison, also time the capsule layers in plain PyTorch.")
    ] = True,
    scale: Annotated[
        float,
        Option(
            min=0.01,
            max=10,
            help="Multiply the number of trials, rows and masks that the tools are timed on.",
        ),
    ] = 1,
    seconds: Annotated[float, Option(min=0.01, help="How long to repeat each timing.")] = 4,
    to: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The file for the results. By default runs/bench.parquet, or gpu-check.json for "
            "`gpu`.",
        ),
    ] = None,
) -> None:
    """Measure how fast capsbench runs on this machine.

    Before it times the networks, it checks that the fast capsule kernels give correct results.
    """
    if suite == Suite.gpu:
        from capsbench.bench.gpu import USUAL_FILE, check_gpu

        with messages():
            raise typer.Exit(0 if check_gpu(to or USUAL_FILE) else 1)
    from capsbench.bench import networks, tools
    from capsbench.bench.figures import show
    from capsbench.bench.table import write_figures
    from capsbench.outputs import require_replaceable

    to = to or Path("runs/bench.parquet")
    with messages():
        if to.suffix != ".parquet":
            raise InputError(f"--to {to}: the file's name must end in .parquet")
        require_replaceable(to, "bench")
        to.parent.mkdir(parents=True, exist_ok=True)
        suites = []
        if suite != Suite.tools:
            suites.append(networks.measure(shape, size, batch, reference, seconds, plain))
        if suite != Suite.networks:
            suites.append(tools.measure(scale, seconds / 2))
        write_figures(to, figures := show(chain(*suites)))
    typer.echo(f"\nTable: {to}", err=True)
    raise typer.Exit(1 if any(figure.fault for figure in figures) else 0)
