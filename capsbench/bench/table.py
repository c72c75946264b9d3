"""Store measured figures with the hardware and versions that they came from."""

import os
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import polars as pl
from llvmlite.binding import get_host_cpu_name

from capsbench.bench.figures import Figure
from capsbench.store.formats import write_table


def write_figures(path: Path, figures: list[Figure]) -> None:
    schema = dict.fromkeys(Figure._fields, pl.String()) | {"value": pl.Float64()}
    context = {
        "processor": f"{platform.machine()} {get_host_cpu_name()}",
        "cores": os.cpu_count(),
        "measured": datetime.now(UTC),
        **{package: version(package) for package in ("capsbench", "torch", "numba")},
    }
    table = pl.DataFrame(figures, schema, orient="row")
    write_table(path, table.with_columns(**{key: pl.lit(value) for key, value in context.items()}))
