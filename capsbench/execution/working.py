"""What the process that does a task has to work with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from capsbench.data.cases import Case
from capsbench.data.scan import Scan
from capsbench.execution.progress import Progress
from capsbench.preparation.cache import CachedCases
from capsbench.preparation.cases import CaseFormat
from capsbench.preparation.reading import read_case
from capsbench.preparation.view import View
from capsbench.store.trials import EvaluationFiles
from capsbench.training.distributed import ALONE, WorkerGroup

if TYPE_CHECKING:
    from capsbench.execution.ray.shipping import SharedCases


@dataclass(frozen=True)
class Worker:
    device: torch.device
    scratch: Path
    """This run's folder on this node."""
    shared: "SharedCases | None" = None
    """Stands in for the files, on a cluster whose nodes may lack them."""
    group: WorkerGroup = ALONE

    def read(self, case: Case, view: View) -> tuple[Scan, np.ndarray]:
        return self.shared.read(case, view) if self.shared else read_case(case, view)

    def prepared(
        self,
        cases: Sequence[Case],
        form: CaseFormat,
        progress: Progress,
        taught: EvaluationFiles | None = None,
    ) -> CachedCases:
        """With a teacher's masks, if they are `taught`."""
        masks = zip(cases, taught.masks()[0], strict=True) if taught else iter(())

        def read(case: Case, view: View) -> tuple[Scan, np.ndarray]:
            """It is asked for cases in their order."""
            progress.note_activity()
            scan, mask = self.read(case, view)
            return scan, next((theirs for other, theirs in masks if other is case), mask)

        return CachedCases(self.scratch, cases, form, read, taught.id if taught else "")
