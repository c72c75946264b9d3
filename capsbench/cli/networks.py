"""The commands that use a study's trained networks."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from capsbench.cli.options import Folder
from capsbench.cli.output import warn

if TYPE_CHECKING:
    from capsbench.prediction.ensemble import Ensemble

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
) -> None:
    """Segment new images with a study's trained networks.

    It writes masks, contours and sizes, and prints which networks it chose. For research, not for
    clinical use.
    """
    from capsbench.cli.waiting import track
    from capsbench.prediction.writing import write_predictions
    from capsbench.reporting.wording import counted

    networks = _Networks(folder, method, cell, fold)
    images, path = images.absolute(), to.absolute()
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
        )
    networks.warn_if_untrained()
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

    def warn_if_untrained(self) -> None:
        folds = self._results.folds
        rows = folds.filter(folds["trial"].is_in([trial.id for trial in self._chosen.trials]))
        for flag, words in (
            ("not_learned", "has not learned every class"),
            ("still_improving", "was still improving when its training ended"),
        ):
            if rows[flag].any():
                warn(f"{self._chosen.method} {words}")

    def announce(self, written: str) -> None:
        """Say what was written, and with which networks."""
        from capsbench.reporting.wording import cell_title, counted

        networks = f"{counted(len(self._chosen.trials), 'network')} of {self._chosen.method}"
        source = cell_title(self._results.plan, self._cell)
        typer.echo(f"Wrote {written}, with {networks} from {source}.")
        typer.echo("For research, not for clinical use.")
