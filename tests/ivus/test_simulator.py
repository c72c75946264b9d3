import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy import ndimage

from capsbench.ivus.contours import LUMEN, WALL
from capsbench.ivus.simulator.anatomy import CrossSection, Pool, grow_artery
from capsbench.ivus.simulator.drift import Drift
from capsbench.ivus.simulator.grid import polar_grid
from capsbench.ivus.simulator.imaging import Console, form_image
from capsbench.ivus.simulator.probes import PHASED_ARRAY_20_MHZ, ROTATING_40_MHZ
from capsbench.ivus.simulator.pullback import simulate_patient
from capsbench.ivus.simulator.sets import SETS
from capsbench.ivus.simulator.tissue import Composition, build_medium

BACKGROUND = 0
PROBES = [PHASED_ARRAY_20_MHZ, ROTATING_40_MHZ]
NO_POOL = Pool(direction_rad=0.0, radius_mm=0.0, gap_mm=0.0)
RIGHT, DOWN, LEFT = 0.0, np.pi / 2, np.pi


def first_frames(set_name, patient, count=2, seed=0):
    """An array indexed by frame, then image or mask, then row and column."""
    return np.array(list(islice(simulate_patient(set_name, patient, seed), count)))


def dice(predicted, truth):
    overlap = (predicted & truth).sum(axis=(-2, -1))
    return np.mean(2 * overlap / (predicted.sum(axis=(-2, -1)) + truth.sum(axis=(-2, -1))))


def pixel_positions_mm(probe):
    axis = (np.arange(probe.size_px) - (probe.size_px - 1) / 2) * probe.spacing_mm
    return axis[None, :] + 1j * axis[:, None]


def phantom(probe, **changes):
    """Image a concentric vessel with borders at 1.5 and 2.5 mm and any guide wire on the left."""
    section = CrossSection(
        lumen_mm=np.full(probe.scan_lines, 1.5, np.float32),
        outer_mm=np.full(probe.scan_lines, 2.5, np.float32),
        media_mm=0.2,
        calcium_direction_rad=RIGHT,
        calcium_arc_rad=0.0,
        calcium_depth=0.0,
        branch=NO_POOL,
        vein=NO_POOL,
        guide_wire_direction_rad=LEFT,
    )
    composition = Composition(
        blood_db=probe.blood_db,
        plaque_db=-14.0,
        surroundings_db=-14.0,
        adventitia_mm=0.5,
        mottle=np.zeros(polar_grid(probe).shape, np.float32),
    )
    medium = build_medium(replace(section, **changes), composition, probe)
    console = Console(gain_db=0.0, compensation_db_per_mm_mhz=0.04, gamma=1.3)
    return form_image(medium, probe, console, np.random.default_rng(0))


def sector_grey(image, probe, near_mm, far_mm, direction=DOWN, half_arc=1.0):
    positions = pixel_positions_mm(probe) * np.exp(-1j * direction)
    in_ring = (np.abs(positions) > near_mm) & (np.abs(positions) < far_mm)
    return image[in_ring & (np.abs(np.angle(positions)) < half_arc)].mean()


@pytest.fixture(scope="module")
def pullbacks():
    """The start of the pullbacks of up to 25 patients, by set and patient."""
    return {
        name: {each: first_frames(name, each, count) for each in islice(SETS[name].patients, 25)}
        for name, count in [("ivus20", 16), ("ivus40", 1), ("ivus20_cohort", 1)]
    }


@pytest.fixture(scope="module")
def coarse_split(pullbacks):
    """Smoothed, subsampled (images, masks) of the 50-frame patients and of the others."""
    halves = []
    for is_full in (True, False):
        frames = np.concatenate(
            [
                frames[::3]
                for patient, frames in pullbacks["ivus20"].items()
                if (SETS["ivus20"].patients[patient] == 50) == is_full
            ]
        )
        smooth = ndimage.uniform_filter(frames[:, 0], (1, 15, 15))
        halves.append((smooth[:, 4::8, 4::8], frames[:, 1, 4::8, 4::8]))
    return halves


@pytest.mark.parametrize(
    ("name", "patients", "frames", "longest", "full_patients"),
    [("ivus20", 10, 435, 50, 5), ("ivus40", 22, 77, 5, 10), ("ivus20_cohort", 400, 400, 1, 400)],
)
def test_counts(name, patients, frames, longest, full_patients):
    counts = list(SETS[name].patients.values())
    assert (len(counts), sum(counts), max(counts)) == (patients, frames, longest)
    assert counts.count(longest) == full_patients
    assert min(counts) >= 1


def test_patient_names():
    assert list(SETS["ivus20"].patients) == [f"{number:02d}" for number in range(1, 11)]
    assert SETS["ivus20"].patients["06"] == 50
    assert SETS["ivus20"].patients.keys().isdisjoint(SETS["ivus40"].patients)


@pytest.mark.parametrize(
    ("name", "patient", "size", "spacing_mm"),
    [("ivus20", "04", 384, 0.026), ("ivus40", "A02", 512, 0.019)],
)
def test_a_pullback_has_the_listed_frames(name, patient, size, spacing_mm):
    frames = np.array(list(simulate_patient(name, patient, 0)))
    assert frames.shape == (SETS[name].patients[patient], 2, size, size)
    assert frames.dtype == np.uint8
    assert set(np.unique(frames[:, 1])) == {BACKGROUND, LUMEN, WALL}
    assert SETS[name].spacing_mm == spacing_mm


def test_listing_the_sets_imports_no_numerical_library():
    code = "import sys, capsbench.ivus.simulator.sets; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "scipy", "torch"}.isdisjoint(modules)


def test_frames_repeat_in_any_order_and_thread(pullbacks):
    patients = ["09", "02", "09", "06"]
    with ThreadPoolExecutor(2) as pool:
        repeats = list(pool.map(lambda patient: first_frames("ivus20", patient), patients))
    for patient, frames in zip(patients, repeats, strict=True):
        np.testing.assert_array_equal(frames, pullbacks["ivus20"][patient][:2])


def test_seeds_and_patients_differ_in_anatomy(pullbacks):
    masks = pullbacks["ivus20"]["01"][:2, 1]
    for other in (first_frames("ivus20", "01", seed=1), pullbacks["ivus20"]["03"][:2]):
        assert dice(masks == WALL, other[:, 1] == WALL) < 0.8


@pytest.mark.parametrize("name", SETS)
def test_wall_encloses_a_lumen_that_holds_the_catheter(pullbacks, name):
    probe = SETS[name].probe
    catheter = np.abs(pixel_positions_mm(probe)) < probe.catheter_radius_mm
    for frames in pullbacks[name].values():
        mask = frames[-1, 1]
        assert (mask[catheter] == LUMEN).all()
        assert (mask[ndimage.binary_dilation(mask == LUMEN, iterations=3)] != BACKGROUND).all()
        assert [ndimage.label(mask == label)[1] for label in (BACKGROUND, LUMEN, WALL)] == [1] * 3


@pytest.mark.parametrize("probe", PROBES)
def test_borders_stay_ordered_and_in_view_over_a_long_artery(probe):
    drift = Drift(np.arange(2000) * 5.0, np.random.default_rng(0))
    angles = polar_grid(probe).angles_rad
    for section in grow_artery(drift, angles, probe.catheter_radius_mm, probe.depth_mm):
        assert section.lumen_mm.min() > probe.catheter_radius_mm
        assert (section.outer_mm - section.lumen_mm).min() > section.media_mm
        assert section.outer_mm.max() < probe.depth_mm


def test_neighbouring_frames_are_more_alike_than_distant_ones(pullbacks):
    for frames in pullbacks["ivus20"].values():
        wall = frames[:, 1, ::4, ::4] == WALL
        assert dice(wall[1:], wall[:-1]) > dice(wall[12:], wall[:-12]) + 0.1


def test_blood_is_brighter_at_40_mhz(pullbacks):
    def blood_grey(name):
        beyond_ring_down = np.abs(pixel_positions_mm(SETS[name].probe)) > 0.75
        starts = [frames[0] for frames in pullbacks[name].values()]
        return np.mean([image[(mask == LUMEN) & beyond_ring_down].mean() for image, mask in starts])

    assert blood_grey("ivus40") > 1.5 * blood_grey("ivus20")


@pytest.mark.parametrize("name", SETS)
def test_masks_line_up_with_the_images(pullbacks, name):
    steps = []
    for frames in pullbacks[name].values():
        image, mask = frames[0]
        vessel = mask != BACKGROUND
        outside = ndimage.binary_dilation(vessel, iterations=4) & ~vessel
        inside = vessel & ~ndimage.binary_erosion(vessel, iterations=4)
        steps.append(image[outside].mean() - image[inside].mean())
    assert min(steps) > 30


@pytest.mark.parametrize("probe", PROBES)
def test_layers_have_their_usual_order_of_brightness(probe):
    image = phantom(probe)
    blood, plaque, media, adventitia, far = (
        sector_grey(image, probe, *ring_mm)
        for ring_mm in [(0.9, 1.4), (1.7, 2.2), (2.33, 2.43), (2.55, 2.8), (4.0, 4.7)]
    )
    assert max(blood, media) < plaque < adventitia
    assert far < 0.6 * adventitia


@pytest.mark.parametrize("probe", PROBES)
def test_calcium_is_bright_and_casts_a_shadow(probe):
    clear, calcified = phantom(probe), phantom(probe, calcium_arc_rad=1.0)

    def change(*ring_mm, direction):
        after = sector_grey(calcified, probe, *ring_mm, direction, half_arc=0.3)
        return after / sector_grey(clear, probe, *ring_mm, direction, half_arc=0.3)

    assert change(1.5, 1.62, direction=RIGHT) > 1.2
    assert change(2.0, 4.5, direction=RIGHT) < 0.35
    assert change(2.0, 4.5, direction=DOWN) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("probe", PROBES)
def test_only_the_rotating_probe_has_a_guide_wire_shadow(probe):
    image = phantom(probe)
    behind_wire = sector_grey(image, probe, 1.5, 4.5, LEFT, half_arc=0.12)
    ratio = behind_wire / sector_grey(image, probe, 1.5, 4.5)
    assert ratio < 0.35 if probe is ROTATING_40_MHZ else ratio > 0.85


def test_a_side_branch_is_dark():
    probe = PHASED_ARRAY_20_MHZ
    image = phantom(probe, branch=Pool(direction_rad=RIGHT, radius_mm=0.7, gap_mm=-0.4))
    branch = sector_grey(image, probe, 2.5, 3.1, RIGHT, half_arc=0.15)
    assert branch < 0.3 * sector_grey(image, probe, 2.5, 3.1)


def test_speckle_widens_with_depth():
    probe = PHASED_ARRAY_20_MHZ
    image = phantom(probe).astype(float)

    def correlation_at_three_pixels(radius_mm):
        radius_px = radius_mm / probe.spacing_mm
        angles = np.arange(0, 2 * np.pi, 1 / radius_px)
        points = (probe.size_px - 1) / 2 + radius_px * np.array([np.sin(angles), np.cos(angles)])
        ring = ndimage.map_coordinates(image, points, order=1)
        return np.corrcoef(ring, np.roll(ring, 3))[0, 1]

    assert correlation_at_three_pixels(4.2) > correlation_at_three_pixels(1.1) + 0.2


@pytest.mark.parametrize(("label", "ceiling"), [(LUMEN, 0.75), (WALL, 0.55)])
def test_the_mean_shape_is_poor(coarse_split, label, ceiling):
    (_, fit_masks), (_, masks) = coarse_split
    frequency = (fit_masks == label).mean(axis=0)
    cut = max(np.arange(0.05, 1, 0.05), key=lambda cut: dice(frequency > cut, fit_masks == label))
    assert 0.2 < dice(frequency > cut, masks == label) < ceiling


@pytest.mark.parametrize(("label", "ceiling"), [(LUMEN, 0.75), (WALL, 0.45)])
def test_the_best_band_of_grey_levels_is_poor(coarse_split, label, ceiling):
    (fit_images, fit_masks), (images, masks) = coarse_split
    probe = PHASED_ARRAY_20_MHZ
    in_view = np.abs(pixel_positions_mm(probe))[4::8, 4::8] < probe.depth_mm

    def select(images, band):
        return (images >= band[0]) & (images <= band[1]) & in_view

    bands = [(low, high) for low in range(0, 256, 8) for high in range(low + 7, 256, 8)]
    best = max(bands, key=lambda band: dice(select(fit_images, band), fit_masks == label))
    assert 0.1 < dice(select(images, best), masks == label) < ceiling
