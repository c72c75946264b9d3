"""Read the raw layouts of nnU-Net and of the Medical Segmentation Decathlon."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from shlex import join
from typing import Any, NamedTuple

from capsbench.data.formats.decoders import without_suffix
from capsbench.errors import InputError
from capsbench.files import read_text

FILE_NAME = "dataset.json"


class Facts(NamedTuple):
    classes: dict[int, str]
    ignore: int | None
    modalities: tuple[str, ...]
    regions: dict[str, tuple[str, ...]]
    """The values that each is made of."""


def holds_dataset(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file() and (folder / "imagesTr").is_dir()


def read_facts(folder: Path) -> Facts:
    path = folder / FILE_NAME
    try:
        facts = json.loads(read_text(path, 100_000_000))
        labels: dict[Any, Any] = dict(facts["labels"])
        channels = dict(facts.get("channel_names") or facts.get("modality") or {})
        modalities = tuple(str(channels[key]) for key in sorted(channels, key=int))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{path}: needs a 'labels' mapping, and channels numbered 0, 1 and so on"
        ) from None
    # The Decathlon maps numbers to names, and nnU-Net names to numbers.
    by_number = all(isinstance(name, str) and key.isdecimal() for key, name in labels.items())
    pairs = [pair if by_number else pair[::-1] for pair in labels.items()]
    values = [str(v[0] if isinstance(v, list) and len(v) == 1 else v) for v, _ in pairs]
    # Regions overlap, so the values that they are made of are the classes.
    named = {int(value): f"label_{value}" for value in re.findall(r"\d+", " ".join(values))}
    named |= {int(v): name for v, (_, name) in zip(values, pairs, strict=True) if v.isdecimal()}
    ignore = next((value for value, name in named.items() if name == "ignore"), None)
    classes = {value: name for value, name in sorted(named.items()) if value not in (0, ignore)}
    regions = {
        name: tuple(re.findall(r"\d+", text))
        for text, (_, name) in zip(values, pairs, strict=True)
        if not text.isdecimal()
    }
    return Facts(classes, ignore, modalities, regions)


def by_case(
    images: Iterable[Path], excluded: set[Path], is_declared: bool
) -> dict[Path, tuple[Path, ...]]:
    """Group CASE_0000, CASE_0001 and so on under CASE. Empty unless all files are so named."""
    cases: dict[Path, dict[int, Path]] = {}
    for image in images:
        stem = without_suffix(image)
        if match := re.fullmatch(r"(.+)_(\d{4})", stem.name):
            cases.setdefault(stem.with_name(match[1]), {})[int(match[2])] = image
        elif image not in excluded:
            return {}
    kept = {case: files for case, files in cases.items() if excluded.isdisjoint(files.values())}
    if not (any if is_declared else all)(0 in files for files in kept.values()) or not kept:
        return {}
    most = max(max(files) for files in kept.values())
    for case, files in kept.items():
        if missing := set(range(most + 1)) - files.keys():
            option = join(["--exclude", f"{case.as_posix()}_????.*"])
            raise InputError(
                f"{case}: lacks the channel _{min(missing):04d}, which others have; add it, or "
                f"give init the option {option}"
            )
    return {case: tuple(files[n] for n in sorted(files)) for case, files in cases.items()}
