"""Be one node of a cluster until told to stop. It ends its own processes, and no one else's."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import psutil

from capsbench.errors import InputError
from capsbench.execution import private

CHECKPOINT_GRACE_SECONDS = 20
# Ray names an actor's process after its class.
TRAINING_PROCESS = "ray::TrainingActor"


@dataclass(frozen=True)
class NodeSettings:
    ip: str
    join: str | None = None
    port: int = 6379
    jobs_port: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory_gb: float | None = None


def _free_port(ip: str, port: int) -> int:
    try:
        with socket.create_server((ip, port)) as server:
            return server.getsockname()[1]
    except OSError as error:
        remedy = "give --ip one of this machine's addresses, and choose a free port"
        raise InputError(
            f"cannot listen on {ip}:{port} ({os.strerror(error.errno or 0)}); {remedy}"
        ) from None


def _options(node: NodeSettings, port: int, home: str) -> dict[str, object]:
    options: dict[str, object] = {
        "node-ip-address": node.ip,
        "temp-dir": home,
        "num-cpus": private.usable_cores() if node.cpus is None else node.cpus,
        "num-gpus": node.gpus,
        # The system picks free ports, so that other people's Ray on this machine is no obstacle.
        **dict.fromkeys(["min-worker-port", "max-worker-port"], 0),
        "dashboard-agent-listen-port": _free_port(node.ip, 0),
    }
    if node.memory_gb:
        options["memory"] = int(0.8e9 * node.memory_gb)
        options["object-store-memory"] = int(0.2e9 * node.memory_gb)
    if node.join:
        return options | {"address": node.join}
    return options | {
        "port": port,
        "ray-client-server-port": _free_port(node.ip, 0),
        "include-dashboard": node.jobs_port is not None,
        "dashboard-host": "127.0.0.1",
        "dashboard-port": node.jobs_port,
    }


def serve(node: NodeSettings, on_ready: Callable[[str], None]) -> None:
    """Run a Ray node until interrupted. Once it is up, call `on_ready` with the head's address."""
    if not private.cluster_token():
        raise InputError(
            "a cluster needs a token, a secret that its nodes share to keep others out; "
            f"{private.TOKEN_REMEDY}"
        )
    if node.join and node.jobs_port is not None:
        raise InputError("--jobs-port is for the head; leave it out with --join")
    if node.join:
        private.require_reachable(node.join)
    if node.jobs_port is not None:
        _free_port("127.0.0.1", node.jobs_port)
    port = _free_port(node.ip, 0 if node.join else node.port)
    with private.private_environment(f"{node.ip}:{port}") as environment:
        log = Path(environment["HOME"], "node.log")
        options = _options(node, port, environment["HOME"])
        command = [sys.executable, "-u", "-m", __name__, "start", "--block"]
        command += [] if node.join else ["--head"]
        command += [f"--{key}={value}" for key, value in options.items() if value is not None]
        # Jobs run `python`, which must be this one.
        environment["PATH"] = os.pathsep.join(
            [str(Path(sys.executable).parent), *os.get_exec_path()]
        )
        with log.open("wb") as output:
            ray = psutil.Popen(
                command,
                env=environment,
                cwd=log.parent,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            while ray.poll() is None and b"This command will now block" not in log.read_bytes():
                time.sleep(0.1)
            if ray.poll() is None:
                on_ready(node.join or f"{node.ip}:{port}")
            ray.wait()
        finally:
            _stop(ray)
            # A run that goes on elsewhere can no longer remove its folder here.
            private.sweep_homes()
        words = log.read_text(errors="replace").strip().splitlines()
        cause = next(
            (line for line in reversed(words) if "Error" in line),
            "the cluster's head may have stopped",
        )
        raise InputError(f"Ray stopped on this node: {cause.strip()}")


def _stop(ray: psutil.Process) -> None:
    """Stop the trials first, so that they can checkpoint, and then Ray."""
    with suppress(psutil.NoSuchProcess):
        family = ray.children(recursive=True)
        _terminate([each for each in family if _trains(each)], CHECKPOINT_GRACE_SECONDS)
        family += ray.children(recursive=True)
        _terminate([ray], 3)
        for process in [*family, ray]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _trains(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return " ".join(process.cmdline()).startswith(TRAINING_PROCESS)
    return False


def _terminate(processes: list[psutil.Process], seconds: float) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    psutil.wait_procs(processes, timeout=seconds)


def _ray_command() -> None:
    """Ray's own command line, less its refusal to add a node to a cluster on loopback."""
    private.require_private_environment()
    from ray.scripts import scripts

    constants = vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True}
    vars(scripts)["ray_constants"] = SimpleNamespace(**constants)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    scripts.main()


def _end_with_parent() -> None:
    """Stop this node when its input closes, which happens however the parent dies."""
    os.read(0, 1)
    _stop(psutil.Process())


if __name__ == "__main__":
    _ray_command()
