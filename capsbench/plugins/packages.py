"""Tell installed packages from the user's own modules, and find their versions."""

import hashlib
import importlib.util
import re
import sysconfig
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, distributions
from pathlib import Path

from capsbench.hashing import stamp

_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])


def location(spec: ModuleSpec) -> Path:
    """A module's file, or the folder of a package that has no `__init__.py`."""
    return Path(spec.origin or next(iter(spec.submodule_search_locations or []), ""))


def _site_folder(path: Path) -> Path | None:
    return next((up for up in path.parents if up.name in ("site-packages", "dist-packages")), None)


def is_installed(path: Path) -> bool:
    return bool(_site_folder(path)) or any(map(path.is_relative_to, _LIBRARY_FOLDERS))


def package_version(name: str) -> str | None:
    """An installed package's version, or None if it is missing.

    One that did not come from an index changes without a new version, so its files are hashed.
    """
    if not (spec := importlib.util.find_spec(name)):
        return None
    site = _site_folder(location(spec))
    if site and (release := _releases(site, stamp(site)).get(name)):
        # Builds for the CPU and for CUDA differ only after the plus sign.
        return release.version.partition("+")[0]
    folders = map(Path, spec.submodule_search_locations or [])
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    contents = (file.read_bytes() for file in files or [location(spec)] if file.is_file())
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16]


@cache
def _releases(site: Path, _stamp: object) -> dict[str, Distribution]:
    """The packages in this folder that came from an index, by the names that import them."""
    releases: dict[str, Distribution] = {}
    for release in distributions(path=[str(site)]):
        # Conda's packages name the folder in which their publisher built them.
        is_conda = "conda" in (release.read_text("INSTALLER") or "")
        if is_conda or not release.read_text("direct_url.json"):
            listed = release.read_text("RECORD") or release.read_text("top_level.txt") or ""
            releases |= dict.fromkeys(re.findall(r"^\w+", listed, re.MULTILINE), release)
    return releases
