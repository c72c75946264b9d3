"""The studies that come with the package."""

from pathlib import Path

from capsbench.errors import InputError, suggest


def shipped_studies() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds the folder that in a checkout lies beside the package.
    folder = package / "studies" if (package / "studies").is_dir() else package.parent / "studies"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda path: path.stem)}


def find_study(name: str) -> Path:
    """A file of that name, or else the shipped study."""
    path, shipped = Path(name).expanduser(), shipped_studies()
    if path.is_file() or path.suffix or len(path.parts) != 1:
        return path
    if name not in shipped:
        raise InputError(f"{name}: neither a file nor a shipped study; {suggest(name, shipped)}")
    return shipped[name]
