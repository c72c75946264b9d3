"""Prove that a GPU works before anything trains on it, or say what to install."""

import os
import shutil
import subprocess
import sysconfig
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from capsbench.errors import InputError, first_line

FAKE_GPUS = "CAPSBENCH_FAKE_GPUS"
"""Set on a node whose GPUs are only declared, to try a cluster out. Its trials use the CPU."""
ON_THE_CPU = "or use the CPU, with run's --gpus 0 or an empty CUDA_VISIBLE_DEVICES"
MOUNTED_DRIVER = Path("/usr/local/nvidia")
"""Where GKE puts the node's driver in a container."""
CONTEXT_BYTES = 1e9
"""What a process holds on a card besides its tensors, and a margin."""


class Build(NamedTuple):
    """One of torch's builds, with the drivers and compute capabilities that it runs on."""

    name: str
    least_driver: int
    capabilities: tuple[float, float]


BUILDS = (Build("cu130", 580, (7.5, 12.1)), Build("cu126", 525, (5.0, 9.0)))


class Card(NamedTuple):
    name: str
    driver: str
    capability: float


def nvidia_cards() -> list[Card]:
    """What the driver knows of, whether or not torch can use it."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
        rows = (line.rsplit(", ", 2) for line in listed.stdout.splitlines())
        return [Card(name, driver, float(capability)) for name, driver, capability in rows]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def has_gpu() -> bool:
    """Whether this process has a GPU that torch can use, or could with another build."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    # Drivers before 510 do not answer the query.
    return bool(nvidia_cards()) or Path("/dev/nvidia0").exists() or torch.cuda.is_available()


def training_device(on_gpu: bool) -> torch.device:
    return torch.device("cuda" if on_gpu and not os.environ.get(FAKE_GPUS) else "cpu")


def proven_device(needs_triton: bool) -> torch.device:
    """This process's GPU, or without one the CPU. A GPU that does not work is an error."""
    if (on_gpu := has_gpu()) and (fault := gpu_fault(needs_triton)):
        raise InputError(f"this machine {fault}")
    return training_device(on_gpu)


def gpu_fault(needs_triton: bool) -> str | None:
    """Run one kernel of torch's and one of Triton's. The answer follows a node's name."""
    if os.environ.get(FAKE_GPUS):
        return None
    with warnings.catch_warnings(action="ignore"):
        try:
            _run_torch_kernel()
        except Exception as error:
            if _is_taken(error):
                return None
            cause = f"torch {torch.__version__} says: {first_line(error)}"
            return f"cannot use its GPU ({cause}); {_torch_remedy(nvidia_cards())}, {ON_THE_CPU}"
    if not needs_triton:
        return None
    try:
        _run_triton_kernel()
    except Exception as error:
        if _is_taken(error):
            return None
        cause = _toolchain_fault() or f"{first_line(error)}; run `capsbench bench gpu` there"
        otherwise = "or set `kernel: reference`, which is far slower"
        return f"cannot run the capsule kernels: {cause}, {otherwise}"
    return None


def _is_taken(error: Exception) -> bool:
    """Whether the card works, and is someone else's for now."""
    return any(words in str(error) for words in ("out of memory", "busy or unavailable"))


def share_held_by_others() -> float:
    """How much of this process's GPU other processes hold, from 0 to 1. Without a GPU, 0."""
    if os.environ.get(FAKE_GPUS):
        # Nothing can be measured, so running out of memory is enough to rehearse a full card.
        return 0.5 if os.environ.get("CUDA_VISIBLE_DEVICES") else 0
    if not torch.cuda.is_available():
        return 0
    try:
        free, total = torch.cuda.mem_get_info()
    except RuntimeError as error:
        return 1 if _is_taken(error) else 0
    return max(0, 1 - (free + torch.cuda.memory_reserved()) / (total - CONTEXT_BYTES))


def _run_torch_kernel() -> None:
    if (torch.ones(4, device="cuda") * 2).sum().item() != 8:
        raise RuntimeError("a sum came out wrong")


def _run_triton_kernel() -> None:
    from capsbench.kernels.gpu.proof import prove

    prove(torch.device("cuda"))


def _torch_remedy(cards: list[Card]) -> str:
    if not cards and any(MOUNTED_DRIVER.glob("lib64/libcuda.so*")):
        return f"add {MOUNTED_DRIVER}/lib64 to LD_LIBRARY_PATH, and {MOUNTED_DRIVER}/bin to PATH"
    if not cards:
        return (
            f"nvidia-smi lists none, so install NVIDIA's driver {BUILDS[0].least_driver} or later"
        )
    found = f"for the {cards[0].name} with driver {cards[0].driver}"
    suited = [
        build
        for build in BUILDS
        if all(build.capabilities[0] <= card.capability <= build.capabilities[1] for card in cards)
    ]
    if not suited:
        return f"{found}, choose a build at https://pytorch.org/get-started/locally"
    for build in suited:
        if int(cards[0].driver.partition(".")[0]) >= build.least_driver:
            wheel = f"torch=={torch.__version__.partition('+')[0]}+{build.name}"
            index = f"https://download.pytorch.org/whl/{build.name}"
            return f"{found}, run `pip install {wheel} --index-url {index}`"
    return f"{found}, install NVIDIA's driver {suited[0].least_driver} or later"


def _toolchain_fault() -> str | None:
    """Triton compiles a small C module before its first launch."""
    if not find_spec("triton"):
        return "Triton is missing; run `pip install triton`"
    compilers = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return "Triton finds no C compiler; run `apt install gcc libc6-dev` or name one in CC"
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        package = f"python{sysconfig.get_python_version()}-dev"
        return f"Triton finds no Python.h; run `apt install {package}`"
    return None


def is_gpu_broken() -> bool:
    """After a device-side assert or an illegal access, every later CUDA call of a process fails."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 itself. Elsewhere it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
