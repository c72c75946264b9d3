"""Choose a study's trials, and load their networks as one."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from safetensors import SafetensorError
from safetensors.torch import load

from capsbench.errors import InputError, SettingError, suggest
from capsbench.models.build import build_model
from capsbench.models.plugin import Finder
from capsbench.models.settings import Custom
from capsbench.store.results import Results
from capsbench.store.trials import TrialStore
from capsbench.training.examples import strongest
from capsbench.training.segmenter import Segmenter


def choose_trials(
    results: Results, method: str | None, cell: int | None, fold: int | None
) -> pl.DataFrame:
    """Rows of `folds` for one method in one cell.

    What is left open goes to the most training frames, and then by validation Dice.
    """
    rows, cells = results.folds.filter(pl.col("params").is_not_null()), results.study["cells"]
    if rows.is_empty():
        raise InputError(f"{results.folder}: no network has finished training yet")

    def choices() -> str:
        numbers = rows["cell"].unique(maintain_order=True)[:30]
        return "choose --cell " + "; ".join(
            f"{n} for {cells[n]['title'] or 'the study'}" for n in numbers
        )

    for key, wanted in (("method", method), ("cell", cell), ("fold", fold)):
        known = rows[key].unique(maintain_order=True).to_list()
        if wanted is not None and wanted not in known:
            mend = choices() if key == "cell" else suggest(str(wanted), map(str, known))
            raise InputError(f"--{key} {wanted}: has no trained network; {mend}")
        rows = rows if wanted is None else rows.filter(**{key: wanted})
    # A zero-shot network has seen none of this data.
    seen = (pl.col("train_frames") + pl.col("validation_frames")) * (pl.col("steps") > 0)
    rows = rows.filter(seen == seen.max())
    splits = {
        frozenset(t["split"] for t in cells[n]["trials"] if t["role"] != "source")
        for n in set(rows["cell"])
    }
    if len(splits) > 1:
        raise InputError(
            f"the settings were validated on different frames, so none is the best; {choices()}"
        )
    ranked = rows.group_by("cell", "method", maintain_order=True).agg(pl.mean("validation_dice"))
    best = ranked.sort("validation_dice", descending=True, nulls_last=True, maintain_order=True)
    return rows.filter(cell=best["cell"][0], method=best["method"][0])


class Ensemble:
    def __init__(self, results: Results, rows: pl.DataFrame) -> None:
        self._store, self._folder = TrialStore.beside(results.folder), results.study["folder"]
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        trials = {t["id"]: t for t in results.study["cells"][rows["cell"][0]]["trials"]}
        self.members = [
            self._load(trials[key]) for key in rows["trial"].unique(maintain_order=True)
        ]

    def _load(self, trial: dict[str, Any]) -> Segmenter:
        method, weights = trial["settings"]["method"], self._store[trial["id"]].weights
        model = (
            self._custom(method)
            if "code" in method
            else {k: v for k, v in method.items() if k != "loss_code"}
        )
        blank = torch.zeros(1, 1, trial["size"], trial["size"], device=self._device)
        segmenter = Segmenter(build_model(model, trial["settings"]["classes"]), blank)
        try:
            segmenter.load_state_dict(load(weights.read_bytes()))
        except (OSError, SafetensorError):
            raise InputError(
                f"{weights}: missing or damaged; delete its folder and run the study again"
            ) from None
        return segmenter

    def _custom(self, method: dict[str, Any]) -> Custom:
        """From the user's own files: no code is ever run out of a store."""
        try:
            plugin = Finder([Path(), Path(self._folder)]).find(
                "the model", method["model"], method["args"]
            )
        except SettingError as error:
            raise InputError(f"{error}; run this from the folder that holds it") from None
        if plugin.code != method["code"]:
            raise InputError(
                f"{plugin}: its source has changed since training; restore it, or train again"
            )
        return Custom(plugin=plugin, softmax=method.get("softmax"))

    def is_unfamiliar(self, image: np.ndarray) -> bool:
        """Whether the grey levels are on quite another scale than the training frames'."""
        return not 0.05 < image.std() / self.members[0].deviation.item() < 20 and image.std() > 0

    def segment(self, image: np.ndarray) -> np.ndarray:
        """The class with the highest mean score, at the image's own size."""
        total = self.members[0].native_scores(image).clone()
        for member in self.members[1:]:
            total += member.native_scores(image)
        return strongest(total)[0, 0].cpu().numpy()
