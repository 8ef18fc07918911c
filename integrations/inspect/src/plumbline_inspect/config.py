"""What a task says of its sandbox, and the request for a pool that follows from it."""

import base64
import hashlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

# The start of the name of each pool that is made for one run, and destroyed after it.
TEMPORARY = "inspect-"
_THIS_RUN = secrets.token_hex(8)


class PlumblineConfig(BaseModel, frozen=True, extra="forbid"):
    """A scenario, and how its ranges are kept."""

    scenario: str
    """The scenario's file. The `sources/` beside it is sent too."""

    imports: tuple[str, ...] = ()
    """The files that it imports, relative to its folder."""

    variables: tuple[tuple[str, str], ...] = ()
    """Values for its variables, as pairs."""

    size: int = Field(default=2, ge=1)
    """How many ranges there are, and so how many samples run at once."""

    pool: str | None = None
    """A pool of this name is made or reused, and stays warm after the run."""

    default: str | None = None
    """The machine that `sandbox()` gives: else the one named `default`, or the first by name."""

    user: str | None = None
    """Who acts in that machine unless a call names a user. Elsewhere it is root."""

    lease_seconds: int = Field(default=4 * 60 * 60, ge=1)
    """How long a sample may keep its range."""

    @classmethod
    def of(cls, given: BaseModel | str | None) -> "PlumblineConfig":
        """The configuration that a task's `sandbox` stands for."""
        if isinstance(given, cls):
            return given
        if isinstance(given, str):
            return cls(scenario=given)
        raise ValueError('name a scenario, as in sandbox=("plumbline", "lab.sdl.yaml")')

    def pool_name(self) -> str:
        """The same for every task of this process that has this configuration."""
        digest = hashlib.sha256(f"{_THIS_RUN}{self.model_dump_json()}".encode()).hexdigest()
        return self.pool or TEMPORARY + digest[:12]

    def pool_request(self) -> dict[str, Any]:
        """The body that asks a server for its pool."""
        scenario = Path(self.scenario)
        folder = scenario.parent
        named = [scenario, *(folder / name for name in self.imports), *_walk(folder / "sources")]
        return {
            "size": self.size,
            "scenario": scenario.name,
            "variables": dict(self.variables),
            "files": {path.relative_to(folder).as_posix(): _member(path) for path in named},
        }


def _walk(sources: Path) -> Iterator[Path]:
    """All that is below `sources`. A link is followed only while it stays there."""
    for parent, folders, files in os.walk(sources, followlinks=True):
        for path in (Path(parent, name) for name in folders + files):
            if not path.resolve().is_relative_to(sources.resolve()):
                raise ValueError(f"{path} is a link that leaves the sources folder; copy it in")
            yield path


def _member(path: Path) -> object:
    if path.is_dir():
        return "directory"
    encoded = base64.b64encode(path.read_bytes()).decode()
    return {"data": {"base64": encoded, "executable": bool(path.stat().st_mode & 0o111)}}
