"""Real Ray clusters on loopback, started as a user starts them."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

COMMAND = [sys.executable, "-m", "capsbench"]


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
            process.communicate(timeout=90)


@contextmanager
def node(environment, *options):
    with started("node", "--port", 0, *options, env=environment) as process:
        process.address = process.stdout.readline().strip()
        assert process.address, process.stderr.read()
        yield process


def descendants(process, word):
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * (word in " ".join(child.cmdline()[:3]))
    return found


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result
