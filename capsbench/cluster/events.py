"""What the process that drives Ray tells the one that the user started."""

from typing import Literal, NamedTuple


class Event(NamedTuple):
    kind: Literal["slots", "started", "step", "warning", "paused", "finished", "failed"]
    trial: str = ""
    number: int = 0
    """The steps done, or for `slots` the number of trials that run at once."""
    text: str = ""
    """A warning, where a trial started, why it paused or failed, or the hardware in words."""
