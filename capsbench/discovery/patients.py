"""Find each image's patient in its path or its header, or else ask."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from shlex import join

from capsbench.data.formats.decoders import patient_id
from capsbench.data.questions import Problem, Question
from capsbench.discovery.choices import Choices
from capsbench.discovery.layouts import layout_folders
from capsbench.discovery.tables import Table
from capsbench.errors import InputError, refuse_all

FOLDER_GUESS = "[^/]+"
NAME_GUESSES = ("[^_/]+", r"\D*\d+")
# So few folders may as well be diagnoses.
MOST_KINDS = 3


def without_layout(names: Sequence[str], folders: set[str] | None = None) -> list[str]:
    """Remove folders such as train/ and images/ from the names."""
    folders = layout_folders(names) if folders is None else folders
    paths = (name.split("/") for name in names)
    return ["/".join([*(f for f in above if f not in folders), stem]) for *above, stem in paths]


def _matches(pattern: str, names: Sequence[str]) -> list[str]:
    """What the pattern finds in each name, or an empty string."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--patient {pattern}: not a regular expression ({error.msg})") from None
    group = 1 if expression.groups else 0
    return [match[group] or "" if match else "" for match in map(expression.search, names)]


def _layout_fault(patients: list[str], names: Sequence[str]) -> str:
    folders, first = layout_folders(names), dict[str, str]()
    for patient, bare in zip(patients, without_layout(patients, folders), strict=True):
        if not bare or bare in folders:
            return f"gives the patient '{patient}', but that folder holds many patients"
        if (other := first.setdefault(bare, patient)) != patient:
            return f"gives '{other}' and '{patient}', which differ only by their folder"
    return ""


def by_pattern(names: Sequence[str], choices: Choices) -> list[str]:
    patients, option = _matches(str(choices.patient), names), f"--patient {choices.patient}"
    missed = [name for name, patient in zip(names, patients, strict=True) if not patient]
    refuse_all(option, [f"the pattern finds no patient in '{name}'" for name in missed])
    if fault := _layout_fault(patients, names):
        guess = _guess(names)
        remedy = f"use {join(['--patient', guess])}" if guess else "leave it out of the pattern"
        raise InputError(f"{option}: {fault}; {remedy}, or list the patients in a --table FILE")
    if len(set(patients)) == len(names) > 1 and not choices.table:
        raise InputError(
            f"{option}: gives each file its own patient, such as '{patients[0]}'; "
            "fix the pattern, or if that is right, use --one-file-a-patient"
        )
    return patients


def _guess(names: Sequence[str]) -> str | None:
    """Suggest a --patient pattern that groups the files by folder or by a number."""
    bare = without_layout(names)
    folders, files = ({name.rpartition("/")[end] for name in bare} for end in (0, 2))
    by_folder = "" not in folders and (len(folders) > MOST_KINDS or len(files) < len(set(bare)))
    leading = takewhile(layout_folders(names).__contains__, names[0].split("/")[:-1])
    skipped = "[^/]+/" * len(list(leading))
    for guess in (FOLDER_GUESS, *NAME_GUESSES) if by_folder else NAME_GUESSES:
        found = _matches(pattern := f"^{skipped}({guess})" if skipped else f"^{guess}", names)
        is_id = guess == FOLDER_GUESS or all(re.search(r"\d", each) for each in found)
        if (
            is_id
            and all(found)
            and 1 < len(set(found)) < len(names)
            and not _layout_fault(found, names)
        ):
            return pattern
    return None


def in_headers(images: Sequence[Path]) -> list[str]:
    """Number the files' DICOM PatientIDs, so that no id reaches an output. Empty if absent."""
    numbers, found = dict[str, int](), []
    for image in images:
        real_id = ""
        # A damaged file is reported when its pixels are read.
        with suppress(InputError):
            real_id = patient_id(image)
        found.append(f"patient_{numbers.setdefault(real_id, len(numbers) + 1)}" if real_id else "")
    return found


def are_usable(headers: Sequence[str]) -> bool:
    return all(headers) and len(set(headers)) > 1


def contradiction(
    images: Sequence[Path], patients: Sequence[str], headers: Sequence[str], choices: Choices
) -> list[Problem]:
    """Report files that have the same DICOM PatientID but were given two patients."""
    # A pattern may know better than the one id that an anonymiser gave to all.
    if choices.patient is not None and len(set(headers)) == 1:
        return []
    first: dict[str, tuple[Path, str]] = {}
    for image, patient, header in zip(images, patients, headers, strict=True):
        other, theirs = first.setdefault(header, (image, patient))
        if header and theirs != patient:
            option = "--one-file-a-patient" if choices.one_file_a_patient else "--patient"
            remedy = (
                f"leave {option} out to take the patients from the headers, or list them"
                if are_usable(headers)
                else "find the patients with a --patient REGEX that agrees, or list them"
            )
            cause = f"{other} and {image} have the same patient in their DICOM headers"
            return [f"{cause}; {remedy} in a --table FILE"]
    return []


def question(
    folder: Path, names: Sequence[str], headers: Sequence[str], table: Table | None
) -> Problem:
    cause = (
        f"{folder}: who is the patient in names like '{names[0]}'? A patient on both sides of a "
        "split makes every score too high"
    )
    listed = "list the patients in a --table FILE"
    if table and table.headings:
        listed = f"use --column patient=HEADING with one of {', '.join(table.headings)}"
    if table and table.likely_patients:
        option = join(["--column", f"patient={table.likely_patients[0]}"])
        return Question(cause, option, "take that column", f"otherwise {listed}")
    if pattern := _guess(names):
        guess = set(_matches(pattern, names))
        return Question(
            f"{cause}. '{pattern}' would give {len(guess):,} patients, such as {min(guess)}",
            join(["--patient", pattern]),
            "use that pattern",
            f"if no two files share a patient, use --one-file-a-patient; otherwise {listed}",
        )
    otherwise = f"find it in the names with --patient REGEX, or {listed}"
    if max(Counter(filter(None, headers)).values(), default=0) > 1:
        return f"{cause}, and by their DICOM headers some files share one; {otherwise}"
    return Question(
        cause,
        "--one-file-a-patient",
        "confirm that each file is a different patient",
        f"otherwise {otherwise}",
    )
