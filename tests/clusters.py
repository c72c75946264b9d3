"""Real Ray clusters on loopback, started as a user starts them."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-m", "capsbench"]
# Only a hang takes this long, however slow or busy the machine is.
HANG_SECONDS = 900


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def token_environment(folder):
    (folder / "token").write_text(secrets.token_hex(32))
    return os.environ | {"RAY_AUTH_TOKEN_PATH": str(folder / "token")}


@contextmanager
def started(*arguments, **options):
    """A capsbench command in the background. If it outlives the block, it is told to stop."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = psutil.Popen([*COMMAND, *map(str, arguments)], **pipes, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
            process.communicate(timeout=HANG_SECONDS)


@contextmanager
def node(environment, *options):
    """It has a TMPDIR to itself, as another machine would."""
    with (
        tempfile.TemporaryDirectory() as folder,
        started("node", "--port", 0, *options, env=environment | {"TMPDIR": folder}) as process,
    ):
        process.temporary = Path(folder)
        process.address = process.stdout.readline().strip()
        assert process.address, process.stderr.read()
        yield process


def run_folders(temporary):
    return list(temporary.glob("capsbench-run-*"))


def descendants(process, word):
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            if word in " ".join(child.cmdline()[:3]):
                found.append(child)
    return found


def kill(processes):
    """Some end by themselves as soon as the first are gone."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def wait_until_ended(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    until(lambda: all(map(has_ended, processes)))


def sockets_of(processes):
    ids = {process.pid for process in processes}
    return [each for each in psutil.net_connections() if each.pid in ids]


def until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result
