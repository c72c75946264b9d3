import gc
import weakref

import torch

from capsbench.training import process


def test_setting_up_again_does_not_keep_a_trials_leftovers_for_ever():
    threads = torch.get_num_threads()
    process._freeze_imports.cache_clear()
    try:
        process.set_up_process(threads)
        leftover = torch.nn.Identity()
        leftover.cycle = [leftover]
        found = weakref.ref(leftover)
        process.set_up_process(threads)
        del leftover
        gc.collect()
        assert gc.get_freeze_count() and found() is None
    finally:
        gc.unfreeze()
        torch.set_flush_denormal(False)
