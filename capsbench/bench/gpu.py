"""Check and time all that a GPU changes, and write a file for a bug report.

On a machine with only torch, Triton and Numba:
python -m capsbench.bench.gpu [FILE.json]
"""

import json
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import distributions
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from capsbench.bench import gpu_checks
from capsbench.bench.figures import Figure, show
from capsbench.bench.gpu_checks import Scope
from capsbench.errors import InputError
from capsbench.kernels.devices import nvidia_cards
from capsbench.outputs import replacing, require_replaceable, signature

KIND, USUAL_FILE = "bench gpu", Path("gpu-check.json")
MOST_SECONDS = 460
LIBRARIES = ("capsbench", "torch", "triton", "numba", "numpy")

Check = Callable[[Scope], Iterator[Figure]]


def check_gpu(
    path: Path,
    scope: Scope = Scope(),  # noqa: B008
    checks: Sequence[Check] = gpu_checks.CHECKS,
    seconds: float = MOST_SECONDS,
) -> bool:
    """Returns whether all passed. The file is written even if the checks are interrupted."""
    require_replaceable(path, KIND)
    started, figures = time.monotonic(), list[Figure]()

    def all_figures() -> Iterator[Figure]:
        for check in checks:
            for figure in _in_subprocess(check, scope, started + seconds):
                figures.append(figure)
                yield figure
            if check is gpu_checks.device and any(figure.fault for figure in figures):
                return

    try:
        show(all_figures())
    finally:
        report = {
            "about": signature(KIND),
            "system": f"{platform.platform()}, Python {platform.python_version()}",
            "libraries": {name: d.version for name in LIBRARIES for d in distributions(name=name)},
            "torch_cuda": torch.version.cuda,
            "cards": [card._asdict() for card in nvidia_cards()],
            "seconds": round(time.monotonic() - started),
            "figures": [figure._asdict() for figure in figures],
        }
        with replacing(path, KIND) as draft:
            draft.write_text(json.dumps(report, indent=1) + "\n")
        print(f"\nTo report a fault, attach {path}", file=sys.stderr)
    return not any(figure.fault for figure in figures)


def _in_subprocess(check: Check, scope: Scope, deadline: float) -> Iterator[Figure]:
    """So that a crash, a hang or a broken CUDA context costs only this check."""
    context, fault = get_context("spawn"), "the time was up before it ended"
    reader, writer = context.Pipe(duplex=False)
    if time.monotonic() < deadline:
        (process := context.Process(target=_send_figures, args=(check, scope, writer))).start()
        writer.close()
        try:
            while reader.poll(max(0, deadline - time.monotonic())):
                if (figure := reader.recv()) is None:
                    return
                yield figure
        except EOFError:
            process.join()
            fault = f"its process ended with the code {process.exitcode}"
        finally:
            process.kill()
            process.join()
    yield _failure(check, fault)


def _send_figures(check: Check, scope: Scope, writer: Connection) -> None:
    try:
        for figure in check(scope):
            writer.send(figure)
    except Exception:
        writer.send(_failure(check, traceback.format_exc()))
    writer.send(None)


def _failure(check: Check, fault: str) -> Figure:
    return Figure("Unfinished", check.__name__, "", None, "", fault)


if __name__ == "__main__":
    try:
        sys.exit(not check_gpu(Path(sys.argv[1]) if sys.argv[1:] else USUAL_FILE))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
