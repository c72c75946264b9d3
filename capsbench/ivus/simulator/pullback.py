"""Simulate one patient's pullback."""

from collections.abc import Iterator
from hashlib import sha256

import numpy as np

from capsbench.ivus.contours import LUMEN, WALL
from capsbench.ivus.simulator.anatomy import grow_artery
from capsbench.ivus.simulator.drift import Drift
from capsbench.ivus.simulator.grid import polar_grid
from capsbench.ivus.simulator.imaging import draw_console, form_image
from capsbench.ivus.simulator.sets import SETS
from capsbench.ivus.simulator.tissue import build_medium, draw_compositions


def simulate_patient(
    set_name: str, patient: str, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the patient's (image, mask) pairs in pullback order, as 2-D uint8 arrays.

    The frames depend on the arguments alone, and calls may run in several threads at once.
    """
    dataset = SETS[set_name]
    probe, grid = dataset.probe, polar_grid(dataset.probe)
    identity = sha256(f"{set_name}/{patient}/{seed}".encode()).digest()
    # Separate streams, so that a change to the imaging leaves the anatomy as it is.
    anatomy_rng, tissue_rng, imaging_rng = np.random.default_rng(int.from_bytes(identity)).spawn(3)
    positions_mm = np.arange(dataset.patients[patient]) * dataset.frame_step_mm
    sections = grow_artery(
        Drift(positions_mm, anatomy_rng), grid.angles_rad, probe.catheter_radius_mm, probe.depth_mm
    )
    compositions = draw_compositions(Drift(positions_mm, tissue_rng), probe, tissue_rng)
    console = draw_console(imaging_rng)
    for section, composition in zip(sections, compositions, strict=True):
        image = form_image(build_medium(section, composition, probe), probe, console, imaging_rng)
        mask = np.zeros_like(image)
        mask[grid.inside(section.outer_mm)] = WALL
        mask[grid.inside(section.lumen_mm)] = LUMEN
        yield image, mask
