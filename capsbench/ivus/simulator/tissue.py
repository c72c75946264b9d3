"""How strongly each point of a cross-section scatters and absorbs sound.

Backscatter is in decibels relative to adventitia; attenuation is for the round trip.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft

from capsbench.ivus.simulator.anatomy import (
    LESION_LENGTH_MM,
    VESSEL_LENGTH_MM,
    CrossSection,
    Pool,
)
from capsbench.ivus.simulator.drift import Drift
from capsbench.ivus.simulator.grid import polar_grid
from capsbench.ivus.simulator.probes import Probe

BLOOD_SPREAD_DB = (-2.5, 2.5)
# From soft, lipid-rich plaque to fibrous plaque.
PLAQUE_DB = (-19.0, -10.0)
PLAQUE_MOTTLE_DB = 2.8
INTIMA_DB = -5.0
INTIMA_MM = 0.1
MEDIA_DB = -23.0
MEDIA_MOTTLE_DB = 2.5
ADVENTITIA_DB = 3.0
ADVENTITIA_MM = (0.35, 0.8)
SURROUNDINGS_DB = (-20.0, -11.0)
SURROUNDINGS_MOTTLE_DB = 4.5
# Layered tissue returns less when the beam meets it at a slant: the loss at grazing incidence.
GRAZING_LOSS_DB = 10.0
CALCIUM_DB = 11.0
CALCIUM_MM = 0.24
CALCIUM_TAPER_RAD = 0.12
GUIDE_WIRE_DB = 14.0
GUIDE_WIRE_ARC_RAD = 0.36
GUIDE_WIRE_ECHO_MM = 0.09
GUIDE_WIRE_STANDOFF_MM = 0.22

BLOOD_DB_PER_MM_MHZ = 0.025
TISSUE_DB_PER_MM_MHZ = 0.09
CALCIUM_DB_PER_MM = 95.0
GUIDE_WIRE_DB_PER_MM = 260.0

MOTTLE_PATTERNS = 6
# The angular and radial size of thin fibrous streaks, and of broad patches of fat or muscle.
MOTTLE_SCALES_RAD_MM = ((0.11, 0.07), (0.24, 0.55))
POOL_EDGE_MM = 0.3
# Neighbouring vessels are flattened against the artery: their width over their depth.
POOL_ASPECT = 1.35


@dataclass(frozen=True)
class Medium:
    """Acoustic properties on the polar grid. `fill` changes the arrays in place."""

    backscatter_db: np.ndarray
    attenuation_db_per_mm: np.ndarray

    def fill(self, share: np.ndarray, backscatter_db: float, attenuation_db_per_mm: float) -> None:
        """Replace `share` (0 to 1 at each point) of the medium with a uniform material."""
        self.backscatter_db[:] += share * (backscatter_db - self.backscatter_db)
        self.attenuation_db_per_mm[:] += share * (
            attenuation_db_per_mm - self.attenuation_db_per_mm
        )


@dataclass(frozen=True)
class Composition:
    """What one frame's tissues are made of."""

    blood_db: float
    plaque_db: float
    surroundings_db: float
    adventitia_mm: float
    # Patchiness of unit variance, by scan line and distance from the outer border.
    mottle: np.ndarray


def draw_compositions(
    drift: Drift, probe: Probe, rng: np.random.Generator
) -> Iterator[Composition]:
    """One patient's tissue, frame by frame."""
    blood_db = probe.blood_db + drift.between(BLOOD_SPREAD_DB, VESSEL_LENGTH_MM, patient_share=0.6)
    plaque_db = drift.between(PLAQUE_DB, VESSEL_LENGTH_MM, patient_share=0.3)
    surroundings_db = drift.between(SURROUNDINGS_DB, VESSEL_LENGTH_MM, patient_share=0.4)
    adventitia_mm = drift.between(ADVENTITIA_MM, VESSEL_LENGTH_MM, patient_share=0.4)
    patterns = _mottle_patterns(probe, rng)
    blends = np.stack([drift.normal(LESION_LENGTH_MM) for _ in patterns], axis=1)
    blends /= np.linalg.norm(blends, axis=1, keepdims=True)
    for i, blend in enumerate(blends.astype(np.float32)):
        yield Composition(
            blood_db=float(blood_db[i]),
            plaque_db=float(plaque_db[i]),
            surroundings_db=float(surroundings_db[i]),
            adventitia_mm=float(adventitia_mm[i]),
            mottle=np.einsum("p,pls->ls", blend, patterns),
        )


def build_medium(section: CrossSection, composition: Composition, probe: Probe) -> Medium:
    """Lay out the wall, then the blood, calcium and guide wire."""
    radii_mm = polar_grid(probe).radii_mm
    backscatter_db = _wall_backscatter_db(section, composition, probe)
    medium = Medium(
        backscatter_db, np.full_like(backscatter_db, TISSUE_DB_PER_MM_MHZ * probe.frequency_mhz)
    )
    blood = (radii_mm < section.lumen_mm[:, None]).astype(np.float32)
    for pool in (section.branch, section.vein):
        if pool.radius_mm > 0:
            blood = np.maximum(blood, _pool_share(pool, section, probe))
    medium.fill(blood, composition.blood_db, BLOOD_DB_PER_MM_MHZ * probe.frequency_mhz)
    if section.calcium_arc_rad > 0:
        medium.fill(_calcium_share(section, probe), CALCIUM_DB, CALCIUM_DB_PER_MM)
    if probe.sees_guide_wire:
        medium.fill(_guide_wire_share(section, probe), GUIDE_WIRE_DB, GUIDE_WIRE_DB_PER_MM)
    return medium


def _wall_backscatter_db(
    section: CrossSection, composition: Composition, probe: Probe
) -> np.ndarray:
    """Intima, plaque, media, adventitia and the tissue beyond, as if no blood were present."""
    radii_mm = polar_grid(probe).radii_mm
    past_lumen_mm = np.maximum(radii_mm - section.lumen_mm[:, None], 0)
    past_outer_mm = radii_mm - section.outer_mm[:, None]
    # Shifting the mottle by the border makes its patches follow the vessel's layers.
    layer = np.floor(past_outer_mm / probe.sample_mm).astype(np.intp) % probe.samples_per_line
    mottle = np.take_along_axis(composition.mottle, layer, axis=1)

    plaque_db = composition.plaque_db + PLAQUE_MOTTLE_DB * mottle
    intima_db = INTIMA_DB - _slant_loss_db(section.lumen_mm)
    plaque_db += np.exp(-past_lumen_mm / INTIMA_MM) * (intima_db - plaque_db)
    wall_db = np.where(
        past_outer_mm > -section.media_mm, MEDIA_DB + MEDIA_MOTTLE_DB * mottle, plaque_db
    )

    adventitia = 1 / (1 + np.square(past_outer_mm / composition.adventitia_mm))
    adventitia_db = ADVENTITIA_DB - _slant_loss_db(section.outer_mm)
    beyond_db = adventitia * adventitia_db + (1 - adventitia) * composition.surroundings_db
    beyond_db += SURROUNDINGS_MOTTLE_DB * (1 - adventitia / 2) * mottle
    return np.where(past_outer_mm < 0, wall_db, beyond_db)


def _slant_loss_db(border_mm: np.ndarray) -> np.ndarray:
    """The echo lost on each scan line to oblique incidence on a border, as a column."""
    line_rad = 2 * np.pi / len(border_mm)
    slope = (np.roll(border_mm, -1) - np.roll(border_mm, 1)) / (2 * line_rad * border_mm)
    return (GRAZING_LOSS_DB * slope**2 / (1 + slope**2))[:, None]


def _pool_share(pool: Pool, section: CrossSection, probe: Probe) -> np.ndarray:
    grid = polar_grid(probe)
    outer_mm = float(section.outer_mm[grid.line_towards(pool.direction_rad)])
    centre_mm = outer_mm + pool.gap_mm + pool.radius_mm
    angles_rad = grid.angles_from(pool.direction_rad)
    distance_mm = np.hypot(
        grid.radii_mm - centre_mm * np.cos(angles_rad), centre_mm * np.sin(angles_rad) / POOL_ASPECT
    )
    return np.clip((pool.radius_mm - distance_mm) / POOL_EDGE_MM + 0.5, 0, 1)


def _calcium_share(section: CrossSection, probe: Probe) -> np.ndarray:
    """A plate within the wall that thins out at both ends of its arc."""
    grid = polar_grid(probe)
    within_rad = section.calcium_arc_rad / 2 - np.abs(
        grid.angles_from(section.calcium_direction_rad)
    )
    thickness_mm = CALCIUM_MM * np.clip(within_rad / CALCIUM_TAPER_RAD, 0, 1)
    spare_wall_mm = section.outer_mm - section.lumen_mm - CALCIUM_MM
    front_mm = (section.lumen_mm + section.calcium_depth * spare_wall_mm)[:, None]
    return (grid.radii_mm >= front_mm) & (grid.radii_mm < front_mm + thickness_mm)


def _guide_wire_share(section: CrossSection, probe: Probe) -> np.ndarray:
    """The wire's near face, pressed towards the catheter where the wall is close."""
    grid = polar_grid(probe)
    direction_rad = section.guide_wire_direction_rad
    lumen_mm = float(section.lumen_mm[grid.line_towards(direction_rad)])
    front_mm = min(probe.catheter_radius_mm + GUIDE_WIRE_STANDOFF_MM, lumen_mm - GUIDE_WIRE_ECHO_MM)
    in_arc = np.abs(grid.angles_from(direction_rad)) < GUIDE_WIRE_ARC_RAD / 2
    return in_arc & (grid.radii_mm >= front_mm) & (grid.radii_mm < front_mm + GUIDE_WIRE_ECHO_MM)


def _mottle_patterns(probe: Probe, rng: np.random.Generator) -> np.ndarray:
    """Smooth, periodic random fields of unit variance on the polar grid."""
    lines, samples = shape = polar_grid(probe).shape
    around = fft.fftfreq(lines, 1 / lines)[:, None]
    outwards = 2 * np.pi * fft.rfftfreq(samples, probe.sample_mm)
    spectra = [
        np.exp(-((around * arc_rad) ** 2 + (outwards * depth_mm) ** 2) / 2)
        for arc_rad, depth_mm in MOTTLE_SCALES_RAD_MM
    ]
    power = np.sum([spectrum**2 / np.mean(spectrum**2) for spectrum in spectra], axis=0)
    low_pass = np.sqrt(power).astype(np.float32)
    white = rng.standard_normal((MOTTLE_PATTERNS, *shape), dtype=np.float32)
    patterns = fft.irfft2(fft.rfft2(white) * low_pass, shape)
    return patterns / patterns.std()
