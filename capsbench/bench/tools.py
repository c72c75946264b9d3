"""Time what surrounds training: the commands, scoring and scheduling."""

import math
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from capsbench.bench.figures import Figure, median_seconds
from capsbench.data.cases import Labelling
from capsbench.execution.events import Event
from capsbench.execution.runner import Request, Runner
from capsbench.ivus.simulator.pullback import simulate_patient
from capsbench.metrics.definitions import MaskPair, score_class

GROUP = "Tools, on simulated data"
PLANNED_TRIALS, FRAME_ROWS, SCORED_PAIRS, SCHEDULED_TRIALS = 10_000, 1_000_000, 40, 40
_RSS_UNITS_PER_MB = 1e6 if sys.platform == "darwin" else 1e3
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
        "methods": {f"net{width}": {"model": "unet_res", "widths": [2, width]} for width in (2, 3)},
        "baseline": "net3",
        "grid": {"train.seed": list(range(cells))},
    }
    path.write_text(yaml.safe_dump(study))
    return path


def _command(case: str, seconds: float, *arguments: object) -> Iterator[Figure]:
    command = [sys.executable, "-m", "capsbench", *map(str, arguments)]
    peak = int(subprocess.check_output([sys.executable, "-c", _MEASURING_PARENT, *command]))
    run = partial(subprocess.run, command, capture_output=True, check=True)
    yield Figure(GROUP, case, "time", median_seconds(run, seconds), "s")
    yield Figure(GROUP, case, "peak memory", peak / _RSS_UNITS_PER_MB, "MB")


def _reporting(folder: Path, scale: float, seconds: float) -> Iterator[Figure]:
    """One real trial, linked into the store under every id, makes a study of any size."""
    runner = Runner(Request(_study(folder / "first.yaml", "ivus20", 1), folder))
    first = runner.plan().ready[0]
    (tested,) = first.evaluations
    rows_a_trial = len(tested.cases) * (first.trial.classes - 1)
    cells = math.ceil(scale * FRAME_ROWS / rows_a_trial / 10)
    study = _study(folder / "report.yaml", "ivus20", cells)
    with runner.cluster() as cluster:
        cluster.run([first], lambda event: None)
    backlog = Runner(Request(study, folder)).plan()
    files = list((folder / "_store" / first.trial.id).iterdir())
    for task in backlog.ready:
        copy = folder / "_store" / task.trial.id
        copy.mkdir()
        for file in files:
            (copy / file.name.replace(tested.id, task.evaluations[0].id)).hardlink_to(file)
    trials = len(backlog.trials)
    rows = trials * rows_a_trial
    yield from _command(f"run, {trials:,} stored trials", seconds, "run", study, "--out", folder)
    yield from _command(f"report, {rows:,} rows", seconds, "report", folder / "report")


def _scores(predicted: np.ndarray, true: np.ndarray) -> dict[str, Any]:
    return score_class(MaskPair(predicted, true, (1, 1), Labelling((0, 1))), (1,))


def _scoring(count: int, seconds: float) -> Iterator[Figure]:
    """Neighbouring frames' masks stand for prediction and truth."""
    masks = [mask for _, mask in islice(simulate_patient("ivus20", "01", 0), 21)]
    regions = [(a == label, b == label) for a, b in pairwise(masks) for label in (1, 2)]
    pairs = list(islice(cycle(regions), count))
    case = f"scoring, {count:,} mask pairs"
    compared = itemgetter("dice", "hd95", "assd")
    our_scores = [compared(_scores(*pair)) for pair in regions]
    ours = median_seconds(lambda: [_scores(*pair) for pair in pairs], seconds)
    yield Figure(GROUP, case, "all seven metrics", 1000 * ours / count, "ms a pair")
    if not find_spec("monai"):
        return
    if np.allclose([monai_scores(*pair) for pair in regions], our_scores, rtol=1e-4):
        theirs = median_seconds(lambda: [monai_scores(*pair) for pair in pairs], seconds)
        yield Figure(GROUP, case, "MONAI's three", 1000 * theirs / count, "ms a pair")
        yield Figure(GROUP, case, "MONAI over ours", theirs / ours, "x")
    else:
        yield Figure(GROUP, case, "MONAI's three", None, "", "its scores differ from ours")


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
    case = f"scheduling, {len(trials):,} trials"
    ends = [moment for event, moment in events if event.kind == "finished"]
    if len(ends) < len(trials):
        cause = next(event.text for event, _ in events if event.kind == "failed")
        yield Figure(GROUP, case, "a slot's time a trial", None, "s", cause)
        return
    slots = next(event.number for event, _ in events if event.kind == "slots")
    yield Figure(GROUP, case, "until the first trial ends", ends[0] - started, "s")
    if len(ends) > slots:
        each = (ends[-1] - ends[slots - 1]) * slots / (len(ends) - slots)
        yield Figure(GROUP, case, "a slot's time a trial", each, "s")
