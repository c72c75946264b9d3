"""Time what surrounds training: the commands, scoring and scheduling."""

import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from capsbench.bench.figures import Figure, median_seconds
from capsbench.execution.events import Event
from capsbench.execution.runner import Request, Runner
from capsbench.ivus.simulator.pullback import simulate_patient
from capsbench.metrics.definitions import MaskPair, score_class
from capsbench.store.trials import TrialStore

GROUP = "Tools, on simulated data"
PLANNED_TRIALS, FRAME_ROWS, SCORED_PAIRS, SCHEDULED_TRIALS = 10_000, 1_000_000, 40, 40
# A child's peak memory starts from its parent's, so a small process stands between.
_MEASURING_PARENT = (
    "import resource, subprocess, sys; "
    "subprocess.run(sys.argv[1:], capture_output=True, check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure(scale: float = 1, seconds: float = 2) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from _command("--help", seconds, "--help")
        trials = 10 * math.ceil(scale * PLANNED_TRIALS / 10)
        study = _study(folder / "plan.yaml", "ivus20", trials // 10)
        Runner(Request(_study(folder / "warm.yaml", "ivus20", 1), folder))
        case, plan = f"plan, {trials:,} trials", ("plan", study, "--out", folder)
        yield from _command(f"{case}, no estimate", seconds, *plan, "--no-estimate")
        yield from _command(f"{case}, probed before", seconds, *plan)
        yield from _reporting(folder, scale, seconds)
        yield from _scoring(math.ceil(scale * SCORED_PAIRS), seconds)
        yield from _scheduling(folder, math.ceil(scale * SCHEDULED_TRIALS / 10))


def _study(path: Path, data: str, cells: int) -> Path:
    """Ten trials a cell, each of one step of a tiny network."""
    study = {
        "data": data,
        "split": {"test": {"patients": 5 if data == "ivus20" else 1}, "images": 5},
        "train": {"steps": 1, "size": 8},
        "methods": {
            name: {"model": "unet_res", "widths": [2, w]} for name, w in (("a", 2), ("b", 3))
        },
        "baseline": "b",
        "grid": {"train.seed": list(range(cells))},
    }
    path.write_text(yaml.safe_dump(study))
    return path


def _command(case: str, seconds: float, *arguments: object) -> Iterator[Figure]:
    command = [sys.executable, "-m", "capsbench", *map(str, arguments)]
    peak = int(subprocess.check_output([sys.executable, "-c", _MEASURING_PARENT, *command]))
    taken = median_seconds(
        lambda: subprocess.run(command, capture_output=True, check=True), seconds
    )
    yield Figure(GROUP, case, "time", taken, "s")
    yield Figure(
        GROUP, case, "peak memory", peak / (1e6 if sys.platform == "darwin" else 1e3), "MB"
    )


def _reporting(folder: Path, scale: float, seconds: float) -> Iterator[Figure]:
    """One real trial, linked into the store under every id, makes a study of any size."""
    runner = Runner(Request(_study(folder / "first.yaml", "ivus20", 1), folder))
    first, store = runner.plan().ready[0], TrialStore(folder)
    (tested,) = first.evaluations
    rows_a_trial = len(tested.cases) * (first.trial.classes - 1)
    study = _study(
        folder / "report.yaml", "ivus20", math.ceil(scale * FRAME_ROWS / rows_a_trial / 10)
    )
    with runner.cluster() as cluster:
        cluster.run([first], lambda event: None)
    backlog = Runner(Request(study, folder)).plan()
    files = list(Path(str(store[first.trial.id].path)).iterdir())
    for task in backlog.ready:
        (own := Path(str(store[task.trial.id].path))).mkdir()
        for file in files:
            os.link(str(file), own / file.name.replace(tested.id, task.evaluations[0].id))
    trials = len(backlog.trials)
    yield from _command(f"run, {trials:,} stored trials", seconds, "run", study, "--out", folder)
    yield from _command(
        f"report, {trials * rows_a_trial:,} rows", seconds, "report", folder / "report"
    )


def score_region(predicted: np.ndarray, true: np.ndarray) -> dict[str, Any]:
    return score_class(MaskPair(predicted, true, (1, 1)), 1)


def _scoring(count: int, seconds: float) -> Iterator[Figure]:
    """Neighbouring frames' masks stand for prediction and truth."""
    masks = [mask for _, mask in islice(simulate_patient("ivus20", "01", 0), 21)]
    regions = [(a == label, b == label) for a, b in pairwise(masks) for label in (1, 2)]
    pairs = list(islice(cycle(regions), count))
    case, scores = f"scoring, {count:,} mask pairs", [score_region(*pair) for pair in regions]
    ours = median_seconds(lambda: [score_region(*pair) for pair in pairs], seconds)
    yield Figure(GROUP, case, "all seven metrics", 1000 * ours / count, "ms a pair")
    if find_spec("monai"):
        theirs = [monai_scores(*pair) for pair in regions]
        if not np.allclose(
            theirs, np.array([(s["dice"], s["hd95"], s["assd"]) for s in scores]), rtol=1e-4
        ):
            yield Figure(GROUP, case, "MONAI's three", None, "", "its scores differ from ours")
            return
        taken = median_seconds(lambda: [monai_scores(*pair) for pair in pairs], seconds)
        yield Figure(GROUP, case, "MONAI's three", 1000 * taken / count, "ms a pair")
        yield Figure(GROUP, case, "MONAI over ours", taken / ours, "x")


def monai_scores(
    predicted: np.ndarray, true: np.ndarray, spacing: tuple[float, float] = (1, 1)
) -> list[float]:
    """Dice, the 95th-percentile Hausdorff distance and the symmetric surface distance."""
    import torch
    from monai import metrics

    pair = torch.from_numpy(predicted)[None, None], torch.from_numpy(true)[None, None]
    with warnings.catch_warnings(action="ignore"):
        scores = (
            metrics.compute_dice(*pair),
            metrics.compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing),
            metrics.compute_average_surface_distance(*pair, True, symmetric=True, spacing=spacing),
        )
    return [float(score) for score in scores]


def _scheduling(folder: Path, cells: int) -> Iterator[Figure]:
    """A slot's time for each trial that does next to nothing, once its worker has started."""
    runner = Runner(Request(_study(folder / "schedule.yaml", "ivus40", cells), folder))
    events: list[tuple[Event, float]] = []
    trials, started = runner.plan().ready, time.perf_counter()
    with runner.cluster() as cluster:
        cluster.run(trials, lambda event: events.append((event, time.perf_counter())))
    case, ends = (
        f"scheduling, {len(trials):,} trials",
        [t for e, t in events if e.kind == "finished"],
    )
    if len(ends) < len(trials):
        cause = next(event.text for event, _ in events if event.kind == "failed")
        yield Figure(GROUP, case, "a slot's time a trial", None, "s", cause)
        return
    slots = events[0][0].number
    yield Figure(GROUP, case, "until the first trial ends", ends[0] - started, "s")
    if len(ends) > slots:
        each = (ends[-1] - ends[slots - 1]) * slots / (len(ends) - slots)
        yield Figure(GROUP, case, "a slot's time a trial", each, "s")
