"""The child process of `client`: it reads requests, and writes events and answers."""

import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from capsbench.errors import InputError
from capsbench.execution import scratch
from capsbench.execution.private import require_private_environment, require_reachable, start_ray

if TYPE_CHECKING:
    from capsbench.execution.ray.client import RunSettings

CHECKPOINT_GRACE_SECONDS = 25
SHUTDOWN_SECONDS = 20
CALL_SECONDS, MOST_UNANSWERED_CALLS = 4, 4


class _Parent:
    """The pipes to the process that the user started."""

    def __init__(self) -> None:
        self._answers = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self.requests: SimpleQueue[Any] = SimpleQueue()
        self.stopping, self.is_training = threading.Event(), False
        threading.Thread(target=self._listen, daemon=True).start()
        threading.Thread(target=self._interrupt, daemon=True).start()

    def tell(self, answer: object) -> None:
        with suppress(BrokenPipeError):
            pickle.dump(answer, self._answers)
            self._answers.flush()

    def _listen(self) -> None:
        """Queue the parent's requests. Its end, for whatever reason, closes the input."""
        with suppress(EOFError, pickle.UnpicklingError), os.fdopen(os.dup(0), "rb") as requests:
            while True:
                self.requests.put(pickle.load(requests))
        self.stopping.set()

    def _interrupt(self) -> None:
        self.stopping.wait()
        deadline = time.monotonic() + CHECKPOINT_GRACE_SECONDS
        while self.is_training and time.monotonic() < deadline:
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)
        # Should Ray not stop in good order, its processes end with this one.
        time.sleep(SHUTDOWN_SECONDS)
        os._exit(1)


def _end_with_head() -> None:
    """Exit once the cluster's head stops answering. Ray would wait for minutes in silence."""
    import ray

    address, misses = ray.get_runtime_context().gcs_address, 0
    while misses < MOST_UNANSWERED_CALLS:
        time.sleep(CALL_SECONDS)
        try:
            require_reachable(address)
            misses = 0
        except InputError as error:
            misses += 1
            print(error, file=sys.stderr, flush=True)
    os._exit(1)


def _serve(parent: _Parent, settings: "RunSettings") -> None:
    action, subject = parent.requests.get()
    if action == "submit":
        from capsbench.execution.cluster.jobs_api import run_job

        return parent.tell(run_job(parent.tell, *subject))
    start_ray(settings.resources.address)
    threading.Thread(target=_end_with_head, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: parent.stopping.set())
    from capsbench.execution.ray.schedule import Scheduler

    scheduler = Scheduler(settings, parent.tell, parent.stopping)
    try:
        while True:
            parent.is_training = action == "run"
            answer = getattr(scheduler, action)(subject)
            parent.is_training = False
            if not parent.stopping.is_set():
                parent.tell(answer)
            action, subject = parent.requests.get()
    finally:
        scheduler.close()


def main() -> None:
    require_private_environment()
    # Ray and shells change what SIGINT does.
    signal.signal(signal.SIGUSR2, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    parent_id, home, parent = os.getppid(), scratch.hold(Path.home()), _Parent()
    settings = None
    try:
        _serve(parent, settings := parent.requests.get())
    except InputError as error:
        parent.tell(error)
    except KeyboardInterrupt:
        pass
    finally:
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown()
        # A parent that was killed cannot remove its folders.
        if os.getppid() != parent_id:
            scratch.remove(home)
            if settings:
                scratch.remove_run_folder(settings.id)
    # Ray is down, and unloading its libraries would only add a second.
    os._exit(0)


if __name__ == "__main__":
    main()
