"""Say why and where a task failed, and whether it would fail again."""

import re

from capsbench.errors import DiskFullError, InputError, described, first_line
from capsbench.planning.trials import Trial
from capsbench.store.logs import Log
from capsbench.store.work import Failure

# With more than this share held by others, a card is no longer free, or is full.
FREE_CARD, FULL_CARD = 0.05, 0.9


def full_card_failure(error: BaseException, place: str) -> Failure | None:
    """If other processes on the GPU are to blame. On a full one, errors take many forms."""
    from capsbench.kernels.devices import share_held_by_others

    if isinstance(error, DiskFullError):
        return None
    held = share_held_by_others()
    if held <= (FREE_CARD if _is_gpu_memory_error(error) else FULL_CARD):
        return None
    cause = f"{place} is too full, as other processes hold {held:.0%} of its memory"
    remedy = "free the card, or raise --gpus if trials share it, and run again"
    return Failure("error", f"{cause} ({first_line(error).partition('. ')[0]}); {remedy}")


def _is_gpu_memory_error(error: BaseException) -> bool:
    import torch

    signs = "CUDA.*out of memory|_ALLOC(ATION)?_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search(signs, str(error)))


def error_failure(error: BaseException, trial: Trial, steps_done: int | None) -> Failure:
    """Classify and describe a task's error. `steps_done` is None before the training began."""
    from capsbench.training.loop import DivergedError

    words = first_line(error)
    if isinstance(error, DivergedError):
        return Failure("diverged", words)
    is_host_memory_error = isinstance(error, MemoryError) or "can't allocate memory" in words
    if is_host_memory_error or _is_gpu_memory_error(error):
        size = re.search(r"allocate ([\d.]+ \w+)", words)
        asked = f" when it asked for {size[1]}" if size else ""
        remedy = (
            "lower train.size or train.batch, or free more memory and run again with --retry-failed"
        )
        return Failure("memory", f"out of memory{asked}; {remedy}")
    if isinstance(error, InputError):
        return Failure("error", words)
    return Failure("error", f"{described(error, _user_files(trial))}, {_when(steps_done, trial)}")


def crash_failure(ray_message: str, trial: Trial, log: Log) -> Failure | None:
    """Why a trial's worker died, if the trial is to blame."""
    if crash := log.crash(_user_files(trial)):
        return Failure("error", f"{crash}, {_when(log.step, trial)}")
    if "OutOfMemoryError" in ray_message or "low on memory" in ray_message:
        return Failure(
            "memory",
            "its node ran out of memory; lower train.size or train.batch, or raise --cpus so "
            "that fewer trials run at once, and run again with --retry-failed",
        )
    return None


def _user_files(trial: Trial) -> set[str]:
    return {path for plugin in trial.plugins for path in plugin.code.paths}


def _when(steps_done: int | None, trial: Trial) -> str:
    if steps_done is None:
        return "before the first step"
    return f"in step {steps_done + 1:,}" if steps_done < trial.steps else "in testing"
