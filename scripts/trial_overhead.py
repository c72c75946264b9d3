"""Train a study's trials in this process, and print how much of each is not training steps.

A step is the forward pass, the loss, the backward pass and the optimiser. The rest is loading,
augmenting, validating, saving, testing and scoring. Times are processor time.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from capsbench.execution.progress import Progress
from capsbench.execution.runner import Request, Runner
from capsbench.execution.task import run_task
from capsbench.execution.working import Worker
from capsbench.store.trials import TrialStore
from capsbench.training.process import set_up_process
from capsbench.training.step import Step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("data", nargs="*", metavar="NAME=PATH")
    options = parser.parse_args()
    data = dict(each.split("=", 1) for each in options.data)
    set_up_process(threads=1)
    take_step, steps = Step.__call__, []

    def timed_step(*arguments: Any) -> None:
        start = time.process_time()
        take_step(*arguments)
        steps.append(time.process_time() - start)

    with tempfile.TemporaryDirectory() as name, patch.object(Step, "__call__", timed_step):
        for task in Runner(Request.of(options.study, data, Path(name), None)).plan().ready:
            steps.clear()
            start = time.process_time()
            run_task(
                task, TrialStore(Path(name)), Worker(torch.device("cpu"), Path(name)), Progress()
            )
            total = time.process_time() - start
            model = task.trial.model.name
            print(f"{model:<10} {total:6.1f} s, {1 - sum(steps) / total:.1%} outside", flush=True)


if __name__ == "__main__":
    main()
