"""What a network is shown of a scan. It imports no torch, so that planning can use it."""

from typing import NamedTuple


class View(NamedTuple):
    channels: int = 1
    """Of each frame or slice. With 1, colours are made grey."""
    context: int = 0
    """The neighbouring frames or slices that are shown on each side."""
    standardised: tuple[bool, ...] = (False,)
    """For each channel, whether it is shown as deviations from its volume's mean."""
    dicom_ct_divisor: float = 1.0
    """What the Hounsfield units of a DICOM file are divided by."""

    @property
    def frames(self) -> int:
        return 1 + 2 * self.context

    @property
    def inputs(self) -> int:
        """The network's input channels, which are ordered frame by frame."""
        return self.channels * self.frames
