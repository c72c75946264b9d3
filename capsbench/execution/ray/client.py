"""Drive Ray from a child process, which keeps its output and settings apart from the user's."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from capsbench.errors import InputError
from capsbench.execution.events import Event
from capsbench.execution.private import private_environment, require_reachable
from capsbench.execution.resources import Resources
from capsbench.execution.scratch import remove_run_folder, run_folder
from capsbench.execution.tracking import Tracking
from capsbench.planning.forecast import Cost
from capsbench.planning.trials import Task
from capsbench.store.location import Location
from capsbench.store.trials import TrialStore

MOST_STARTS = 4


class RunSettings(NamedTuple):
    """What stays the same for all the rounds of a run."""

    id: str
    store: TrialStore
    marker: Location | None
    """A file that each node must see. None if nothing will be stored."""
    resources: Resources
    width: int
    """How many of the study's trials could ever run at once."""
    tracking: Tracking | None = None


class DriverLostError(RuntimeError):
    pass


class Cluster:
    """A private Ray or a joined cluster. It starts at its first use, and stops with the block.

    The run's folder on each node lasts as long as the block.
    """

    def __init__(self, settings: RunSettings) -> None:
        self.settings = settings
        self._stack, self._log = ExitStack(), Path()
        self._driver: subprocess.Popen | None = None

    def __enter__(self) -> Self:
        run_folder(self.settings.id)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._stop_driver()
        finally:
            remove_run_folder(self.settings.id)

    def _stop_driver(self) -> None:
        self._driver = None
        self._stack.close()

    def probe(self, tasks: Sequence[Task]) -> tuple[dict[str, Cost], int, str]:
        """The trials' costs by id, how many run at once, and on what."""
        return self._ask("probe", tasks, lambda event: None)

    def submit(
        self,
        folder: Path,
        command: list[str],
        variables: dict[str, str],
        detach: bool,
        on_line: Callable[[str, bool], object],
    ) -> int:
        def relay(event: Event) -> None:
            on_line(event.text, event.kind == "step")

        address = self.settings.resources.address
        return self._ask("submit", (address, folder, command, variables, detach), relay)

    def run(self, tasks: Sequence[Task], on_event: Callable[[Event], None]) -> None:
        """Return once every trial has had a `finished` or a `failed` event."""
        open_tasks, failed_starts = {task.trial.id: task for task in tasks}, 0

        def note(event: Event) -> None:
            nonlocal failed_starts
            if event.kind in ("finished", "failed"):
                open_tasks.pop(event.trial, None)
            if event.kind in ("finished", "failed", "validation"):
                failed_starts = 0
            on_event(event)

        def give_up(cause: str) -> None:
            for trial_id in list(open_tasks):
                note(Event("failed", trial_id, text=cause))

        while open_tasks:
            try:
                self._ask("run", list(open_tasks.values()), note)
            except DriverLostError as error:
                failed_starts += 1
                if failed_starts < MOST_STARTS:
                    lost = "the scheduler was lost (its process ended unexpectedly)"
                    on_event(Event("warning", text=f"{lost}, and is being restarted"))
                else:
                    give_up(f"Ray stopped early: {error}")
            except InputError as error:
                if not failed_starts:
                    raise
                give_up(str(error))

    def _ask(self, action: str, subject: object, on_event: Callable[[Event], None]) -> Any:
        # Importing Polars makes reads carry on through Ctrl-C.
        signal.siginterrupt(signal.SIGINT, True)
        requests: list[object] = [(action, subject)]
        if self._driver is None:
            self._driver = self._stack.enter_context(self._started())
            requests.insert(0, self.settings)
        assert self._driver.stdin and self._driver.stdout
        with suppress(BrokenPipeError):
            for request in requests:
                pickle.dump(request, self._driver.stdin)
            self._driver.stdin.flush()
        while True:
            try:
                answer = pickle.load(self._driver.stdout)
            except (EOFError, pickle.UnpicklingError):
                last_line = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                self._stop_driver()
                raise DriverLostError(last_line) from None
            if isinstance(answer, InputError):
                raise answer
            if not isinstance(answer, Event):
                return answer
            on_event(answer)

    @contextmanager
    def _started(self) -> Iterator[subprocess.Popen]:
        address = self.settings.resources.address
        if address not in (None, "auto"):
            require_reachable(str(address))
        with private_environment(address) as environment:
            self._log = Path(environment["HOME"], "driver.log")
            with self._log.open("wb") as noise:
                driver = subprocess.Popen(
                    [sys.executable, "-m", "capsbench.execution.ray.driver"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=noise,
                    env=environment,
                    cwd=self._log.parent,
                    start_new_session=True,
                )
            try:
                yield driver
            finally:
                try:
                    # Closing its input tells the driver to checkpoint the trials and stop Ray.
                    driver.communicate()
                finally:
                    # After a second Ctrl-C. Ray's processes end with the one that started them.
                    driver.kill()
                    driver.wait()
