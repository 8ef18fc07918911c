"""What every suite needs: the binary, scratch folders, and a count of checks."""

import json
import os
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = Any

# An emulated guest on a busy machine needs minutes.
DEADLINE_SECONDS = 900


class Mismatch(Exception):
    """A check found something other than what it expected."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise Mismatch(message)


def same(ours: Json, theirs: Json, where: str) -> None:
    """Raises at the first difference. Unlike `==`, it tells `true` from `1`."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        require(
            ours.keys() == theirs.keys(), f"{where}: only one has {ours.keys() ^ theirs.keys()}"
        )
        for key in ours:
            same(ours[key], theirs[key], f"{where}/{key}")
    elif isinstance(ours, list) and isinstance(theirs, list):
        for index, (left, right) in enumerate(zip(ours, theirs, strict=False)):
            same(left, right, f"{where}/{index}")
        require(len(ours) == len(theirs), f"{where}: {len(ours)} items, expected {len(theirs)}")
    elif type(ours) is not type(theirs) or ours != theirs:
        raise Mismatch(f"{where}: {ours!r:.200}, expected {theirs!r:.200}")


def settings() -> dict[str, str]:
    """The environment, but for what could send a test to a server or to another libvirt."""
    kept = ("PLUMBLINE_KERNEL", "PLUMBLINE_BUSYBOX", "PLUMBLINE_CACHE")
    return {k: v for k, v in os.environ.items() if k in kept or not k.startswith("PLUMBLINE_")}


@dataclass
class Product:
    """The binary, with one state folder and one backend."""

    binary: Path
    state: Path
    backend: str

    def command(self, *words: str | Path) -> list[str]:
        chosen = (self.binary, "--state", self.state, "--backend", self.backend)
        return [str(word) for word in (*chosen, *words)]

    def run(
        self, *words: str | Path, codes: tuple[int, ...] = (0,)
    ) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            self.command(*words),
            cwd=self.state.parent,
            env=settings(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=DEADLINE_SECONDS,
            check=False,
        )
        told = done.stderr or done.stdout
        require(
            done.returncode in codes, f"`{words[0]}` exited with {done.returncode}:\n{told:.2000}"
        )
        return done

    def json(self, *words: str | Path) -> Json:
        return json.loads(self.run(*words).stdout)

    def plan(self, scenario: Path, *words: str) -> Json:
        """The plan, which is printed even when the backend would refuse it."""
        done = self.run("plan", scenario, "--json", "--reveal", *words, codes=(0, 1))
        require(done.stdout, f"`plan` printed no plan:\n{done.stderr:.2000}")
        return json.loads(done.stdout)


@dataclass
class Lane:
    binary: Path
    scratch: Path
    corpus: Path | None
    seeds: range
    passed: int = 0
    failed: int = 0

    def folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        folder.chmod(0o711)
        return folder

    def file(self, name: str, text: str) -> Path:
        path = self.folder() / name
        path.write_text(text, encoding="utf-8")
        return path

    def product(self, backend: str = "in-process") -> Product:
        """The binary with a new, empty state folder."""
        return Product(self.binary, self.folder() / "state", backend)

    @contextmanager
    def check(self, name: str) -> Iterator[None]:
        """Counts the block as one check, and goes on after a failure."""
        try:
            yield
        except Exception as error:
            self.fail(name, error)
        else:
            self.passed += 1

    def fail(self, name: str, error: Exception) -> None:
        self.failed += 1
        print(f"FAILED {name}: {error if isinstance(error, Mismatch) else traceback.format_exc()}")

    def suite(self, name: str, run: Callable[["Lane"], None]) -> None:
        started, before = time.monotonic(), self.passed + self.failed
        try:
            run(self)
        except Exception as error:
            self.fail(f"setting up {name}", error)
        count = self.passed + self.failed - before
        print(f"{name}: {count} checks in {time.monotonic() - started:.0f} s", flush=True)
