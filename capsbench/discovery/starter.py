"""Write a first study for a dataset, and its manifest if it has none."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from glob import escape
from pathlib import Path
from shlex import quote
from typing import NamedTuple

import yaml

from capsbench.config import schema
from capsbench.data import description, manifest
from capsbench.data.cases import Dataset
from capsbench.data.formats.base import named_file
from capsbench.data.questions import Duplicate, Problem, Question
from capsbench.data.sources import folder_of, is_listed
from capsbench.data.splits.folds import PARTS, with_column_folds
from capsbench.data.splits.settings import DEFAULT_TEST_SHARE, Split
from capsbench.data.summary import near_copy_lines
from capsbench.discovery.choices import Choices
from capsbench.discovery.examining import Findings, examine_path
from capsbench.errors import MOST_PROBLEMS_LISTED, InputError, SettingError, first_few, refuse_all
from capsbench.files import Track, atomically, read_text
from capsbench.ivus import challenge
from capsbench.ivus.simulator.sets import SETS
from capsbench.yamlfile import read_yaml

_TEXT = """\
# yaml-language-server: $schema={schema}
#
# A capsule network against a U-Net of its size, on {frames:,} {noun}s of {patients:,} patients.
#   capsbench plan {file}                     show the splits, and estimate the time
#   capsbench run {file} --profile preview    take a first look, in minutes
#   capsbench run {file}                      run the whole study
name: {name}
data: {data}

{split}

train:
  # If the report says "still improving", raise this. Training then continues from a saved state.
  steps: 3000
  # The resolution, the patch, the batch, and 2D or 3D are chosen from the training images.
  # 'capsbench plan' shows each choice. To resize whole frames instead, give a size such as 256.
  size: auto
  # Random changes to the training images: the largest rotation in degrees, and mirroring.
  augment: {augment}
{more}
# The methods to compare, under names that you choose. You could add:
#   mine: {{model: "my_package.nets:MyNet", args: {{}}}}    your own PyTorch network
#   other: {{predictions: FOLDER}}                        masks that another tool made
methods:
  capsnet: {{model: matwo, shape: [3, 5, 7, 9]}}
  unet: {{model: unet_res, match: capsnet}}
  fast: {{model: unet_fast}}  # a strong baseline that trains quickly
# The other methods are compared with this one. 'match' gave it about as many parameters as capsnet.
baseline: unet

# For a result to publish, uncomment this line. Each method then tries the same number of learning
# rates and weight decays, and keeps those with the best validation Dice.
# search: {{trials: 16}}

# With --profile preview, these settings replace those above.
preview:
  split: {{run_folds: [0, 1]}}
  train: {{steps: 300, batch: 2}}
"""
_OFFICIAL_COMMENT = "# The dataset's own split is used, from the manifest's column 'split'.\n"
_FOLDS_COMMENT = """\
# The test patients are set aside first, and the others are divided into folds. Each method trains
# once for each fold, and validates on that fold. Add "images: 50" to use only 50 {noun}s for this.
"""
_ROUND = "{rotate: 180, flip: true}  # a vessel has no up or down"
_UPRIGHT = "{rotate: 15, flip: auto}  # for anatomy with no up or down, use 180 and true"


class Started(NamedTuple):
    written: list[Path]
    notes: list[str]
    data: Path
    """The folder of the manifest."""


def write_starter(data: Path, to: Path, choices: Choices, track: Track) -> Started:
    """Check the data, then write its manifest and a study. Neither replaces an existing file."""
    if is_listed(data) and choices.lists_files:
        options = "leave out the options for files, patients and tables"
        if challenge.sets_in(data) and not (data / manifest.FILE_NAME).exists():
            raise InputError(
                f"{data}: has the IVUS challenge's layout, which is read as it is; {options}"
            )
        raise InputError(
            f"{data}: already has a {manifest.FILE_NAME}; delete it to pair the files anew, or "
            f"{options}"
        )
    if to.exists() and not choices.settings and is_listed(data):
        raise InputError(f"{to}: already exists; name another file with --to")
    name = "ivus20" if len(challenge.sets_in(data)) > 1 else data.name
    source, listing, _, dataset = _examine_or_ask(name, data, to, choices, track)
    assert dataset

    texts, notes, described = {}, [], folder_of(data) / description.FILE_NAME
    if listing:
        texts[data / manifest.FILE_NAME] = manifest.text_of(listing.rows)
        notes += [f"{note}." for note in listing.notes]
    if choices.settings:
        texts[described] = _description_text(described, choices)
    if texts and not os.access(folder_of(data), os.W_OK):
        texts, data = _beside_study(data, source.folder, to, texts)
        notes.append(f"{source.folder} is read-only, so its manifest is kept beside the study.")
    if to.exists():
        notes.append(f"{to} already exists, and is left as it is. For a new study, add --to FILE.")
    else:
        texts[to] = _study_text(dataset, data, to, notes)
        if not (beside := to.with_name(schema.FILE_NAME)).exists():
            texts[beside] = schema.schema_text()
    counts = f"{len(dataset.cases):,} {dataset.noun}s of {len(dataset.by_patient):,} patients"
    notes = [
        f"Found {counts}, with {', '.join(dataset.classes)}.",
        *notes,
        *_missing_segments(dataset),
        *near_copy_lines(dataset, 5),
    ]
    return Started([_write(path, text) for path, text in texts.items()], notes, data)


def _missing_segments(dataset: Dataset) -> Iterator[str]:
    """Clinical files often lack a structure that is there, but was not needed."""
    holders = Counter(value for case in dataset.cases for value in case.survey.values)
    classes = zip(dataset.classes, dataset.labelling.values[1:], strict=True)
    rare = [f"{name} ({holders[v]:,})" for name, v in classes if holders[v] < len(dataset.cases)]
    if rare and dataset.has_volumes and dataset.cases[0].entry.annotation.rules.segments:
        yield (
            f"Only some masks have {first_few(rare, 8)}. In the others they count as absent, so "
            "leave out a class that was not always drawn."
        )


def _beside_study(
    data: Path, images: Path, to: Path, texts: dict[Path, str]
) -> tuple[dict[Path, str], Path]:
    """A manifest and a dataset.yaml that leads to the images, and the new folder for both."""
    folder, moved = to.with_name(f"{to.stem}-data"), {}
    if folder.exists():
        raise InputError(f"{folder}: already exists; give init that folder, or another --to FILE")
    sources = {
        manifest.FILE_NAME: data if data.is_file() else data / manifest.FILE_NAME,
        description.FILE_NAME: folder_of(data) / description.FILE_NAME,
    }
    for name, path in sources.items():
        if path in texts or path.exists():
            moved[folder / name] = texts.get(path) or read_text(path, manifest.MOST_BYTES)
    facts = yaml.load(moved.get(folder / description.FILE_NAME, ""), yaml.BaseLoader) or {}
    facts["folder"] = str(images.absolute())
    moved[folder / description.FILE_NAME] = yaml.safe_dump(
        facts, sort_keys=False, allow_unicode=True
    )
    return moved, folder


def _examine_or_ask(name: str, data: Path, to: Path, choices: Choices, track: Track) -> Findings:
    """Examine the data. If it needs more options, raise one error that asks for all of them.

    One answer may lead to another question, so each suggested answer is tried first.
    """
    asked: dict[str, Question] = {}
    while True:
        examined = examine_path(name, data, None, track, choices)
        problems, listing = list(examined.problems), examined.listing
        if listing and listing.patient_question:
            problems.append(listing.patient_question)
        new = [each for each in problems if isinstance(each, Question) and each.option not in asked]
        if listing and not new:
            # Only now are the patients known, among whom an image may repeat.
            problems = [_as_question(data, each) for each in problems]
            new = [p for p in problems if isinstance(p, Question) and p.option not in asked]
        try:
            for question in new:
                asked[question.option], choices = question, choices.with_options(question.option)
            choices.laid_over(examined.source.description)
        except InputError:
            new = []
        if not new:
            break
    faults = [str(each) for each in problems if each not in asked.values()]
    if faults and listing and listing.rows:
        faults[-1] += "\nTo leave an image out, add --exclude GLOB"
    if not asked:
        refuse_all(data, faults)
        return examined
    command = choices.command(data)
    if to != Path("study.yaml"):
        command += f" --to {quote(str(to))}"
    ending = "Once the other problems are fixed, this" if faults else "This"
    lines = [
        f"{data}: nothing is written yet",
        *map(str, asked.values()),
        *filter(None, [first_few(faults, MOST_PROBLEMS_LISTED, "\n  ")]),
    ]
    raise InputError(
        "\n  ".join(lines)
        + f"\n{ending} command uses the first suggestion for each question. Check that they are "
        f"right for your data, then run it:\n  {command}"
    )


def _as_question(data: Path, problem: Problem) -> Problem:
    if not isinstance(problem, Duplicate):
        return problem
    glob = escape(named_file(problem.image).relative_to(data).as_posix())
    return Question(problem.cause, f"--exclude {quote(glob)}", "leave the first of them out")


def _description_text(path: Path, choices: Choices) -> str:
    """Return dataset.yaml with the new settings appended, and its existing lines unchanged."""
    text, given = (read_text(path, 1_000_000), read_yaml(path)) if path.exists() else ("", {})
    old = description.read_description(path.parent)
    new = choices.laid_over(old)
    for key in (key for key in choices.settings if key in given):
        if getattr(old, key) != getattr(new, key):
            raise InputError(
                f"{path}: already sets {key} to another value; change it in that file, or leave "
                "out the option"
            )
    added = {key: value for key, value in choices.settings.items() if key not in given}
    if added and re.search(r"^[{\s]*\{|^\.\.\.", text, re.MULTILINE):
        raise InputError(
            f"{path}: capsbench cannot safely add lines to this file; add "
            f"{json.dumps(added)[1:-1]} to it yourself"
        )
    if text and not text.endswith("\n"):
        text += "\n"
    return text + yaml.safe_dump(added, allow_unicode=True, sort_keys=False) if added else text


def _write(path: Path, text: str) -> Path:
    with atomically(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return path


def _more_training(dataset: Dataset) -> str:
    if all(dataset.is_ct) and not dataset.has_volumes:
        return (
            "  normalise: window  # clip to the intensities under the masks, as is usual for CT\n"
        )
    return ""


def _folds_text(dataset: Dataset, notes: list[str]) -> str | None:
    """For a dataset that has folds of its own, unless they would leak."""
    if not any(case.columns.get("split", "").isdecimal() for case in dataset.cases):
        return None
    try:
        split = with_column_folds(dataset, Split(column="split"))
    except SettingError as error:
        notes.append(f"The dataset's own folds are not used, because the {error}.")
        return None
    if split.test == "all":
        comment = f"{_OFFICIAL_COMMENT}# Each of its folds is tested in turn.\n"
        return f"{comment}split: {{column: split, folds: {split.count}, test: all}}"
    return f"{_OFFICIAL_COMMENT}split: {{column: split, folds: {split.count}}}"


def _split_text(dataset: Dataset, patients: int) -> str:
    """The study's `split` under its comment. A dataset's own split is used if it has one."""
    parts: dict[str | None, set[str]] = {"test": set(), "validation": set()}
    for case in dataset.cases:
        parts.setdefault(PARTS.get(case.columns.get("split", "").lower()), set()).add(case.group)
    keys, comment = [], _FOLDS_COMMENT.format(noun=dataset.noun)
    test = len(parts["test"]) or max(1, round(DEFAULT_TEST_SHARE * patients))
    has_folds = any(case.columns.get("split", "").isdecimal() for case in dataset.cases)
    if has_folds:
        parts["test"], test = set(), max(1, round(DEFAULT_TEST_SHARE * patients))
    if parts["test"] or parts["validation"]:
        keys.append("column: split")
        comment = _OFFICIAL_COMMENT + comment
    training = patients - test - len(parts["validation"])
    is_alone = training == 1 and not parts["validation"]
    folds = 5 if parts["validation"] else min(5, max(2, training))
    keys.append(f"folds: {folds}")
    if not parts["test"]:
        keys.append(f"test: {{patients: {test}}}")
    if is_alone:
        keys.append("patients: 1")
        comment += "# Only one patient is left, who is used for both training and validation.\n"
    return f"{comment}split: {{{', '.join(keys)}}}"


def _study_text(dataset: Dataset, folder: Path, to: Path, notes: list[str]) -> str:
    patients = len({case.group for case in dataset.cases})
    if patients < 2:
        raise InputError(
            f"{dataset.path}: a study needs at least two patients, to train on one and test on "
            "another, but this data has one (patients who share near-copies of an image count as "
            "one)"
        )
    path = Path(os.path.relpath(folder, to.absolute().parent)).as_posix()
    data = json.dumps(f"./{path}" if path in SETS else path, ensure_ascii=False)
    if len(challenge.sets_in(dataset.path)) > 1:
        data = (
            f"ivus20  # set B. Add --data ivus20={data} to each command, or simulated data is used"
        )
    return _TEXT.format(
        schema=schema.FILE_NAME,
        file=to.name,
        name=re.sub(r"[^\w.-]+", "-", to.stem).strip("_.-")[:80] or "study",
        frames=len(dataset.cases),
        noun=dataset.noun,
        more=_more_training(dataset),
        patients=patients,
        data=data,
        split=_folds_text(dataset, notes) or _split_text(dataset, patients),
        augment=_ROUND if dataset.labelling.lumen else _UPRIGHT,
    )
