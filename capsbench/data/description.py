"""The optional `dataset.yaml` beside a manifest or in a challenge folder."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from capsbench.data.labels.rules import MaskRules
from capsbench.data.labels.values import COLOUR, MOST_VALUE, UNDRAWN, colour_values
from capsbench.errors import InputError, require, require_between
from capsbench.files import read_text
from capsbench.geometry import Spacing
from capsbench.yamlfile import read_yaml, validate

FILE_NAME, LABEL_MAP = "dataset.yaml", "labelmap.txt"
MOST_CLASSES = 255


def mask_value(text: Any) -> Any:
    """Turn a colour such as '#fa3253' into its mask value, and -1 too. Anything else is kept."""
    if re.fullmatch(r"-\d+", str(text)):
        return MOST_VALUE
    if isinstance(text, str) and re.fullmatch("#[0-9a-fA-F]{6}", text):
        return int(colour_values(np.array([*bytes.fromhex(text[1:])])))
    return text


MaskValue = Annotated[int, BeforeValidator(mask_value)]


@dataclass(frozen=True)
class Description:
    classes: dict[MaskValue, str] | None = None
    spacing_mm: float | tuple[float, float] | None = None
    simulated: bool = False
    surface_tolerance: float | None = None
    ignore: MaskValue | None = None
    threshold: bool = False
    outlines: Literal["fill", "keep"] | None = None
    palette: Literal["indices", "colours"] | None = None
    modalities: tuple[str, ...] | None = None
    link_near_copies: bool = True
    invert: bool | None = None
    regions: dict[str, tuple[str, ...]] | None = None
    segments: dict[str, str] | None = None
    wins: tuple[str, ...] = ()
    undrawn: Literal["ignore", "background"] | None = None
    copy_geometry: bool = False
    copy_origin: bool = False
    resample: bool = False
    resize: bool = False
    folder: str | None = None
    """Where the images are, if that is not beside this file."""

    def __post_init__(self) -> None:
        sizes = self.spacing or ()
        require(all(0 < size < 1000 for size in sizes), "spacing_mm", "must be above 0 (in mm)")
        require_between(self, "surface_tolerance", 0, 10_000)
        if self.ignore is not None:
            require(self.ignore and _is_value(self.ignore), "ignore", "must be from 1 to 65535")
            require(self.ignore not in self.foreground, "ignore", "is also among the classes")
            require(not self.threshold, "ignore", "cannot be used with threshold; keep one")
            require(not self.invert, "ignore", "cannot be used with invert; keep one")
        for name, members in (self.regions or {}).items():
            require(name and name.isprintable(), "regions", "must each have a printable name")
            require(members, "regions", f"must list at least one class for {name}")
        if self.classes is not None:
            labelled = "background" not in (name.lower() for name in self.foreground.values())
            require(labelled, "classes", "must have the background at 0; renumber the masks")
            names = list(self.foreground.values())
            require(0 < len(names) <= MOST_CLASSES, "classes", "must name 1 to 255 values above 0")
            require(all(map(_is_value, self.classes)), "classes", "must be from 0 to 65535")
            require(len(set(names)) == len(names), "classes", "must have different names")
            require(
                all(name and name.isprintable() for name in names),
                "classes",
                "must each have a printable name",
            )

    @property
    def spacing(self) -> Spacing | None:
        size = self.spacing_mm
        return size if size is None or isinstance(size, tuple) else (size, size)

    @property
    def foreground(self) -> dict[int, str]:
        """The classes without the background: numbers in rising order, colours as listed."""
        listed = sorted((self.classes or {}).items(), key=lambda item: min(item[0], COLOUR))
        return {value: name for value, name in listed if value}

    @property
    def rules(self) -> MaskRules:
        """But for those that depend on the classes."""
        ignores_undrawn = self.undrawn == "ignore"
        return MaskRules(
            threshold=self.threshold,
            fill=self.outlines == "fill",
            palette=self.palette,
            ignore=self.ignore or (UNDRAWN if ignores_undrawn else None),
            invert=bool(self.invert),
            ignores_undrawn=ignores_undrawn,
            copy_geometry=self.copy_geometry,
            copy_origin=self.copy_origin,
            resample=self.resample,
            resize=self.resize,
        )


def _is_value(value: int) -> bool:
    return 0 <= value <= MOST_VALUE or COLOUR <= value < 2 * COLOUR


def read_description(folder: Path) -> Description:
    path = folder / FILE_NAME
    if not path.exists() and path.with_suffix(".yml").exists():
        raise InputError(f"{path.with_suffix('.yml')}: rename it to {FILE_NAME}")
    return validate(Description, read_yaml(path)) if path.exists() else Description()


def colour_names(folder: Path) -> dict[int, str]:
    """Read class names from CVAT's labelmap.txt, with lines like 'lumen:250,50,83::'."""
    path = next(
        (p for p in (folder / LABEL_MAP, *folder.glob(f"*/{LABEL_MAP}")) if p.exists()), None
    )
    lines = read_text(path, 1_000_000).splitlines() if path else []
    found = (re.match(r"\s*([^#:][^:]*?)\s*:\s*(\d+),\s*(\d+),\s*(\d+)", line) for line in lines)
    return {int(colour_values(np.array(m.groups()[1:], int))): m[1] for m in found if m}
