"""What a reader must know before trusting a table."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from capsbench.reporting.wording import Resolved, counted


def findings(study: Resolved, folds: pl.DataFrame) -> list[str]:
    """A sentence for each cell's every untrained, failed or unfinished method."""
    troubles = folds.group_by("cell", "method", maintain_order=True).agg(
        unlearned=pl.col("class").filter("not_learned").unique(maintain_order=True),
        unseen=pl.col("class")
        .filter(pl.col("validation_dice").is_null())
        .unique(maintain_order=True),
        unlearned_folds=pl.col("fold").filter("not_learned").n_unique(),
        improving_folds=pl.col("fold").filter("still_improving").n_unique(),
        folds=pl.col("fold").n_unique(),
    )
    by_cell = {number: list(_unfinished(cell)) for number, cell in enumerate(study["cells"])}
    for row in troubles.iter_rows(named=True):
        by_cell[row["cell"]] += _untrained(row)
    faults = folds["kernel_fault"].drop_nulls().unique(maintain_order=True)
    return [f"In some trials {fault}." for fault in faults] + [
        f"{words}: {sentence}" if (words := study["cells"][cell]["title"]) else sentence
        for cell, sentences in by_cell.items()
        for sentence in sentences
    ]


def _untrained(row: Resolved) -> Iterator[str]:
    method, of_folds = row["method"], f"of {counted(row['folds'], 'fold')}"
    if row["unlearned"]:
        classes = ", ".join(row["unlearned"])
        yield f"{method} has not learned {classes} in {row['unlearned_folds']} {of_folds}."
    if row["unseen"]:
        classes = ", ".join(row["unseen"])
        yield f"{method} is unchecked on {classes}, which some fold's validation frames lack."
    if row["improving_folds"]:
        yield f"{method} is still improving in {row['improving_folds']} {of_folds}; train longer."


def _unfinished(cell: Resolved) -> Iterator[str]:
    open_trials = (trial for trial in cell["trials"] if not trial["finished"])
    for (method, cause), count in Counter((t["method"], t["failure"]) for t in open_trials).items():
        if cause is None:
            yield f"{method} has {counted(count, 'trial')} still to run."
        else:
            yield f"{method} failed in {counted(count, 'trial')}: {cause}"


def empty_regions(folds: pl.DataFrame) -> dict[int, list[str]]:
    """For each cell, how often a method missed a structure or had none to score."""
    totals = folds.group_by("cell", "method", "class", maintain_order=True).agg(
        pl.col("missed", "absent", "test_frames").sum()
    )
    notes: dict[int, list[str]] = {}
    for cell, method, name, missed, absent, frames in totals.iter_rows():
        for count, what in ((missed, "missed or invented"), (absent, "rightly found no")):
            if count:
                note = f"{method} {what} {name} in {count:,} of {counted(frames, 'prediction')}."
                notes.setdefault(cell, []).append(note)
    return notes
