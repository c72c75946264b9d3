"""How each metric is named, printed and ranked."""

from typing import NamedTuple

DEFAULT_METRICS = ("dice", "hd", "ahd")


class Measure(NamedTuple):
    name: str
    meaning: str
    is_distance: bool = False
    higher_is_better: bool = False

    def heading(self, unit: str) -> str:
        return f"{self.name} {unit if self.is_distance else '%'}"

    @property
    def scale(self) -> int:
        return 1 if self.is_distance else 100

    def number(self, value: float, unit: str, sign: str = "") -> str:
        decimals = 3 if self.is_distance and unit == "mm" else 2
        return f"{self.scale * value:{sign}z.{decimals}f}"

    def mean_and_sd(self, mean: float | None, sd: float | None, unit: str) -> str:
        return " ± ".join(self.number(v, unit) for v in (mean, sd) if v is not None) or "-"


_OF_VESSEL = "of the lumen and, in the wall's rows, of the filled vessel"
MEASURES = {
    "dice": Measure("Dice", "", higher_is_better=True),
    "jaccard": Measure("Jaccard", "", higher_is_better=True),
    "hd": Measure("HD", "the Hausdorff distance between filled regions", True),
    "ahd": Measure("AHD", "the average Hausdorff distance between filled regions", True),
    "hd95": Measure("HD95", "the 95th-percentile distance between boundaries", True),
    "assd": Measure("ASSD", "the mean distance between boundaries", True),
    "ivus_jaccard": Measure("IVUS Jaccard", f"the overlap {_OF_VESSEL}", higher_is_better=True),
    "ivus_hd": Measure("IVUS HD", f"the Hausdorff distance between contours {_OF_VESSEL}", True),
    "ivus_area_difference": Measure("Area difference", f"relative to the true area {_OF_VESSEL}"),
    "plaque_burden_error": Measure("Plaque burden error", "in percentage points"),
    "encloses_lumen": Measure(
        "Enclosure", "the share of frames whose wall encloses the lumen", higher_is_better=True
    ),
}
