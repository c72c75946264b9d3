"""Find, check and read the scans that `predict` is given."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from capsbench.data import manifest
from capsbench.data.folders import image_files, scan_names, series_by_file
from capsbench.data.formats.base import named_file
from capsbench.data.formats.decoders import KNOWN_FORMATS, patient_id
from capsbench.data.intensities import Intensities, scale_mismatch
from capsbench.data.labels.masks import looks_like_mask
from capsbench.data.labels.segments import holds_segments
from capsbench.data.naming import by_modality, examples, possible_masks
from capsbench.data.reading import read_scan, scans_in
from capsbench.data.scan import ScanFiles
from capsbench.errors import InputError, refuse_all
from capsbench.files import Warn
from capsbench.prediction.ensemble import Ensemble, PreparedScan
from capsbench.prediction.surroundings import Surroundings
from capsbench.preparation.neighbours import foreign_neighbour, with_neighbours
from capsbench.preparation.reading import read_view
from capsbench.preparation.view import channel_misfit
from capsbench.store.plan import DataSummary
from capsbench.threads import attempt_each
from capsbench.training.examples import CPU_BYTES

IMAGE_FOLDERS = ("images", "imagesTs", "imagesTr")


class Inputs:
    """Every scan is checked before any is segmented. It then stays prepared, while that fits."""

    def __init__(
        self,
        images: Path,
        ensemble: Ensemble,
        data: DataSummary,
        pixel_mm: float | None,
        warn: Warn,
    ) -> None:
        images = named_file(images)
        if not images.exists():
            raise InputError(f"{images}: no such file or folder")
        self._ensemble, self._data, self._view = ensemble, data, ensemble.preparation.view
        self._surroundings = Surroundings(images, data, pixel_mm)
        self._prepared: dict[ScanFiles, PreparedScan] = {}
        self._intensities: dict[ScanFiles, Intensities] = {}
        # A frame's neighbours are not known to be sound until all the frames are checked.
        self._bytes_left = 0 if self._view.context else CPU_BYTES
        scans = self._find_and_check(images, warn)
        self.scans = dict(zip(scan_names(scans), scans, strict=True))
        self._check_scale(warn)
        self._check_neighbours(images, warn)

    def prepared(self, files: ScanFiles) -> PreparedScan:
        if files in self._prepared:
            return self._prepared.pop(files)
        return self._ensemble.prepare(read_view(files, self._view))

    def patient_of(self, files: ScanFiles) -> str | None:
        """Known if a manifest lists the scan, or from a DICOM header. It is never written."""
        listed = self._surroundings.patients.get((files.path.resolve(), files.frame))
        return listed or patient_id(files.path)

    def _find_and_check(self, images: Path, warn: Warn) -> list[ScanFiles]:
        folder = next((images / name for name in IMAGE_FOLDERS if (images / name).is_dir()), images)
        files = image_files(folder) if folder.is_dir() else [folder]
        if not files:
            raise InputError(f"{folder}: holds no {KNOWN_FORMATS} file")
        if self._data.noun == "volume":
            series = series_by_file(files)
            files = list(dict.fromkeys(series.get(file, file) for file in files))
        is_mask = self._mask_test(folder, files)
        has_time_points = self._data.channels == max(1, len(self._data.modalities))

        def checked_scans(paths: tuple[Path, ...]) -> list[ScanFiles]:
            if is_mask(paths[0]):
                return []
            found = scans_in(ScanFiles(paths), has_time_points)
            scans = list(map(self._surroundings.with_spacing, found))
            for scan in scans:
                self._check(scan)
            return scans

        groups = _by_modality(folder, files, self._data.modalities)
        outcomes = list(attempt_each(checked_scans, groups))
        refuse_all(images, [str(each) for each in outcomes if isinstance(each, InputError)])
        scans = [scan for each in outcomes if isinstance(each, list) for scan in each]
        if not scans:
            raise InputError(f"{folder}: holds only masks; name the folder of their images")
        masks = [paths[0] for paths, found in zip(groups, outcomes, strict=True) if not found]
        if masks := [
            m.relative_to(folder) for m in masks if not self._surroundings.lists_as_mask(m)
        ]:
            warn(f"skipped {len(masks):,} mask(s) among the images: {examples(masks)}")
        return scans

    def _mask_test(self, folder: Path, files: Sequence[Path]) -> Callable[[Path], bool]:
        """Without a manifest to tell the masks, a name alone may mislead, as t1_post does."""
        if not folder.is_dir() or folder in files:
            return lambda file: file != folder and folder.is_dir() and holds_segments(file)
        if (folder / manifest.FILE_NAME).exists():
            return self._surroundings.lists_as_mask
        named = {folder / mask for mask in possible_masks([f.relative_to(folder) for f in files])}
        return lambda file: holds_segments(file) or (file in named and looks_like_mask(file))

    def _check(self, files: ScanFiles) -> None:
        scan = read_scan(files)
        if misfit := channel_misfit(len(scan.pixels), self._data.channels, scan.geometry.is_volume):
            raise InputError(f"{files.path}: {misfit}")
        self._intensities[files] = Intensities.of(scan)
        for sampling in self._ensemble.preparations:
            if misfit := sampling.misfit(scan.geometry):
                remedy = "" if scan.geometry.spacing else "; give it with --spacing-mm"
                raise InputError(f"{files.path}: {misfit}{remedy}")
        pixels = sum(
            math.prod(each.shape_for(scan.geometry)) for each in self._ensemble.preparations
        )
        self._bytes_left -= 4 * self._view.inputs * pixels
        if self._bytes_left >= 0:
            self._prepared[files] = self._ensemble.prepare(read_view(files, self._view, scan))

    def _check_scale(self, warn: Warn) -> None:
        """Refuse a kind of file that is on another scale, and name single scans that stand out."""
        kinds: dict[str, list[ScanFiles]] = {}
        for files in self.scans.values():
            kinds.setdefault(self._intensities[files].stored_as, []).append(files)
        for scans in kinds.values():
            if cause := self._scale_mismatch(scans):
                raise InputError(f"{scans[0].path} and files like it have {cause}")
        if odd := [name for name, files in self.scans.items() if self._scale_mismatch([files])]:
            warn(
                f"{len(odd):,} scan(s), such as {odd[0]}, are far darker or brighter than any "
                "that the networks were trained on"
            )

    def _scale_mismatch(self, scans: list[ScanFiles]) -> str | None:
        """It is enough that one of the networks has seen their scale."""
        intensities, cause = [self._intensities[files] for files in scans], None
        for trained, _ in self._ensemble.members:
            if not (cause := scale_mismatch(trained.preparation.scales, intensities)):
                break
        return cause

    def _check_neighbours(self, images: Path, warn: Warn) -> None:
        """Files that are numbered in a row need not be of one patient."""
        patients, unchecked = self._surroundings.patients, []
        remedy = "put each patient's files in a folder of their own"
        for name, files in self.scans.items() if self._view.context else ():
            frames = [_resolved(frame) for frame in with_neighbours(files, self._view.context)]
            if cause := foreign_neighbour(frames, patients):
                raise InputError(f"{images}: the network's context {cause}; {remedy}")
            names = dict.fromkeys(frame.path.name for frame in frames)
            if len(names) > 1 and (files.path.resolve(), files.frame) not in patients:
                unchecked.append(f"{name} is seen in {', '.join(names)}")
        if unchecked:
            warn(
                f"{len(unchecked):,} frame(s) take the files with the next numbers as neighbours: "
                f"{unchecked[0]}. If those are not one recording, {remedy}"
            )


def _by_modality(folder: Path, files: list[Path], marks: Sequence[str]) -> list[tuple[Path, ...]]:
    if not marks:
        return [(file,) for file in files]
    if not (groups := by_modality(files, marks)):
        cause = f"each image needs a file for each modality, named with {', '.join(marks)}"
        raise InputError(f"{folder}: {cause}")
    return groups


def _resolved(files: ScanFiles) -> ScanFiles:
    return files._replace(paths=tuple(path.resolve() for path in files.paths))
