"""A patient's artery as a series of cross-sections, measured from the catheter's centre.

Points in the image plane are complex numbers in millimetres.
"""

from dataclasses import dataclass

import numpy as np

from capsbench.ivus.simulator.drift import Drift

LUMEN_RADIUS_MM = (0.85, 2.35)
# The artery widens towards its origin, in standard deviations of the lumen's radius.
TAPER_PER_MM = 0.06
MEAN_WALL_MM = (0.5, 1.15)
THINNEST_WALL_MM = 0.25
# How far the lumen is displaced within the wall, as a fraction of the most possible.
PLAQUE_ECCENTRICITY = (0.25, 1.0)
# How far the catheter is from the lumen's centre, as a fraction of the most possible.
CATHETER_OFFSET = (0.35, 1.0)
CATHETER_CLEARANCE_MM = 0.06
FIELD_MARGIN_MM = 0.35
# Relative standard deviation of each harmonic of a border's radius; order 2 makes it oval.
LUMEN_HARMONICS = {2: 0.055, 3: 0.02, 4: 0.01}
OUTER_HARMONICS = {2: 0.03, 3: 0.01}
MEDIA_MM = (0.11, 0.2)
CALCIUM_PREVALENCE = 0.38
CALCIUM_WIDEST_ARC_RAD = 1.7
BRANCH_PREVALENCE = 0.14
BRANCH_WIDEST_RADIUS_MM = 0.85
VEIN_PREVALENCE = 0.3
VEIN_WIDEST_RADIUS_MM = 0.9

# Distances along the vessel over which a feature stays alike.
VESSEL_LENGTH_MM = 7.0
LESION_LENGTH_MM = 4.0
TWIST_LENGTH_MM = 12.0


@dataclass(frozen=True)
class Pool:
    """A blood-filled vessel beside the artery; absent when its radius is zero."""

    direction_rad: float
    radius_mm: float
    # From the outer border to the pool's near edge; negative where it opens through the wall.
    gap_mm: float


@dataclass(frozen=True)
class CrossSection:
    """One frame's anatomy. Each border holds a distance for every scan line."""

    lumen_mm: np.ndarray
    outer_mm: np.ndarray
    media_mm: float
    calcium_direction_rad: float
    calcium_arc_rad: float
    # Where the deposit starts, as a fraction of the wall's thickness.
    calcium_depth: float
    branch: Pool
    vein: Pool
    guide_wire_direction_rad: float


def grow_artery(
    drift: Drift, angles_rad: np.ndarray, catheter_radius_mm: float, depth_mm: float
) -> list[CrossSection]:
    """Draw an artery that holds the catheter and fits within `depth_mm` of it."""
    plaque_direction = drift.direction(TWIST_LENGTH_MM)
    lumen_mm, outer_mm = _borders(drift, angles_rad, plaque_direction, catheter_radius_mm, depth_mm)
    media_mm = drift.between(MEDIA_MM, VESSEL_LENGTH_MM, patient_share=0.6)
    # Calcium forms in the plaque, and branches leave from the healthier side.
    calcium_direction = plaque_direction + 0.6 * drift.normal(VESSEL_LENGTH_MM)
    calcium = drift.episodes(CALCIUM_PREVALENCE, LESION_LENGTH_MM, patient_share=0.15)
    calcium_depth = drift.between((0.0, 0.4), LESION_LENGTH_MM)
    branch_direction = plaque_direction + np.pi + 0.6 * drift.normal(TWIST_LENGTH_MM)
    branch = drift.episodes(BRANCH_PREVALENCE, LESION_LENGTH_MM, patient_share=0.0)
    branch_gap_mm = drift.between((-0.6, 0.2), LESION_LENGTH_MM)
    vein_direction = drift.direction(2 * TWIST_LENGTH_MM)
    vein = drift.episodes(VEIN_PREVALENCE, TWIST_LENGTH_MM, patient_share=0.3)
    vein_gap_mm = drift.between((0.5, 1.2), VESSEL_LENGTH_MM)
    guide_wire_direction = drift.direction(TWIST_LENGTH_MM)
    return [
        CrossSection(
            lumen_mm=lumen_mm[i].astype(np.float32),
            outer_mm=outer_mm[i].astype(np.float32),
            media_mm=float(media_mm[i]),
            calcium_direction_rad=float(calcium_direction[i]),
            calcium_arc_rad=float(CALCIUM_WIDEST_ARC_RAD * calcium[i]),
            calcium_depth=float(calcium_depth[i]),
            branch=Pool(
                float(branch_direction[i]),
                float(BRANCH_WIDEST_RADIUS_MM * branch[i]),
                float(branch_gap_mm[i]),
            ),
            vein=Pool(
                float(vein_direction[i]),
                float(VEIN_WIDEST_RADIUS_MM * vein[i]),
                float(vein_gap_mm[i]),
            ),
            guide_wire_direction_rad=float(guide_wire_direction[i]),
        )
        for i in range(len(lumen_mm))
    ]


def _borders(
    drift: Drift,
    angles_rad: np.ndarray,
    plaque_direction: np.ndarray,
    catheter_radius_mm: float,
    depth_mm: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The lumen's and the media's outer border, each of shape (frames, scan lines)."""
    radius_mm = drift.between(
        LUMEN_RADIUS_MM, VESSEL_LENGTH_MM, patient_share=0.15, trend_per_mm=TAPER_PER_MM
    )
    wall_mm = drift.between(MEAN_WALL_MM, VESSEL_LENGTH_MM, patient_share=0.25)
    eccentricity = drift.between(PLAQUE_ECCENTRICITY, VESSEL_LENGTH_MM, patient_share=0.25)
    offset = drift.between(CATHETER_OFFSET, VESSEL_LENGTH_MM, patient_share=0.2)

    nearest_mm = catheter_radius_mm + CATHETER_CLEARANCE_MM
    centre = offset * (radius_mm - nearest_mm) * np.exp(1j * drift.direction(TWIST_LENGTH_MM))
    bulge = eccentricity * (wall_mm - THINNEST_WALL_MM) * np.exp(1j * plaque_direction)
    lumen_mm = _distance_to_circle(centre, radius_mm, angles_rad)
    lumen_mm *= _irregularity(drift, LUMEN_HARMONICS, angles_rad)
    outer_mm = _distance_to_circle(centre + bulge, radius_mm + wall_mm, angles_rad)
    outer_mm *= _irregularity(drift, OUTER_HARMONICS, angles_rad)

    # Shrink a vessel that would leave the field of view, then let the catheter dent it.
    scale = np.minimum(1, (depth_mm - FIELD_MARGIN_MM) / outer_mm.max(axis=1, keepdims=True))
    lumen_mm = np.maximum(scale * lumen_mm, nearest_mm)
    return lumen_mm, np.maximum(scale * outer_mm, lumen_mm + THINNEST_WALL_MM)


def _distance_to_circle(
    centre: np.ndarray, radius_mm: np.ndarray, angles_rad: np.ndarray
) -> np.ndarray:
    """How far each ray travels from the origin to each circle around it."""
    along_ray = np.outer(centre, np.exp(-1j * angles_rad))
    return along_ray.real + np.sqrt(radius_mm[:, None] ** 2 - along_ray.imag**2)


def _irregularity(drift: Drift, harmonics: dict[int, float], angles_rad: np.ndarray) -> np.ndarray:
    """Factors near one that bend a circle out of round."""
    bends = [
        np.outer(deviation * drift.normal(LESION_LENGTH_MM), wave(order * angles_rad))
        for order, deviation in harmonics.items()
        for wave in (np.cos, np.sin)
    ]
    return np.exp(np.sum(bends, axis=0))
