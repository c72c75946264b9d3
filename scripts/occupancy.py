"""How busy a study of short trials keeps eight pretend GPUs, on two nodes on loopback.

python scripts/occupancy.py FOLDER [--trials 1000] [--kill]

Each trial sleeps for 10 s in its only step, and is then stored, tested and scored as usual. Only
the sleep counts as occupied, out of the whole time from the command's start to its exit. With
--kill, one node is killed halfway. Give both runs one FOLDER, and the later one compares the two.
"""

import argparse
import sys
import time
from pathlib import Path

from polars.testing import assert_frame_equal

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from conftest import write_dataset

from capsbench.kernels.devices import FAKE_GPUS
from capsbench.store.results import Results
from clusters import kill, node, started, token_environment

GPUS_A_NODE, SLEEP_SECONDS = 4, 10
SLEEPER = f"""\
import os, time, torch

def net(classes):
    return torch.nn.Conv2d(1, classes, 1)

def sleep(image, mask):
    if "RAY_JOB_ID" in os.environ:
        time.sleep({SLEEP_SECONDS})
    return image, mask
"""
STUDY = """\
name: demo
data: data
split: {folds: 2, test: {patients: 2}}
train: {steps: 1, batch: 1, size: 16, augment: {custom: sleeper:sleep}}
methods: {net: {model: sleeper:net}}
"""


def run_study(folder: Path, trials: int, kills: bool) -> float:
    """Returns the seconds that the command took."""
    write_dataset(folder / "data")
    (folder / "sleeper.py").write_text(SLEEPER)
    (folder / "study.yaml").write_text(f"{STUDY}seeds: {list(range(trials // 2))}")
    environment = token_environment(folder) | {FAKE_GPUS: "1"}
    environment["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(GPUS_A_NODE)))
    size = ("--cpus", GPUS_A_NODE, "--gpus", GPUS_A_NODE, "--memory-gb", 8)
    with (
        node(environment, *size) as head,
        node(environment, *size, "--join", head.address) as second,
    ):
        began = time.monotonic()
        command = ("run", "study.yaml", "--address", head.address, "--no-estimate")
        with started(*command, cwd=folder, env=environment) as run:
            for line in run.stderr:
                print(f"{time.monotonic() - began:7.1f} {line}", end="", file=sys.stderr)
                if kills and line.startswith(f"[{trials // 2}/"):
                    kill(second.children(recursive=True))
            assert run.wait() == 0
        return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--kill", action="store_true")
    options = parser.parse_args()
    folders = [options.folder.absolute() / name for name in ("undisturbed", "killed")]
    seconds = run_study(folders[options.kill], options.trials, options.kill)
    (folders[options.kill] / "done").touch()
    print(f"{options.trials} trials in {seconds:.0f} s")
    if not options.kill:
        print(f"{options.trials * SLEEP_SECONDS / (2 * GPUS_A_NODE * seconds):.1%} occupied")
    if all((folder / "done").exists() for folder in folders):
        one, other = (Results.open(folder / "runs/demo") for folder in folders)
        assert_frame_equal(one.frames, other.frames, check_exact=True)
        assert_frame_equal(one.history, other.history, check_exact=True)
        print("Scores and histories are the same with a node killed halfway")


if __name__ == "__main__":
    main()
