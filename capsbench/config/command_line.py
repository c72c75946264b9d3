"""The changes that --set and --method make to a study, for one run."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import yaml

from capsbench.config.changes import listed_tuning
from capsbench.config.conflicts import is_same_setting
from capsbench.config.overrides import (
    METHOD_SECTIONS,
    Grid,
    Keys,
    leaves,
    merge,
    method_path,
    nested,
    subsection,
)
from capsbench.errors import InputError, suggest
from capsbench.yamlfile import MOST_DEPTH, Section, parse_yaml

MOST_NAME_ENDING = 60


@dataclass(frozen=True)
class Overrides:
    settings: tuple[str, ...] = ()
    """Each as KEY=VALUE."""
    methods: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        keys = [setting.partition("=")[0] for setting in self.settings]
        for key, setting in zip(keys, self.settings, strict=True):
            parts = key.split(".")
            if key == setting or not all(parts) or len(parts) > MOST_DEPTH:
                raise InputError(f"--set {setting}: write it as KEY=VALUE, such as train.steps=500")
            if keys.count(key) > 1:
                raise InputError(f"--set gives '{key}' twice; keep one")
            if inner := [other for other in keys if other.startswith(f"{key}.")]:
                raise InputError(f"--set gives both '{key}' and its part '{inner[0]}'; keep one")

    @staticmethod
    def of(settings: Mapping[str, Any], methods: Sequence[str]) -> "Overrides":
        """From Python's values."""
        texts = (f"{key}={_as_yaml(value)}" for key, value in settings.items())
        return Overrides(tuple(texts), tuple(methods))

    @property
    def options(self) -> list[str]:
        """As on a command line. Their order makes no difference."""
        settings = (f"--set={setting}" for setting in sorted(self.settings))
        return [*settings, *(f"--method={name}" for name in sorted(set(self.methods)))]

    def renamed(self, study: str) -> str:
        """Such as `study-steps-500-unet`, unless the name itself is set."""
        pairs = dict(sorted(setting.partition("=")[::2] for setting in self.settings))
        if parse_yaml(pairs.get("name", ""), "name") or not self.options:
            return study
        words = [f"{key.rpartition('.')[2]} {value}" for key, value in pairs.items()]
        ending = re.sub(r"[^\w.]+", "-", " ".join(words + sorted(set(self.methods))), flags=re.A)
        return f"{study}-{ending[:MOST_NAME_ENDING].strip('-.') or 'variant'}"

    def read(self, study: Section) -> Section:
        """The settings as one section to lay over the study."""
        changes = Section("--set")
        # A new method's model comes before its other settings.
        for setting in sorted(self.settings, key=lambda text: (".model=" not in text, text)):
            key, _, text = setting.partition("=")
            section = changes
            *parents, last = _path(merge(study, changes), key, setting)
            for parent in parents:
                if not isinstance(section.get(parent), Section):
                    section.put(parent, Section(f"--set {setting}"), f"--set {setting}")
                section = section[parent]
            section.put(last, parse_yaml(text, setting), f"--set {setting}")
        return changes


def _as_yaml(value: Any) -> str:
    plain = json.dumps([value], default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    text = yaml.safe_dump(json.loads(plain), default_flow_style=True, width=2**20, sort_keys=False)
    return text.strip()[1:-1]


def _path(study: Section, key: str, setting: str) -> Keys:
    """Split a key at its dots, except for those within a name or within a key of the file's."""
    path: Keys = ()
    section, rest = study, key
    while rest:
        names = subsection(study, "methods") if path in (("methods",), ("tune",)) else section
        mappings = [name for name in names if isinstance(names[name], Section)]
        if known := method_path(names.only(mappings), rest):
            part = known[0]
        elif rest in names or _has_paths_as_keys(path):
            part = rest
        elif path == ("methods",) and rest.endswith(".model"):
            part = rest.removesuffix(".model")
        elif path in (("methods",), ("tune",)) and "." in rest:
            remedy = suggest(rest.partition(".")[0], names)
            raise InputError(f"--set {setting}: matches no method; {remedy}")
        else:
            part = rest.partition(".")[0]
        path, rest = (*path, part), rest[len(part) + 1 :]
        section = section[part] if isinstance(section.get(part), Section) else Section("")
    return path


def _has_paths_as_keys(path: Keys) -> bool:
    match path:
        case ("grid",) | ("preview", "grid") | ("datasets", _, "grid") | (*_, "train", "lr_scale"):
            return True
        case (*_, "tune", _) | (*_, "groups" | "stages", _, "vary" | "base"):
            return True
    return False


def _without_emptied(merged: Section, study: Section, changes: Section) -> Section:
    """Remove what an empty value names. A key that the study lacks stays, to be checked."""
    kept = merged.without(*(key for key in study if changes.get(key, "") is None))
    for key in kept:
        layers = kept[key], study.get(key), changes.get(key)
        if all(isinstance(layer, Section) for layer in layers):
            kept[key] = _without_emptied(kept[key], study[key], changes[key])
    return kept


def overridden(study: Section, changes: Section) -> Section:
    """A setting holds in every cell and for every method, whatever the file gives them."""
    if not changes:
        return study
    paths = list(leaves(changes))
    axes = subsection(study, "grid").without(*(".".join(path) for path in paths))
    merged = merge(study, changes)
    merged.put("grid", merge(axes, subsection(changes, "grid")), axes.place)
    shared = changes.only(METHOD_SECTIONS)
    for name in subsection(merged, "methods").given():
        own = subsection(subsection(study, "methods"), name, "methods").only(METHOD_SECTIONS)
        if any(is_same_setting(path, theirs) for path in leaves(shared) for theirs in leaves(own)):
            merged = merge(merged, nested(("methods", name), shared, changes.place))
    merged = _without_emptied(merge(merged, changes.only(["methods"])), study, changes)
    if removed := subsection(study, "methods").keys() - subsection(merged, "methods").keys():
        merged.put("tune", subsection(merged, "tune").without(*removed), changes.place)
    for other, theirs in {"the grid": Grid(merged).paths, "tune": listed_tuning(merged)}.items():
        for path, varied in product(paths, theirs):
            if is_same_setting(path, varied):
                cause = f"would be overridden, since {other} varies {'.'.join(varied)}"
                raise changes.error(path, f"{cause}; change or remove that with --set instead")
    return merged
