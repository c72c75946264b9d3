"""Run the user's code from the copy that a trial carries."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from capsbench.plugins.plugin import Plugin
from capsbench.plugins.workspace import Workspace


def running(plugins: Sequence[Plugin], scratch: Path) -> AbstractContextManager[object]:
    """Build and call these plug-ins only inside this block. Copies go into `scratch`."""
    return Workspace(plugins).shared() if plugins else nullcontext()
