"""Which figures each table gets, and their captions."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path

from matplotlib.figure import Figure

from capsbench.data.builtin import simulated_folder
from capsbench.data.cases import Dataset
from capsbench.data.loading import load_dataset
from capsbench.errors import InputError, suggest
from capsbench.reporting.analysis.scarcity import curves
from capsbench.reporting.analysis.study import Analysis
from capsbench.reporting.document import Block, Paragraph, Picture
from capsbench.reporting.figures import charts, overlays
from capsbench.reporting.wording import tagged

MOST_CELLS = 12
CAPTIONS = {
    "scarcity": "Mean scores, with 95% intervals over patients and folds. An open mark is a method "
    "that has not learned or is still improving",
    "forest": "Gains over the baseline, with 95% intervals. A filled mark has a verdict: better, "
    "worse or equivalent",
    "patients": "Each dot is one test patient, averaged over folds. Right of zero, the method "
    "beats the baseline",
    "learning": "Validation Dice, averaged over classes, with one line per trial",
    "loss": "Training loss, with one line per trial; different losses are not comparable",
    "contours": "The truth in white and predictions in colour; frames are ranked by mean Dice",
}


class Gallery:
    """`pictures` says whether frames are shown; by default only simulated ones are."""

    def __init__(
        self, analysis: Analysis, pictures: bool | None, moved: Mapping[str, Path]
    ) -> None:
        if unknown := [name for name in moved if name not in analysis.plan.data]:
            remedy = suggest(unknown[0], analysis.plan.data)
            raise InputError(f"the study uses no data named '{unknown[0]}'; {remedy}")
        self._analysis, self._pictures, self._moved = analysis, pictures, moved
        self._dataset = cache(self._load)

    def figures(self, number: int) -> Iterator[Block]:
        """Of the part with that number."""
        analysis = self._analysis
        part, metric = analysis.parts[number], analysis.metrics[0]
        finished = [cell for cell in part.cells if analysis.scores([cell], metric)]
        cells = finished[:MOST_CELLS]

        def picture(kind: str, draw: Callable[..., Figure], *arguments: object) -> Picture:
            caption = f"{tagged(CAPTIONS[kind], part.tags)}."
            if len(finished) > MOST_CELLS and kind != "contours":
                caption += f" The first {MOST_CELLS} settings are shown."
            return Picture(f"{kind}-{number + 1}", caption, cache(partial(draw, *arguments)))

        if found := list(curves(analysis, part)):
            yield picture("scarcity", charts.scarcity, part, found[:MOST_CELLS])
        scores = analysis.scores(cells, metric)
        rivals = [score for score in scores if score["baseline"] not in (None, score["method"])]
        if any(score["gain"] is not None for score in rivals):
            yield picture("forest", charts.forest, part, rivals)
            yield picture("patients", charts.patients, analysis, part, rivals)
        if cells:
            yield picture("learning", charts.learning, analysis, part, cells, "validation_dice")
            yield picture("loss", charts.learning, analysis, part, cells, "loss")
        cell = next((cell for cell in cells if overlays.shared_trials(analysis, cell)), None)
        if cell is None or not self._shows_frames(cell):
            return
        try:
            dataset = self._dataset(analysis.cells[cell].data)
        except InputError as error:
            if self._pictures:
                raise
            yield Paragraph(f"No frames are shown: {error}.", quiet=True)
        else:
            yield picture("contours", overlays.contours, analysis, part, cell, dataset)

    def _shows_frames(self, number: int) -> bool:
        cell = self._analysis.cells[number]
        if any(key.startswith("by.") for key in cell.grid):
            return False
        is_simulated = self._analysis.plan.data[cell.data].origin == "simulated"
        return is_simulated if self._pictures is None else self._pictures

    def _load(self, name: str) -> Dataset:
        plan = self._analysis.plan
        facts = plan.data[name]
        path = self._moved.get(name) or Path(facts.path or simulated_folder(name))
        if path.exists():
            dataset = load_dataset(name, path, plan.observer if facts.path else None)
            is_as_large = (len(dataset.cases), len(dataset.by_patient)) == (
                facts.frames,
                facts.patients,
            )
            # An earlier release's fingerprint cannot be made again.
            if dataset.fingerprint == facts.fingerprint or (plan.is_outdated and is_as_large):
                return dataset
        raise InputError(
            f"the data '{name}' has moved or changed; give the original data's location with "
            f"--data {name}=PATH"
        )
