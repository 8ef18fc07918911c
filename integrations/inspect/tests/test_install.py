"""The package, installed as its users install it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent
FIND = """
import inspect
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
print(inspect.getfile(registry_find_sandboxenv("plumbline")))
"""


def pip(command, *words):
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.check_call([sys.executable, "-m", "pip", command, *offline, *map(str, words)])


def wheel(folder):
    pip("wheel", "--wheel-dir", folder, PACKAGE)
    (built,) = folder.glob("*.whl")
    return built


def git_url(folder):
    shutil.copytree(PACKAGE, folder / "integrations/inspect")
    git = ["git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for words in ("init --quiet", "add .", "commit --quiet --message All"):
        subprocess.check_call(git + words.split())
    return f"git+file://{folder}#subdirectory=integrations/inspect"


@pytest.mark.parametrize("origin", [wheel, git_url])
def test_inspect_finds_the_installed_provider(origin, tmp_path):
    site = tmp_path / "site"
    pip("install", "--target", site, origin(tmp_path / "origin"))
    environment = os.environ | {"PYTHONPATH": str(site)}
    found = subprocess.check_output([sys.executable, "-c", FIND], env=environment, text=True)
    assert Path(found.strip()).is_relative_to(site)
    assert (site / "plumbline_inspect/py.typed").exists()
    (entry_points,) = site.glob("*.dist-info/entry_points.txt")
    assert "[inspect_ai]" in entry_points.read_text()
