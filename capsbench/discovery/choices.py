"""The options of `init`."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from shlex import join, split
from typing import Any, Literal

from capsbench.data.description import Description, mask_value
from capsbench.errors import InputError, SettingError
from capsbench.yamlfile import keys_of


@dataclass(frozen=True)
class Choices:
    """The options of `capsbench init`. Each field has its option's name."""

    images: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    unmasked: Literal["empty", "skip", "unlabelled"] | None = None
    patient: str | None = None
    one_file_a_patient: bool = False
    table: Path | None = None
    column: tuple[str, ...] = ()
    fill: bool = False
    keep_outlines: bool = False
    threshold: bool = False
    invert: bool = False
    ignore: str | None = None
    palette: Literal["colours", "indices"] | None = None
    class_per_file: bool = False
    slices_as_frames: bool = False
    segment: tuple[str, ...] = ()
    wins: tuple[str, ...] = ()
    undrawn: Literal["ignore", "background"] | None = None
    copy_geometry: bool = False
    copy_origin: bool = False
    resample: bool = False
    resize: bool = False

    def __post_init__(self) -> None:
        if self.fill and self.keep_outlines:
            raise InputError("--fill and --keep-outlines are both given; keep one")
        if self.patient is not None and self.one_file_a_patient:
            raise InputError("--patient and --one-file-a-patient are both given; keep one")

    @property
    def settings(self) -> dict[str, Any]:
        """The options that are written to dataset.yaml."""
        settings: dict[str, Any] = {}
        if self.fill or self.keep_outlines:
            settings["outlines"] = "fill" if self.fill else "keep"
        for key in keys_of(Description):
            if value := getattr(self, key, None):
                settings[key] = value
        if self.segment:
            pairs = (each.partition("=") for each in self.segment)
            settings["segments"] = {name: to or name for name, _, to in pairs}
        if self.ignore is not None:
            settings["ignore"] = int(self.ignore) if self.ignore.isdecimal() else self.ignore
        return settings

    @property
    def lists_files(self) -> bool:
        """Whether any option affects which files or columns the manifest lists."""
        files = (
            self.images,
            self.masks,
            self.exclude,
            self.unmasked,
            self.class_per_file,
            self.slices_as_frames,
        )
        return any((*files, self.patient, self.one_file_a_patient, self.table, self.column))

    def laid_over(self, description: Description) -> Description:
        settings = {key: mask_value(value) for key, value in self.settings.items()}
        if isinstance(settings.get("ignore"), str):
            raise InputError(
                f"--ignore {self.ignore}: give a number, or a colour such as '#e0e0c0'"
            )
        try:
            return replace(description, **settings)
        except SettingError as error:
            raise InputError(f"--{error}") from None

    def with_options(self, options: str) -> "Choices":
        """Add options, given as they would be typed on the command line."""
        changes: dict[str, Any] = {}
        arguments = iter(split(options))
        for option in arguments:
            old = changes.get(name := option[2:].replace("-", "_"), getattr(self, name))
            value = True if isinstance(old, bool) else next(arguments)
            changes[name] = tuple(dict.fromkeys([*old, value])) if isinstance(old, tuple) else value
        return replace(self, **changes)

    def command(self, data: Path) -> str:
        arguments = ["capsbench", "init", str(data)]
        for field in fields(self):
            option, value = f"--{field.name.replace('_', '-')}", getattr(self, field.name)
            if value is True:
                arguments.append(option)
            elif value:
                for each in value if isinstance(value, tuple) else [value]:
                    arguments += [option, str(each)]
        return join(arguments)
