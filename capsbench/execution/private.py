"""The one recipe for Ray: with a token, calling nothing outside, and by default on loopback.

Ray's defaults listen on every interface and ask cloud metadata addresses, even with usage
statistics off. Some of these settings are read on import, so they go to a new process.
"""

import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from capsbench.errors import InputError, first_line
from capsbench.execution import scratch
from capsbench.store.credentials import USER_HOME, restore_home

# Not TMPDIR: Ray's socket paths, which lie below this, break past 107 bytes.
SHORT_TEMPORARY_ROOT = Path("/tmp")
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9"}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Ray's job client prefers these to the address that it is given.
ADDRESS_VARIABLES = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS")
TOKEN_REMEDY = "set RAY_AUTH_TOKEN_PATH to the file that holds the cluster's token"


@contextmanager
def private_environment(address: str | None = None) -> Iterator[dict[str, str]]:
    """The environment for a process that starts Ray, or joins the cluster at `address`.

    Its HOME is deleted afterwards.
    """
    if address is None:
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
        access = LOOPBACK | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    else:
        overruled = () if address == "auto" else ADDRESS_VARIABLES
        inherited = {key: value for key, value in os.environ.items() if key not in overruled}
        access = cluster_token()
        if host_and_port(address)[0] in ("127.0.0.1", "localhost", "::1"):
            access |= LOOPBACK
    home = scratch.hold(SHORT_TEMPORARY_ROOT / f"{scratch.PREFIX}{secrets.token_urlsafe(6)}")
    user_home = os.environ.get(USER_HOME, str(Path.home()))
    paths = {
        "HOME": str(home),
        USER_HOME: user_home,
        # Compiled kernels must outlast the private HOME.
        "TRITON_HOME": os.environ.get("TRITON_HOME", user_home),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }
    try:
        # With this file present, Ray does not ask which cloud it is on.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        yield inherited | QUIET | access | paths
    finally:
        scratch.remove(home)


def sweep_homes(live_runs: Collection[str] = ()) -> None:
    """Remove the private HOMEs and the run folders that this user's killed processes left."""
    for root in {SHORT_TEMPORARY_ROOT, Path(tempfile.gettempdir())}:
        scratch.sweep(root, live_runs)


def cluster_token() -> dict[str, str]:
    """The settings that use the user's token, from where Ray looks for it; none without a token."""
    if os.environ.get("RAY_AUTH_TOKEN"):
        return {"RAY_AUTH_MODE": "token"}
    named = os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(named or "~/.ray/auth_token").expanduser().absolute()
    if named and not (path.is_file() and path.stat().st_size):
        raise InputError(f"{path}: holds no token; {TOKEN_REMEDY}")
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(path)} if path.is_file() else {}


def host_and_port(address: str) -> tuple[str | None, int | None]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        return parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return None, None


def require_reachable(address: str) -> None:
    """Fail at once if nothing listens at the address. Ray itself would try for minutes."""
    host, port = host_and_port(address)
    if not (host and port):
        raise InputError(f"the address '{address}' must be HOST:PORT or http://HOST:PORT")
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"{address}: no answer ({cause}); is the cluster's head up?") from None


def refusal(action: str, error: Exception, usual_remedy: str) -> InputError:
    """Turn Ray's error into a message, with the token's remedy if the error mentions one."""
    about_token = any(word in repr(error).lower() for word in ("token", "authentic"))
    cause = first_line(error)
    return InputError(f"cannot {action}: {cause}; {TOKEN_REMEDY if about_token else usual_remedy}")


def require_private_environment() -> None:
    if not Path.home().joinpath("ray_bootstrap_config.yaml").exists() or any(
        os.environ.get(key) != value for key, value in QUIET.items()
    ):
        raise RuntimeError("Ray may only start in a process under private_environment()")


def usable_cores() -> int | None:
    """Count the cores that this process is restricted to. If it may use all, return None."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return None if cores == os.cpu_count() else cores


def start_ray(address: str | None = None) -> None:
    """Start a private Ray, or join a cluster."""
    require_private_environment()
    import ray

    if address is None:
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=usable_cores(),
            object_store_memory=200 * 2**20,
            _temp_dir=os.environ["HOME"],
        )
    else:
        try:
            ray.init(address=address, log_to_driver=False)
        except Exception as error:
            remedy = "run this on one of its nodes, or use the Jobs API"
            raise refusal(f"join the cluster at {address}", error, remedy) from None
    restore_home()
