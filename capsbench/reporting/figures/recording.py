"""The figures of a pullback or a volume that `predict` segmented."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from capsbench.ivus.pullback import Frame
from capsbench.reporting.figures.overlays import class_key, outline, show
from capsbench.reporting.figures.style import COLOURS, WIDTH_INCHES, add_key, panels, styled


class Overlay(NamedTuple):
    title: str
    image: np.ndarray
    mask: np.ndarray
    aspect: float


@styled()
def sheet(title: str, overlays: Sequence[Overlay], classes: Sequence[str]) -> Figure:
    figure, axes = panels(title, len(overlays), WIDTH_INCHES / 3 + 0.2, 3)
    for axis, overlay in zip(axes, overlays, strict=True):
        show(axis, overlay.image, overlay.title, overlay.aspect)
        outline(axis, overlay.mask)
    add_key(figure, class_key(classes))
    return figure


@styled()
def along(
    frames: Sequence[Frame],
    narrowest: Frame,
    cut: Overlay,
    units: tuple[str, str],
    classes: Sequence[str],
) -> Figure:
    """The longitudinal view over the measurements. `cut` has a column for each frame.

    Its `aspect` is a pixel's height. `units` are those along and across the pullback.
    """
    figure, (view, areas, diameters, burden) = panels("Along the pullback", 4, 1.7, 1)
    positions, (length, across) = np.array([frame.position for frame in frames]), units
    depths = cut.aspect * (np.arange(len(cut.mask)) - len(cut.mask) / 2)
    view.pcolormesh(positions, depths, cut.image, cmap="gray", rasterized=True)
    outline(view, cut.mask, grid=(positions, depths))
    view.set_ylabel(f"from the middle, {across}")
    view.invert_yaxis()
    looks: dict[str, dict] = {"lumen": {"color": COLOURS[0]}, "vessel": {"color": COLOURS[5]}}
    for name, look in looks.items():
        sections = [getattr(frame, name) for frame in frames]
        sizes = np.array([(each.area, each.mean_diameter, *each[1:]) for each in sections])
        area, mean, least, greatest = np.where(sizes > 0, sizes, np.nan).T
        areas.plot(positions, area, label=name, **look)
        diameters.plot(positions, mean, **look)
        diameters.fill_between(positions, least, greatest, alpha=0.2, linewidth=0, **look)
    burdens = np.array([frame.plaque_burden for frame in frames], float)
    burden.plot(positions, 100 * burdens, color="black")
    areas.set(ylabel=f"area, {across}²" if across == "mm" else f"area, {across}", ylim=(0, None))
    areas.legend(loc="lower right", bbox_to_anchor=(1, 0.95), ncols=2, frameon=False)
    diameters.set(ylabel=f"diameter, {across}", ylim=(0, None))
    burden.set(ylabel="plaque burden, %", ylim=(0, 100), xlabel=f"position, {length}")
    marker: dict = {"color": COLOURS[2], "linestyle": "--", "linewidth": 1}
    for axis in (view, areas, diameters, burden):
        axis.axvline(narrowest.position, **marker)
        axis.set_xlim(positions[0], positions[-1])
    outlines = {f"outline of {name}": look for name, look in class_key(classes).items()}
    add_key(figure, outlines | {"minimum lumen area": marker})
    return figure
