"""Ablations and benchmarks for medical image segmentation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from capsbench.errors import InputError

if TYPE_CHECKING:
    from capsbench.api import plan, report, run
    from capsbench.execution.runner import TrialsFailedError
    from capsbench.models.registry import build_model

__all__ = ["InputError", "TrialsFailedError", "build_model", "plan", "report", "run"]

# Imported on first use, so that reports need no torch, and models no Polars or Ray.
_MODULES = {
    "build_model": "models.registry",
    "plan": "api",
    "report": "api",
    "run": "api",
    "TrialsFailedError": "execution.runner",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'capsbench' has no attribute '{name}'")
    return getattr(import_module(f"capsbench.{_MODULES[name]}"), name)
