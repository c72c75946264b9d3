"""Score several trials' networks as the one ensemble that `predict` makes of them."""

from collections.abc import Sequence

import polars as pl

from capsbench.data.cases import Cases
from capsbench.files import Warn
from capsbench.hashing import digest
from capsbench.metrics.scoring import stored_scores
from capsbench.store.plan import PlannedTrial
from capsbench.store.results import Results
from capsbench.store.trials import TrialStore


def ensemble_scores(
    results: Results, trials: Sequence[PlannedTrial], cases: Cases, warn: Warn
) -> pl.DataFrame:
    """For their shared test cases. The masks are stored with the first trial, and reused."""
    key = digest("ensemble", [trial.evaluation for trial in trials])
    files = TrialStore.beside(results.folder).evaluation(trials[0].stored_under, key)
    if not files.path.exists():
        from capsbench.prediction.loading import load_ensemble
        from capsbench.prediction.packed import PackedMask
        from capsbench.preparation.reading import read_view
        from capsbench.training.cuda import repeatable_float32

        with load_ensemble(results, trials, warn) as ensemble, repeatable_float32():
            scans = (read_view(case.files, ensemble.preparation.view) for case in cases)
            masks: list = list(map(PackedMask, ensemble.segment(map(ensemble.prepare, scans))))
        files.write_masks(masks)
    return stored_scores(files, cases)
