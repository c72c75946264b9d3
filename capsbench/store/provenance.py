"""The code, libraries and hardware that a result came from."""

import hashlib
import os
import platform
from functools import cache
from importlib.metadata import distributions, version
from pathlib import Path
from typing import Any

LIBRARIES = ("torch", "numba", "triton", "numpy", "scipy", "pillow", "polars", "ray")


@cache
def code_version() -> str:
    """The release, and a hash of the sources that tells the commits between releases apart."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    hashed = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return f"{version('capsbench')}+{hashed.hexdigest()[:8]}"


@cache
def versions() -> dict[str, str]:
    installed = {name: found.version for name in LIBRARIES for found in distributions(name=name)}
    return {"capsbench": code_version(), "python": platform.python_version(), **installed}


@cache
def hardware() -> dict[str, Any]:
    from llvmlite.binding import get_host_cpu_name

    return {"processor": f"{platform.machine()} {get_host_cpu_name()}", "cores": os.cpu_count()}
