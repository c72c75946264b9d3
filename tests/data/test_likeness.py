"""Near-copies of whole volumes."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, zoom

from capsbench.data.duplicates.likeness import near_copy_pairs
from capsbench.data.duplicates.thumbnails import thumbnails_of


def volume(seed, slices=24):
    """Its texture is new in every slice, so only the very same slices can match."""
    noise = np.random.default_rng(seed).normal(size=(slices, 56, 48))
    return (100 + 90 * gaussian_filter(noise, (0, 1.3, 1.3))).clip(0)


def copies(scans, owners=None):
    owners = np.arange(len(scans)) if owners is None else np.array(owners)
    return near_copy_pairs([thumbnails_of(scan) for scan in scans], owners)


ACROSS_SLICES = {
    **{f"{cut} trimmed": lambda v, cut=cut: v[cut:] for cut in (2, 4, 6, 8)},
    "last third": lambda v: v[16:],
    "padded with blanks": lambda v: np.pad(v, ((31, 2), (0, 0), (0, 0))),
    "padded with repeats": lambda v: np.pad(v, ((0, 31), (0, 0), (0, 0)), "edge"),
    "reversed": lambda v: v[:2:-1],
    "every second": lambda v: v[1::2],
    "two slices": lambda v: v[3:5],
    "one slice": lambda v: v[3],
}


def edited(scan):
    """Cropped, mirrored, resized and brightened."""
    return zoom(scan[..., 6:, :4:-1], [1, 1.4, 1.4][-scan.ndim :], order=1) ** 0.7


@pytest.mark.parametrize("in_plane", [np.asarray, edited])
@pytest.mark.parametrize("change", ACROSS_SLICES)
def test_a_copy_with_other_slices_is_found_and_nothing_else(change, in_plane):
    copy = in_plane(ACROSS_SLICES[change](volume(1)))
    assert copies([volume(0), volume(1), volume(2), copy]) == [(1, 3)]


def test_long_volumes_that_share_only_their_ends_are_copies():
    whole = volume(0, 161)
    assert copies([whole[:100], volume(1), whole[61:]]) == [(0, 2)]


def test_blank_and_nearly_empty_slices_link_nothing():
    marker = np.zeros((20, 56, 48))
    marker[:, 20:28, 20:28] = volume(9, 20)[:, :8, :8]
    faint = volume(8, 20) / 50
    scans = [np.concatenate([marker, faint, 0 * faint, volume(seed, 8)]) for seed in range(3)]
    assert copies([*scans, 0 * faint, 0 * faint, np.ones((9, 9)), np.ones((9, 9))]) == []


def test_pairs_keep_their_places_and_have_different_owners():
    scans = [np.zeros((6, 9, 9)), volume(0), volume(0).astype("i2"), volume(1), volume(1)]
    assert copies(scans, [0, 1, 2, 3, 3]) == [(1, 2)]
    assert copies(scans, [0, 1, 1, 1, 1]) == copies([]) == []


def test_a_copy_without_fine_texture_is_found():
    y, x = np.indices((128, 128))
    discs = [200.0 * (np.hypot(y - 50 - 4 * n, x - 60) < 20 + 3 * n) for n in range(6)]
    assert copies([*discs, discs[2] / 2 + 9]) == [(2, 6)]
