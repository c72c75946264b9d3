"""What a dataset says of the images that lie in it, so that `predict` agrees with `check`."""

from contextlib import suppress
from pathlib import Path

from capsbench.data import description, manifest
from capsbench.data.entries import Entry
from capsbench.data.scan import ScanFiles
from capsbench.data.sources import folder_of, is_listed, read_source
from capsbench.errors import InputError
from capsbench.ivus import challenge
from capsbench.store.plan import DataSummary


class Surroundings:
    """The nearest dataset that holds `images`, at any depth. There may be none."""

    def __init__(self, images: Path, trained_on: DataSummary, pixel_mm: float | None) -> None:
        """`pixel_mm` overrides every other spacing."""
        self._given = (pixel_mm, pixel_mm) if pixel_mm else None
        start = folder_of(images).absolute()
        trained = Path(trained_on.path) if trained_on.path else None
        entries: list[Entry] = []
        self._default_spacing = None
        # The study's own manifest may have any name, or lie apart from read-only images.
        trained_images = _images_folder(trained) if trained and trained.exists() else None
        for folder in (start, *start.parents):
            datasets = [trained] if trained and folder.resolve() == trained_images else []
            if is_listed(folder) or (folder / description.FILE_NAME).exists():
                datasets.insert(0, folder)
            if datasets:
                self._default_spacing = description.read_description(
                    folder_of(datasets[-1])
                ).spacing
                entries = [e for each in dict.fromkeys(datasets) for e in _entries(each)]
                break
        self._listed = {(e.files.path.resolve(), e.files.frame): e.files for e in entries}
        self._by_file = {path: files for (path, _), files in self._listed.items()}
        self._masks = {path.resolve() for entry in entries for path in entry.annotation.paths}
        self.patients = {(e.files.path.resolve(), e.files.frame): e.patient for e in entries}

    def with_spacing(self, files: ScanFiles) -> ScanFiles:
        """A frame that is not listed takes the spacing of another in its file."""
        if self._given:
            return files._replace(spacing=self._given)
        path = files.path.resolve()
        if listed := self._listed.get((path, files.frame), self._by_file.get(path)):
            return files._replace(spacing=listed.spacing, default_spacing=listed.default_spacing)
        return files._replace(default_spacing=self._default_spacing)

    def lists_as_mask(self, path: Path) -> bool:
        return path.resolve() in self._masks


def _images_folder(dataset: Path) -> Path:
    folder = folder_of(dataset)
    return (folder / (description.read_description(folder).folder or "")).resolve()


def _entries(path: Path) -> list[Entry]:
    """Nothing for a folder without a manifest, or whose manifest.csv is another program's."""
    has_manifest = path.is_file() or (path / manifest.FILE_NAME).exists()
    entries = []
    for name in ["data"] if has_manifest else challenge.SETS:
        with suppress(InputError):
            entries += read_source(name, path).entries
    return entries
