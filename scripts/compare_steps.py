"""Time a training step of this checkout against another's, on one thread.

Each has a process, and they take turns, so that a machine's drift falls on both. A step is the
forward pass, a loss, the backward pass and Adam. A figure is a median of processor times. A case
is a capsule network, or with "unet:" the U-Net of its size.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

CAPSULES = ["3,5,7,9@64", "3,6,12,24,48@256", "4,9,14@180"]
CASES = [*CAPSULES, "unet:3,5,7,9@64", "unet:3,5,7,9@256", "unet:3,6,12,24,48@256"]
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+avx"}


def serve(case: str) -> None:
    """Take a step for each line of input, and print its seconds."""
    import torch

    from capsbench import build_model

    # Once a large block has been freed, as in any real trial, glibc keeps freed memory for reuse.
    torch.empty(2**24, dtype=torch.uint8)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    shape, size = (json.loads(f"[{part}]") for part in case.removeprefix("unet:").split("@"))
    model = {"model": "matwo", "shape": shape}
    network = build_model({"model": "unet_res", "match": model} if "unet:" in case else model, 3)
    if hasattr(network, "backend") and network.backend.fault:
        sys.exit(network.backend.fault)

    def scores() -> torch.Tensor:
        """Through the method that each checkout's training calls."""
        if "unet:" in case and hasattr(network, "backend"):
            return network.outputs(images).heads[0].softmax(1)
        return network(images)

    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    images, truth = torch.rand(1, 1, *size * 2), torch.rand(1, 3, *size * 2)
    for _ in sys.stdin:
        start = time.process_time()
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(scores(), truth).backward()
        optimiser.step()
        print(time.process_time() - start, flush=True)


def step(server: subprocess.Popen) -> float:
    print(file=server.stdin, flush=True)
    return float(server.stdout.readline())


def compare(case: str, other: Path, seconds: float, avx2: bool) -> None:
    command, pipe = [sys.executable, __file__, other, "--serve", case], subprocess.PIPE
    old, new = (
        subprocess.Popen(
            command,
            env=os.environ | {"PYTHONPATH": str(root.resolve())} | (AVX2 if avx2 else {}),
            stdin=pipe,
            stdout=pipe,
            text=True,
        )
        for root in (other, Path(__file__).parents[1])
    )
    with old, new:
        for server in (old, new, old, new):
            step(server)
        pairs: list[tuple[float, float]] = []
        while sum(map(sum, pairs)) < seconds:
            pairs.append((step(old), step(new)))
    before, after = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = statistics.median(theirs / ours for theirs, ours in pairs)
    print(f"{case:<22} {before:7.1f} ms there {after:7.1f} ms here {ratio:5.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("cases", nargs="*", default=CASES, metavar="[unet:]SHAPE@SIZE")
    parser.add_argument("--seconds", type=float, default=10, help="for each case")
    parser.add_argument("--avx2", action="store_true", help="compile the kernels for AVX2")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve)
    for case in options.cases:
        compare(case, options.other, options.seconds, options.avx2)


if __name__ == "__main__":
    main()
