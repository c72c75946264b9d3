"""What workers tell Ray's driver, and the driver tells the process that the user started."""

from typing import Literal, NamedTuple

Kind = Literal["slots", "started", "step", "validation", "warning", "paused", "finished", "failed"]

FOLLOW_WITH = "Follow it with: "
"""Begins the line with which a job says that `status` now shows it."""


class Event(NamedTuple):
    kind: Kind
    trial: str = ""
    number: int = 0
    """The steps done, or for `slots` the number of trials that run at once."""
    text: str = ""
    """A warning, where a trial started, why it paused or failed, or the hardware in words."""
    loss: float | None = None
    dice: float | None = None
    is_disk_full: bool = False
    is_card_full: bool = False
