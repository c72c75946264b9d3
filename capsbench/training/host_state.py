"""What a call may change in Python. A CUDA graph would leave all of it as it was when recorded."""

import io
import pickle
import random
import sys
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsbench.plugins.running import users_modules


def host_state(owners: object, restored: list[Tensor]) -> object:
    """The host's random generators, all that `owners` hold, and the variables of the user's code.

    The `restored` tensors may change in place. What cannot be read gives a value that equals none.
    """
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
    pickler = _StatePickler(content := io.BytesIO(), restored)
    try:
        for part in [generators, owners, *map(_variables, users_modules())]:
            pickler.dump(part)
        # This list grows as it is read.
        for code in pickler.users_code:
            pickler.dump(_variables(code))
    except Exception:
        return object()
    return content.getvalue()


class _StatePickler(pickle.Pickler):
    """Writes tensors and code by their identity."""

    def __init__(self, file: io.BytesIO, restored: list[Tensor]) -> None:
        super().__init__(file)
        self._restored = {tensor.untyped_storage() for tensor in restored}
        self._modules = users_modules()
        self.users_code: list[Any] = []

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, Tensor):
            return id(value), 0 if value.untyped_storage() in self._restored else value._version
        if not isinstance(value, type | FunctionType | ModuleType):
            return None
        is_users = sys.modules.get(getattr(value, "__module__", "")) in self._modules
        if is_users and value not in self.users_code:
            self.users_code.append(value)
        return id(value)


def _variables(code: type | FunctionType | ModuleType) -> list[Any]:
    """Its attributes, and for a function also its defaults and what it closes over."""
    values = [
        value
        for name, value in vars(code).items()
        if not name.startswith(("__", "_abc_"))
        and not isinstance(value, property | staticmethod | classmethod)
    ]
    if isinstance(code, FunctionType):
        with suppress(ValueError):
            values += [code.__defaults__, *(cell.cell_contents for cell in code.__closure__ or ())]
    return values
