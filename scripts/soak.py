"""Long trials of the scheduler, on a two-node cluster on loopback. Too slow for CI.

python scripts/soak.py kills [COUNT]           kill -9 at random; compare with an undisturbed run
python scripts/soak.py many [TRIALS] [STEPS]   the driver's memory, and how busy the workers are
"""

import random
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil
from polars.testing import assert_frame_equal

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from conftest import STUDY, run_in_process, write_dataset

from capsbench.store.results import Results
from capsbench.store.trials import TrialStore
from clusters import descendants, node, started, token_environment


def trials_in(store: TrialStore) -> list[str]:
    return [file.parent.name for file in store.path.glob("[!.]*/trial.json")]


def kills(folder: Path, environment: dict[str, str], head: Any, count: int = 20) -> None:
    study, store, chance = folder / "study.yaml", TrialStore(folder / "runs"), random.Random(0)
    train = "steps: 6000, checkpoint_seconds: 0.1"
    study.write_text(STUDY.replace("steps: 20", train) + f"seeds: {list(range(count // 5))}")
    command = ("run", study, "--address", head.address, "--no-estimate", "--out", folder / "runs")
    stored: dict[Path, int] = {}
    with ExitStack() as stack:

        def second_node() -> Any:
            return stack.enter_context(node(environment, "--join", head.address, "--cpus", 1))

        def new_run() -> Any:
            return stack.enter_context(started(*command, env=environment))

        second, run, done = second_node(), new_run(), 0
        while done < count:
            time.sleep(chance.uniform(0.5, 12))
            assert run.poll() is None, f"it ended before the last kill: {run.stderr.read()}"
            target = chance.choice(["worker", "worker", "node", "driver", "run"])
            victims = {
                "worker": [psutil.Process(c.pid) for c in store.work.live_claims().values()][:1],
                "node": [second, *second.children(recursive=True)],
                "driver": descendants(run, "capsbench.execution.ray.driver"),
                "run": [run, *run.children(recursive=True)],
            }[target]
            for victim in victims:
                with suppress(psutil.NoSuchProcess):
                    victim.kill()
            done += bool(victims)
            second = second_node() if target == "node" else second
            run = new_run() if target == "run" else run
            now = {file: file.stat().st_mtime_ns for file in folder.glob("runs/_store/[!.]*/*")}
            assert stored.items() <= now.items(), "a stored trial changed"
            stored = now
            print(f"kill {done}: {target}; {len(trials_in(store))} trials stored", flush=True)
        assert run.wait() == 0, run.stderr.read()
    results = Results.open(folder / "runs/demo")
    undisturbed = run_in_process(study, folder / "undisturbed")
    assert_frame_equal(results.frames, undisturbed.frames, check_exact=True)
    assert_frame_equal(results.history, undisturbed.history, check_exact=True)
    resumed = results.folds.unique("trial")["resumed"]
    print(f"{len(resumed)} trials, resumed {resumed.sum()} times, equal the undisturbed run's")


def many(
    folder: Path, environment: dict[str, str], head: Any, trials: int = 500, steps: int = 700
) -> None:
    study, store = folder / "study.yaml", TrialStore(folder / "runs")
    one_method = STUDY.partition("  unet")[0].replace("steps: 20", f"steps: {steps}")
    study.write_text(one_method + f"seeds: {list(range(trials // 2))}")
    command = ("run", study, "--address", head.address, "--no-estimate", "--out", folder / "runs")
    with (
        node(environment, "--join", head.address, "--cpus", 3),
        started(*command, env=environment) as run,
    ):
        began = time.monotonic()
        for line in run.stderr:
            done = int(line[1:].partition("/")[0]) if line.startswith("[") else -1
            if done % (trials // 5) == 0 or done == trials // 10:
                processes = [run, *descendants(run, "capsbench.execution.ray.driver")]
                with suppress(psutil.NoSuchProcess):
                    memory = [round(each.memory_info().rss / 1e6) for each in processes]
                    print(f"{done} trials: the command and the driver hold {memory} MB", flush=True)
            if done == trials:
                seconds = time.monotonic() - began
                break
        run.communicate()
        assert run.returncode == 0
    training = sum(store[key].outcome()["seconds"] for key in trials_in(store))
    print(f"{seconds:.0f} s; a trial trains for {training / trials:.1f} s")
    print(f"4 workers were in the training loop {training / 4 / seconds:.1%} of the time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_dataset(Path(name, "data"))
        with node(variables := token_environment(Path(name)), "--cpus", 1) as first:
            trial = {"kills": kills, "many": many}[sys.argv[1]]
            trial(Path(name), variables, first, *map(int, sys.argv[2:]))
