"""A run's temporary folder on each node, for prepared cases and copies of the user's code."""

import tempfile
from pathlib import Path


def run_folder(run_id: str) -> Path:
    """Make the folder if it is missing. Only this user can read it, since it holds scans."""
    folder = Path(tempfile.gettempdir(), f"capsbench-run-{run_id}")
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder
