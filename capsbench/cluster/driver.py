"""The child process of `local`: it reads trials from its input and writes events out."""

import json
import os
import pickle
import shutil
import signal
import sys
import threading
from pathlib import Path

from capsbench.cluster.events import Event
from capsbench.cluster.private import require_private_environment, start_ray


def main() -> None:
    require_private_environment()
    parent, private_folder = os.getppid(), Path(os.environ["HOME"])
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    trials, store = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    os.environ.update(TUNE_DISABLE_SIGINT_HANDLER="1", TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")

    def emit(event: Event) -> None:
        print(json.dumps(event), file=events, flush=True)

    import ray

    from capsbench.cluster.schedule import schedule

    try:
        start_ray()
        schedule(trials, store, private_folder, emit)
    finally:
        ray.shutdown()
        # A parent that was killed cannot remove the private folder.
        if os.getppid() != parent:
            shutil.rmtree(private_folder, ignore_errors=True)


def _stop_with_parent() -> None:
    """Input ends when the parent is interrupted or dies, however it dies."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGUSR1)


if __name__ == "__main__":
    # Ray and shells both change what SIGINT does.
    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    main()
