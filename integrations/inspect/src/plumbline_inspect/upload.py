"""A scenario's files, in the form that a server takes them."""

import base64
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

_MOST_LEVELS = 32


def scenario_files(scenario: Path, imports: Iterable[str]) -> dict[str, object]:
    """The scenario and what it imports."""
    return {name: _data(scenario.parent / name, False) for name in [scenario.name, *imports]}


def source_files(scenario: Path, names: Iterable[str]) -> dict[str, object]:
    """The files and folders of these names in the `sources/` beside the scenario."""
    root = scenario.parent.resolve() / "sources"
    files: dict[str, object] = {}
    for name in names:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise ValueError(f"the source `{name}` leaves the sources folder")
        # A name that is not there may be a package's.
        if not (root / name).exists() and not (root / name).is_symlink():
            continue
        for path, real in _walk(root, root / name, 0):
            member = "directory" if real.is_dir() else _data(real, _is_private(root, real))
            files[path.relative_to(root.parent).as_posix()] = member
    return files


def _walk(root: Path, path: Path, level: int) -> Iterator[tuple[Path, Path]]:
    """Each path from `path` down, with where it leads. No link is followed out of `root`."""
    real = path.resolve(strict=True)
    if not real.is_relative_to(root):
        raise ValueError(f"{path} is a link that leaves the sources folder; copy it in")
    if level > _MOST_LEVELS:
        raise ValueError(f"{path} is more than {_MOST_LEVELS} levels deep")
    if not real.is_file() and not real.is_dir():
        raise ValueError(f"{path} is neither a file nor a folder")
    yield path, real
    if real.is_dir():
        for child in sorted(real.iterdir()):
            yield from _walk(root, path / child.name, level + 1)


def _is_private(root: Path, file: Path) -> bool:
    """Whether other users are kept from `file` by its mode, or a folder's from `root` down."""
    if not file.stat().st_mode & stat.S_IROTH:
        return True
    folders = [it for it in file.parents if it.is_relative_to(root)]
    return any(not folder.stat().st_mode & stat.S_IXOTH for folder in folders)


def _data(path: Path, private: bool) -> object:
    encoded = base64.b64encode(path.read_bytes()).decode()
    executable = bool(path.stat().st_mode & 0o111)
    return {"data": {"base64": encoded, "executable": executable, "private": private}}
