"""Set up a process whose only job is to train."""

import gc
from functools import cache

import torch


def set_up_process(threads: int) -> None:
    """Call it on the thread that will compute, once the training code is imported."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    _freeze_imports()


@cache
def _freeze_imports() -> None:
    """Each full search for garbage would spend a tenth of a second on the imported objects.

    It is done only once, since a frozen trial's leftovers would never be freed.
    """
    # The first optimiser imports torch's compiler, which is no part of a trial's time or memory.
    torch.optim.SGD([torch.zeros(1)])
    gc.freeze()
