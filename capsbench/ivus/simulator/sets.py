"""The simulated data sets. Imports only the standard library and the probe descriptions."""

from dataclasses import dataclass

from capsbench.ivus.simulator.probes import PHASED_ARRAY_20_MHZ, ROTATING_40_MHZ, Probe

# Raise this whenever a change alters any pixel, so that stored frames are made again.
VERSION: int = 1


@dataclass(frozen=True)
class SimulatedSet:
    """A probe, the pullback distance between frames, and each patient's frame count."""

    probe: Probe
    frame_step_mm: float
    patients: dict[str, int]

    @property
    def spacing_mm(self) -> float:
        return self.probe.spacing_mm


def _numbered(prefix: str, frame_counts: list[int]) -> dict[str, int]:
    return {f"{prefix}{number:02d}": count for number, count in enumerate(frame_counts, start=1)}


SETS: dict[str, SimulatedSet] = {
    "ivus20": SimulatedSet(
        probe=PHASED_ARRAY_20_MHZ,
        frame_step_mm=1.0,
        patients=_numbered("", [50, 42, 50, 31, 37, 50, 50, 35, 50, 40]),
    ),
    "ivus40": SimulatedSet(
        probe=ROTATING_40_MHZ,
        frame_step_mm=3.0,
        patients=_numbered("A", [5, 2, 5, 3, 1, 5, 2, 5, 4, 2, 5, 1, 5, 3, 2, 5, 2, 5, 3, 5, 2, 5]),
    ),
    "ivus20_cohort": SimulatedSet(
        probe=PHASED_ARRAY_20_MHZ, frame_step_mm=1.0, patients=_numbered("C", [1] * 400)
    ),
}
