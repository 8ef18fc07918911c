"""Somebody with the unpacked package, an empty folder and a browser."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# An emulated guest on a busy machine needs minutes.
DEADLINE_SECONDS = 600
APPLIANCE_SETTINGS = ("PLUMBLINE_KERNEL", "PLUMBLINE_BUSYBOX")


def require(holds: object, otherwise: object) -> None:
    if not holds:
        raise AssertionError(otherwise)


@dataclass
class User:
    root: Path
    folder: Path
    screenshots: Path
    browser: Any

    @contextmanager
    def start(self, words: str, *more: str, token: str = "") -> Iterator["subprocess.Popen[bytes]"]:
        """Runs plumbline in the background, and stops it as Ctrl-C would."""
        env = {"PATH": os.environ["PATH"], "PLUMBLINE_STATE": str(self.folder / "state")}
        if token:
            env["PLUMBLINE_TOKEN"] = token
        else:
            env |= {name: os.environ[name] for name in APPLIANCE_SETTINGS if name in os.environ}
        command = [str(self.root / "usr/bin/plumbline"), *words.split(), *more]
        pipe, nothing = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(
            command, cwd=self.folder, env=env, stdin=nothing, stdout=pipe, stderr=pipe
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    def run(self, words: str, *more: str, status: int = 0, token: str = "") -> str:
        with self.start(words, *more, token=token) as process:
            return finish(process, status).decode()

    def json(self, words: str) -> Any:
        return json.loads(self.run(f"{words} --json"))

    def page(self) -> Any:
        page = self.browser.new_page(viewport={"width": 1360, "height": 900})
        page.set_default_timeout(DEADLINE_SECONDS * 1000)
        return page

    def photograph(self, page: Any, name: str) -> None:
        page.screenshot(path=self.screenshots / f"{name}.png", full_page=True)


def finish(process: "subprocess.Popen[bytes]", status: int = 0) -> bytes:
    out, errors = process.communicate(timeout=DEADLINE_SECONDS)
    require(process.returncode == status, f"{process.args!r}: {process.returncode}: {errors!r}")
    return out


def first_line(process: "subprocess.Popen[bytes]", *, of_errors: bool = False) -> str:
    stream = process.stderr if of_errors else process.stdout
    line = stream.readline().decode().strip() if stream else ""
    if not line:
        raise AssertionError(f"{process.args!r} ended early: {process.communicate()!r}")
    return line
