"""Find, check and read the images that `predict` is given."""

import math
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

from capsbench.data import manifest
from capsbench.data.cases import Entry
from capsbench.data.channels import Frame, foreign_neighbour, read_channels, with_neighbours
from capsbench.data.description import read_description
from capsbench.data.folders import frame_names, image_files
from capsbench.data.formats.decoders import (
    KNOWN_FORMATS,
    Picture,
    count_frames,
    read_picture,
    read_spacing,
    slice_spacing,
)
from capsbench.data.labels.masks import is_segmentation, looks_like_mask
from capsbench.data.naming import by_modality, examples, possible_masks
from capsbench.data.survey import attempt_each
from capsbench.errors import InputError, refuse_all
from capsbench.files import Warn
from capsbench.geometry import Spacing
from capsbench.prediction.ensemble import Ensemble
from capsbench.prediction.inference import Input, as_input
from capsbench.store.plan import DataSummary
from capsbench.training.storage import room

IMAGE_FOLDERS = ("images", "imagesTs", "imagesTr")


class Reader:
    """Reads frames for the networks. What it has checked stays at their size, while it fits."""

    def __init__(self, ensemble: Ensemble, data: DataSummary) -> None:
        self._members, self._view, self._channels = ensemble.members, ensemble.view, data.channels
        self._kept: dict[Frame, Input] = {}
        self._checked, first = count(), ensemble.members[0][0]
        pixels = sum(map(math.prod, {network.settings.shape for network, _ in self._members}))
        # A frame's neighbours are not known to be sound until all the frames are checked.
        has_room = not self._view.context
        self._most = has_room * room(first.mean.device) // (4 * first.channels * pixels)

    def check(self, frame: Frame) -> None:
        if next(self._checked) < self._most:
            self._kept[frame] = self.take(frame)
        else:
            self._picture(*frame)

    def take(self, frame: Frame) -> Input:
        if frame in self._kept:
            return self._kept.pop(frame)
        window, view = with_neighbours(frame, self._view.context), self._view
        image = read_channels(window, view.channels, view.standardised, self._picture)
        return as_input(image, self._members)

    def _picture(self, files: tuple[Path, ...], place: int | None) -> Picture:
        found = len((picture := read_picture(files, place)).channels)
        # Grey and colour can stand in for each other.
        if found not in (1, self._channels) and (found, self._channels) != (3, 1):
            cause = f"has {found} channels, but the training data {self._channels}"
            raise InputError(f"{files[0]}: {cause}")
        return picture


def _files(images: Path, modalities: Sequence[str]) -> list[tuple[Path, ...]]:
    files = image_files(images) if images.is_dir() else [images]
    if (listing := images / manifest.FILE_NAME).exists():
        # The dataset's masks may lie among its images.
        masks = {f for e in manifest.read_manifest(listing, []) for f in e.annotation.files}
        files = [file for file in files if file not in masks]
    if not files:
        raise InputError(f"{images}: holds no {KNOWN_FORMATS} file")
    if not modalities:
        return [(file,) for file in files]
    if not (found := by_modality(files, modalities)):
        marks = ", ".join(modalities)
        raise InputError(f"{images}: each image needs a file for each modality, named with {marks}")
    return found


def _mask_test(images: Path, files: Sequence[Path]) -> Callable[[Path], bool]:
    """Tells the masks in a folder that has no manifest. A name alone may mislead: t1, t1_post."""
    if not images.is_dir() or (images / manifest.FILE_NAME).exists():
        return lambda file: False
    named = {images / mask for mask in possible_masks([file.relative_to(images) for file in files])}
    return lambda file: is_segmentation(file) or (file in named and looks_like_mask(file))


def list_scans(
    images: Path, modalities: Sequence[str], check: Callable[[Frame], None], warn: Warn
) -> dict[str, list[Frame]]:
    """By name, each frame alone and each volume's slices, once all have passed the check."""
    if not images.exists():
        raise InputError(f"{images}: no such file or folder")
    folder = next((images / name for name in IMAGE_FOLDERS if (images / name).is_dir()), images)
    groups = _files(folder, modalities)
    is_mask = _mask_test(folder, [files[0] for files in groups])

    def scans_in(files: tuple[Path, ...]) -> list[list[Frame]]:
        if is_mask(files[0]):
            return []
        depth = count_frames(files[0])
        frames = [Frame(files, place if depth > 1 else None) for place in range(depth)]
        for frame in frames:
            check(frame)
        return [frames] if slice_spacing(files[0]) else [[frame] for frame in frames]

    outcomes = list(attempt_each(scans_in, groups))
    refuse_all(images, [str(each) for each in outcomes if isinstance(each, InputError)])
    scans = [scan for each in outcomes if isinstance(each, list) for scan in each]
    if not scans:
        raise InputError(f"{folder}: holds only masks; name the folder of their images")
    if masks := [
        g[0].relative_to(folder) for g, own in zip(groups, outcomes, strict=True) if not own
    ]:
        warn(f"skipped {len(masks):,} mask(s) among the images: {examples(masks)}")
    names = frame_names([(s[0].files[0], None if s[1:] else s[0].place) for s in scans])
    return dict(zip(names, scans, strict=True))


def _dataset_around(images: Path) -> tuple[Path, list[Entry]]:
    """The folder of the dataset that the images may lie in, and what its manifest lists."""
    folder = (images if images.is_dir() else images.parent).absolute()
    ups = [folder, *folder.parents]
    listing_it = (up for up in ups[:3] if (up / manifest.FILE_NAME).exists())
    folder = next((up.parent for up in ups if up.name in IMAGE_FOLDERS), next(listing_it, folder))
    listing = folder / manifest.FILE_NAME
    return folder, manifest.read_manifest(listing, []) if listing.exists() else []


def check_neighbours(images: Path, scans: dict[str, list[Frame]], context: int, warn: Warn) -> None:
    """Files that are numbered in a row need not be of one patient."""

    def resolved(frame: Frame) -> Frame:
        return Frame(tuple(file.resolve() for file in frame.files), frame.place)

    if not context:
        return
    patients = {resolved(entry.frame): entry.patient for entry in _dataset_around(images)[1]}
    unchecked, remedy = [], "put each patient's files in a folder of their own"
    for name, (frame, *_) in scans.items():
        window = [resolved(each) for each in with_neighbours(frame, context)]
        if cause := foreign_neighbour(window, name, patients):
            raise InputError(f"{images}: the network's context {cause}; {remedy}")
        files = dict.fromkeys(each.files[0].name for each in window)
        if len(files) > 1 and window[context] not in patients:
            unchecked.append(f"{name} is seen in {', '.join(files)}")
    if unchecked:
        warn(
            f"{len(unchecked):,} frame(s) take the files with the next numbers as neighbours: "
            f"{unchecked[0]}. If those are not one recording, {remedy}"
        )


def spacing_finder(images: Path) -> Callable[[Path, int | None], Spacing | None]:
    """For images in a dataset's folder, the spacing is what a study would take."""
    folder, entries = _dataset_around(images)
    described = read_description(folder).spacing
    listed = {(e.image.resolve(), index): e.spacing for e in entries for index in (None, e.index)}

    def spacing_of(file: Path, index: int | None) -> Spacing | None:
        own = listed.get((file.resolve(), index), listed.get((file.resolve(), None)))
        return own or read_spacing(file) or described

    return spacing_of
