"""The scale of scans' intensities, and whether a network trained on one scale can take another."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from capsbench.data.scan import Scan

# Air is at -1000 Hounsfield units, and other kinds of scan have few negative values or none.
CT_REACHES = -500
# How far the peak of new scans may lie outside the peaks of all the training scans.
MOST_PEAK_RATIO = 2
EIGHT_BIT = ("uint8", "8-bit DICOM")


class Intensities(NamedTuple):
    """The extremes of each channel of one scan."""

    lowest: tuple[float, ...]
    highest: tuple[float, ...]
    stored_as: str

    @staticmethod
    def of(scan: Scan) -> "Intensities":
        values = scan.pixels.reshape(len(scan.pixels), -1)
        lowest, highest = values.min(1).tolist(), values.max(1).tolist()
        return Intensities(tuple(lowest), tuple(highest), scan.stored_as)

    @property
    def is_blank(self) -> bool:
        return self.lowest == self.highest

    def extremes(self, channel: int | None) -> tuple[float, float]:
        """Of one channel, or of them all. A grey scan's only channel stands for each."""
        if channel is None or len(self.lowest) == 1:
            return min(self.lowest), max(self.highest)
        return self.lowest[channel], self.highest[channel]


class IntensityScale(NamedTuple):
    """The scale of a set of scans. A scan's peak is its value furthest from 0."""

    lowest: float
    """The median over the scans."""
    dimmest_peak: float
    median_peak: float
    brightest_peak: float
    is_eight_bit: bool

    @staticmethod
    def of(scans: Iterable[Intensities], channel: int | None = None) -> "IntensityScale | None":
        """None if all the scans are blank."""
        if not (shown := [scan for scan in scans if not scan.is_blank]):
            return None
        extremes = [scan.extremes(channel) for scan in shown]
        lowest = median(low for low, _ in extremes)
        peaks = [max(-low, high) for low, high in extremes]
        is_eight_bit = all(scan.stored_as in EIGHT_BIT for scan in shown)
        return IntensityScale(lowest, min(peaks), median(peaks), max(peaks), is_eight_bit)

    @property
    def is_hounsfield(self) -> bool:
        return self.lowest < CT_REACHES

    def admits(self, new: "IntensityScale") -> bool:
        """Whether `new` can be this same scale, with only the usual differences between scans."""
        if (self.is_eight_bit and new.is_eight_bit) or (self.is_hounsfield and new.is_hounsfield):
            return True
        if (self.is_hounsfield or new.is_hounsfield) and max(self.lowest, new.lowest) >= 0:
            # One has CT's air at -1000, and the other has it at 0.
            return False
        least, most = self.dimmest_peak / MOST_PEAK_RATIO, self.brightest_peak * MOST_PEAK_RATIO
        return least <= new.median_peak <= most

    def __str__(self) -> str:
        return f"about {self.lowest:.4g} to {self.median_peak:.4g}"


Scales = tuple[IntensityScale | None, ...]


def scales_of(scans: Sequence[Intensities], kinds: Sequence[str]) -> Scales:
    """The scale of each channel whose kind of normalisation takes statistics from training."""
    channels: Sequence[int | None] = [None] if len(kinds) == 1 else range(len(kinds))
    return tuple(
        IntensityScale.of(scans, channel) if kind in ("dataset", "window") else None
        for channel, kind in zip(channels, kinds, strict=True)
    )


def scale_mismatch(trained: Scales, scans: Sequence[Intensities]) -> str | None:
    """Say how these scans' scale differs from that of the training scans, if it does."""
    given = scales_of(scans, ["dataset"] * len(trained))
    for old, new in zip(trained, given, strict=True):
        if old and new and not old.admits(new):
            return (
                f"intensities from {new}, but the training images have {old}, so the network "
                "would misread them; save both with the same bit depth and range, or train with "
                "'normalise: image'"
            )
    return None
