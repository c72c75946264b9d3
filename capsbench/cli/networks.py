"""The commands that use a study's trained networks."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from capsbench.cli.options import Folder
from capsbench.cli.output import warn
from capsbench.errors import InputError

if TYPE_CHECKING:
    from capsbench.prediction.ensemble import Ensemble

NOT_CLINICAL = "For research, not for clinical use."

Method = Annotated[
    str | None, Option(help="The method to use. By default, the one with the best validation Dice.")
]
Cell = Annotated[
    int | None,
    Option(
        help="Which combination of the study's grid to use, by its number in the CSV report's "
        "column 'cell'. By default, the largest training set."
    ),
]
Fold = Annotated[
    int | None,
    Option(
        help="Use only this fold's network. By default, the predictions of all folds' networks "
        "are averaged."
    ),
]


def export(
    folder: Folder,
    to: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    method: Method = None,
    cell: Cell = None,
    fold: Fold = None,
) -> None:
    """Save trained networks as ONNX, for use without capsbench.

    It chooses the same networks as `capsbench predict`, and prints its choice.
    """
    from capsbench.prediction.export import write_onnx

    networks, path = _Networks(folder, method, cell, fold), to.absolute()
    with networks.loaded() as ensemble:
        write_onnx(ensemble, networks.data, path, networks.labels, warn)
    networks.announce(str(to))


def predict(
    folder: Folder,
    images: Annotated[Path, Argument(metavar="IMAGES", help="An image, or a folder of them.")],
    to: Annotated[Path, Option(metavar="FOLDER", help="A new or empty folder for the results.")],
    method: Method = None,
    cell: Cell = None,
    fold: Fold = None,
    spacing_mm: Annotated[
        float | None,
        Option(
            min=1e-6,
            max=1000,
            help="The size of a pixel in mm. It overrides the size that the files give.",
        ),
    ] = None,
    dicom_seg: Annotated[
        bool,
        Option(
            "--dicom-seg",
            help="For DICOM images, also write DICOM SEG files. Unlike the other results, these "
            "name the patient and the study.",
        ),
    ] = False,
    report: Annotated[
        bool,
        Option(
            "--report",
            help="Also write an HTML page for each pullback or volume, with overlays and "
            "measurements. It shows the images.",
        ),
    ] = False,
    frame_spacing_mm: Annotated[
        float | None,
        Option(
            min=1e-6,
            max=1000,
            help="For --report, the distance between a pullback's frames. By default it follows "
            "from a DICOM file's pullback rate and frame time.",
        ),
    ] = None,
) -> None:
    """Segment new images with a study's trained networks.

    It writes masks, contours and sizes, and prints which networks it chose. For research, not for
    clinical use.
    """
    from capsbench.cli.waiting import track
    from capsbench.prediction.writing import write_predictions
    from capsbench.reporting.wording import counted

    if frame_spacing_mm is not None and not (report and frame_spacing_mm > 0):
        raise InputError("--frame-spacing-mm must be a number, and is only used with --report")
    networks, pages = _Networks(folder, method, cell, fold), None
    images, path = images.absolute(), to.absolute()
    if report:
        from capsbench.reporting.pullback import write_pages

        notes = [f"Segmented with {networks.description}.", *(f"{w}." for w in networks.warnings)]
        pages = partial(write_pages, networks.data, [NOT_CLINICAL, *notes], frame_spacing_mm)
    with networks.loaded() as ensemble:
        count = write_predictions(
            ensemble,
            networks.data,
            images,
            path,
            spacing_mm,
            networks.labels,
            track,
            warn,
            dicom_seg,
            pages,
        )
    for warning in networks.warnings:
        warn(warning)
    networks.announce(f"{counted(count, networks.data.noun)} to {to}")


class _Networks:
    """The trained networks that --method, --cell and --fold choose."""

    def __init__(self, folder: str, method: str | None, cell: int | None, fold: int | None) -> None:
        from capsbench.prediction.choosing import choose_trials
        from capsbench.store.location import locate
        from capsbench.store.results import Results

        self._results = results = Results.open(locate(folder))
        self._chosen = chosen = choose_trials(results, method, cell, fold)
        self._cell = results.plan.cells[chosen.cell]
        self.data = results.plan.data[self._cell.data]
        origin, profile = chosen.trials[0].origin, results.plan.profile
        self.labels = {"method": chosen.method, "origin": origin, "profile": profile}

    def loaded(self) -> AbstractContextManager["Ensemble"]:
        from capsbench.prediction.loading import load_ensemble

        return load_ensemble(self._results, self._chosen.trials, warn)

    @property
    def warnings(self) -> list[str]:
        folds = self._results.folds
        rows = folds.filter(folds["trial"].is_in([trial.id for trial in self._chosen.trials]))
        faults = {
            "not_learned": "has not learned every class",
            "still_improving": "was still improving when its training ended",
        }
        return [
            f"{self._chosen.method} {words}" for flag, words in faults.items() if rows[flag].any()
        ]

    @property
    def description(self) -> str:
        from capsbench.reporting.wording import cell_title, counted

        networks = f"{counted(len(self._chosen.trials), 'network')} of {self._chosen.method}"
        return f"{networks} from {cell_title(self._results.plan, self._cell)}"

    def announce(self, written: str) -> None:
        typer.echo(f"Wrote {written}, with {self.description}.\n{NOT_CLINICAL}")
