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


def channel_misfit(found: int, trained: int, is_volume: bool) -> str | None:
    """Say why scans lack the training data's channels. Grey and colour frames suit each other."""
    if found == trained or ({found, trained} == {1, 3} and not is_volume):
        return None
    return f"has {found} channel(s), but the training data has {trained}"
