"""Give nnU-Net a fold's cases, and store its weights and its masks as those of any trial."""

import hashlib
import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from safetensors.numpy import load, save

from capsbench.data.cases import Case
from capsbench.errors import InputError
from capsbench.execution.progress import Progress, StoppedError
from capsbench.execution.storing import store_scores, store_trial
from capsbench.execution.working import Worker
from capsbench.kernels.numerics import kernel_threads
from capsbench.models.tool import Tool, installed_version
from capsbench.planning.trials import Evaluation, Task, Trial
from capsbench.store import formats
from capsbench.store.trials import DESCRIPTION, TrialStore
from capsbench.training.loop import Epoch

PROGRAM = Path(__file__).with_name("program.py")
POLL_SECONDS = 0.2


def run_tool(task: Task, tool: Tool, store: TrialStore, worker: Worker, progress: Progress) -> None:
    if (found := installed_version(tool.interpreter)) != tool.version:
        raise InputError(f"nnU-Net is {found} here, but {tool.version} where the study was planned")
    progress.start(0)
    run = _Run(task.trial, tool, worker, progress)
    if not store[task.trial.id].finished:
        run.train(store)
    for evaluation in task.evaluations:
        run.predict(evaluation, store)
        true_masks = (worker.read(case, task.trial.view)[1] for case in evaluation.cases)
        store_scores(evaluation, true_masks, store, progress)


class _Run:
    def __init__(self, trial: Trial, tool: Tool, worker: Worker, progress: Progress) -> None:
        self._trial, self._tool, self._worker, self._progress = trial, tool, worker, progress
        self._epochs: list[Epoch] = []
        self._peak_bytes = 0

    def train(self, store: TrialStore) -> None:
        trial, started = self._trial, time.perf_counter()
        labelling = trial.training[0].labelling
        labels = ["background", *(f"class_{number}" for number in range(1, labelling.classes))]
        with self._folder() as folder:
            job = {
                "train": self._write(folder, "train", trial.training),
                "validation": self._write(folder, "validation", trial.validation),
                "labels": labels if labelling.ignored_value is None else [*labels, "ignore"],
            }
            self._run(folder, job, lambda: self._read_epochs(folder / "epochs.jsonl"))
            description = {
                "model": self._tool.identity,
                **json.loads((folder / "model.json").read_text()),
            }
            weights = dict(np.load(folder / "weights.npz"))
        outcome = {
            "best_epoch": len(self._epochs),
            "best_dice": self._epochs[-1].mean_dice,
            "seconds": time.perf_counter() - started,
            "resumed": 0,
            "peak_memory_mb": self._peak_bytes / 1e6,
            "workers": 1,
            "kernel": "torch",
            "weights_hash": hashlib.sha256(save(weights)).hexdigest()[:16],
        }
        metadata = {**formats.LABELS, "origin": trial.origin, DESCRIPTION: json.dumps(description)}
        content = save(weights, metadata)
        store_trial(
            trial, content, self._epochs, outcome, store, self._worker.device, self._progress
        )

    def predict(self, evaluation: Evaluation, store: TrialStore) -> None:
        files = store.evaluation(evaluation.trial_id, evaluation.id)
        if files.path.exists():
            return
        stored = store[self._trial.id].model()
        with self._folder() as folder:
            (folder / "model.json").write_text(json.dumps(stored.description))
            np.savez(folder / "weights.npz", allow_pickle=False, **load(stored.content))
            names = self._write(folder, "test", evaluation.cases)
            self._run(folder, {"test": names})
            masks = [
                np.load(folder / f"{name}.npy").reshape(case.geometry.shape)
                for name, case in zip(names, evaluation.cases, strict=True)
            ]
        files.write_masks(masks)

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="nnunet-", dir=self._worker.scratch) as folder:
            yield Path(folder).absolute()

    def _write(self, folder: Path, part: str, cases: Sequence[Case]) -> list[str]:
        """Test cases go without their masks."""
        names = [f"{part}_{number}" for number in range(len(cases))]
        for name, case in zip(names, cases, strict=True):
            self._progress.note_activity()
            scan, mask = self._worker.read(case, self._trial.view)
            spacing = case.geometry.spacing or (case.geometry.aspect, 1.0)
            truth: Any = {} if part == "test" else {"mask": mask}
            np.savez(folder / f"{name}.npz", image=scan.pixels, spacing=spacing, **truth)
        return names

    def _run(
        self, folder: Path, job: dict[str, Any], on_poll: Callable[[], None] = lambda: None
    ) -> None:
        """Its output goes into the trial's log. It counts as active while it uses a processor."""
        machine = {"device": self._worker.device.type, "cpus": kernel_threads()}
        job = job | self._tool.identity | machine | {"seed": self._trial.seed}
        (folder / "job.json").write_text(json.dumps(job))
        command, used = [self._tool.interpreter, str(PROGRAM), str(folder)], 0.0
        process = psutil.Popen(command, stdin=subprocess.DEVNULL)
        try:
            while process.poll() is None:
                if self._progress.must_stop():
                    raise StoppedError
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    self._peak_bytes = max(self._peak_bytes, process.memory_info().rss)
                    before, used = used, sum(each.cpu_times().user for each in family)
                    if used != before:
                        self._progress.note_activity()
                on_poll()
                time.sleep(POLL_SECONDS)
        finally:
            with suppress(psutil.Error):
                for each in [*process.children(recursive=True), process]:
                    each.kill()
        if process.returncode:
            raise InputError(f"nnU-Net ended with the code {process.returncode}; its log says why")
        on_poll()

    def _read_epochs(self, path: Path) -> None:
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        for number, line in enumerate(lines[len(self._epochs) :], start=len(self._epochs) + 1):
            epoch = Epoch(number, number * self._tool.steps_per_epoch, *json.loads(line))
            self._epochs.append(epoch)
            self._progress.advance(epoch.step)
            self._progress.validated(epoch.loss, epoch.mean_dice)
