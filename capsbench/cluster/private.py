"""The one recipe for a Ray that listens and connects on loopback only.

Ray's defaults listen on every interface and ask cloud metadata addresses, even with usage
statistics off. Some of these settings are read on import, so they go to a new process.
"""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

USER_HOME = "CAPSBENCH_USER_HOME"
# Not TMPDIR: Ray's socket paths, which lie below this, break past 107 bytes.
SHORT_TEMPORARY_ROOT = "/tmp"


@contextmanager
def private_environment() -> Iterator[dict[str, str]]:
    """The environment for a process that calls `start_ray`. Its HOME is deleted afterwards."""
    with tempfile.TemporaryDirectory(
        prefix="capsbench-", dir=SHORT_TEMPORARY_ROOT, ignore_cleanup_errors=True
    ) as home:
        # With this file present, Ray does not ask which cloud it is on.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
        yield inherited | {
            "HOME": home,
            USER_HOME: str(Path.home()),
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }


def restore_home() -> None:
    os.environ["HOME"] = os.environ[USER_HOME]


def require_private_environment() -> None:
    if os.environ.get(USER_HOME) in (None, os.environ.get("HOME")):
        raise RuntimeError("Ray may only start in a process under private_environment()")


def start_ray() -> None:
    require_private_environment()
    import ray

    ray.init(
        address="local",
        include_dashboard=False,
        object_store_memory=200 * 2**20,
        _temp_dir=os.environ["HOME"],
    )
    restore_home()
