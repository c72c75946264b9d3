"""Examine any dataset. If it has no manifest, its files are paired first."""

from pathlib import Path
from typing import NamedTuple

from capsbench.data.cases import Dataset
from capsbench.data.description import read_description
from capsbench.data.loading import examine
from capsbench.data.questions import Problem
from capsbench.data.sources import Source, folder_of, is_listed, read_source, require_to_exist
from capsbench.discovery.choices import Choices
from capsbench.discovery.listing import Listing, list_folder
from capsbench.errors import refuse_all
from capsbench.files import Track


class Findings(NamedTuple):
    source: Source
    listing: Listing | None
    """For a folder without a manifest."""
    problems: list[Problem]
    dataset: Dataset | None
    """None if there are problems."""

    def checked_dataset(self) -> Dataset:
        """The dataset, or else one error that lists every problem."""
        refuse_all(self.source.path, list(map(str, self.problems)), most=len(self.problems))
        assert self.dataset
        return self.dataset


def examine_path(
    name: str, path: Path, observer: str | None, track: Track, choices: Choices | None = None
) -> Findings:
    require_to_exist(name, path)
    choices = choices or Choices()
    description = choices.laid_over(read_description(folder_of(path)))
    listing = None if is_listed(path) else list_folder(path, choices)
    source = read_source(name, path, observer, description, listing.rows if listing else None)
    if listing:
        source = source._replace(problems=[*listing.problems, *source.problems])
    return Findings(source, listing, *examine(source, track))
