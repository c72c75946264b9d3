"""Run trials on a private Ray, in a child process that keeps Ray's output and settings apart."""

import json
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from capsbench.cluster.events import Event
from capsbench.cluster.private import private_environment
from capsbench.store.trials import TrialStore
from capsbench.study.trials import Trial


def run_locally(
    trials: Sequence[Trial], store: TrialStore, on_event: Callable[[Event], None]
) -> None:
    """Return once every trial has had a `finished` or a `failed` event, and Ray has stopped."""
    unsettled = {trial.id for trial in trials}
    with private_environment() as environment:
        log = Path(environment["HOME"], "driver.log")
        with (
            log.open("wb") as noise,
            # Leaving this block closes the child's input, which is its signal to stop Ray.
            subprocess.Popen(
                [sys.executable, "-m", "capsbench.cluster.driver"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=noise,
                env=environment,
                cwd=log.parent,
                start_new_session=True,
            ) as driver,
        ):
            assert driver.stdin and driver.stdout
            try:
                with suppress(BrokenPipeError):
                    pickle.dump((trials, store), driver.stdin)
                    driver.stdin.flush()
                for line in driver.stdout:
                    event = Event(*json.loads(line))
                    if event.kind in ("finished", "failed"):
                        unsettled.discard(event.trial)
                    on_event(event)
            finally:
                driver.communicate()
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
    for trial_id in sorted(unsettled):
        on_event(Event("failed", trial_id, text=f"Ray stopped early: {last_words}"))
