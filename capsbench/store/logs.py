"""What a trial prints, kept in bounded space."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capsbench.store.location import Location

START_BYTES, END_BYTES = 50_000, 200_000
HEADER_BYTES = 32
ATTEMPT = "--- attempt on"
CUT = b"\n[... output was left out here ...]\n"


def header(step: int) -> bytes:
    """The first line. It is overwritten at every step, so that it outlasts a crash."""
    return f"step {step}".ljust(HEADER_BYTES - 1).encode() + b"\n"


def trim(path: Path) -> None:
    """Cut the middle out of a log that has grown long."""
    if path.stat().st_size > START_BYTES + 2 * END_BYTES:
        with path.open("a+b") as file:
            file.seek(-END_BYTES, os.SEEK_END)
            end = file.read()
            file.truncate(START_BYTES)
            file.write(CUT + end[-END_BYTES:])


class Log(NamedTuple):
    step: int
    text: str

    @staticmethod
    def read(location: Location) -> "Log":
        with suppress(OSError, ValueError):
            content = location.read_bytes()
            step, text = content[5:HEADER_BYTES], content[HEADER_BYTES:]
            return Log(int(step), text.decode(errors="replace"))
        return Log(0, "")

    def crash(self, user_files: set[str]) -> str | None:
        """What Python said as the last attempt's process died of a fault, such as a segfault."""
        last = self.text.rpartition(ATTEMPT)[2]
        if not (found := re.search(r"Fatal Python error: (.*)([\s\S]*)", last)):
            return None
        frames = re.findall(r'File "(.*)", line (\d+)', found[2])
        places = [frame for frame in frames if frame[0] in user_files] or frames
        return found[1] + "".join(f" at {file}:{line}" for file, line in places[:1])
