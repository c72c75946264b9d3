"""The images that a fold may learn from without their masks."""

from capsbench.data.cases import Case, Cases, Dataset
from capsbench.data.manifest import column_name
from capsbench.data.splits.exposure import Exposure
from capsbench.data.splits.folds import PARTS, Fold
from capsbench.errors import InputError


def unlabelled_cases(fold: Fold, scans: Dataset, column: str | None) -> Cases:
    """The cases that it leaves out, and the `scans`, but for anyone who is held out."""
    held_out, everyone = Exposure.of(fold.dataset, fold.validation + fold.test), scans.whole
    # These people's unlabelled images may in turn have copies under other ids.
    theirs = set(everyone.cases) - set(held_out.remove_from(everyone).cases)
    held_out |= Exposure.of(everyone, theirs | _marked_as_held_out(fold, everyone, column))
    others, training = held_out.remove_from(fold.dataset).cases, set(fold.train)
    if exposed := sorted({case.patient for case in training - set(others)}):
        raise InputError(
            f"{scans.path}: the patient {exposed[0]} is trained on, but shares an id or an image "
            "with an unlabelled row of someone who is tested or validates. Give all the rows of "
            "one person the same patient and part, or remove that unlabelled row"
        )
    left_out = (case.without_mask for case in others if case not in training and not case.is_blank)
    return Cases([*left_out, *held_out.remove_from(scans).cases])


def _marked_as_held_out(fold: Fold, scans: Dataset, column: str | None) -> set[Case]:
    """By the split's column, which names a part or a fold."""

    def mark(case: Case) -> str:
        return case.columns.get(column_name(column or ""), "").lower()

    known = {"", *PARTS, *map(mark, fold.dataset.whole.cases)}
    if case := next((each for each in scans.cases if mark(each) not in known), None):
        raise InputError(
            f"{scans.path}: the unlabelled {case.name} has '{mark(case)}' as its {column}, which "
            "no labelled row has; correct it, or leave it empty"
        )
    held = {name for name, part in PARTS.items() if part != "train"}
    held_out = set(fold.validation + fold.test)
    others = (case for case in fold.dataset.cases if case not in held_out)
    held |= set(map(mark, held_out)) - {"", *map(mark, others)}
    return {case for case in scans.cases if mark(case) in held}
