"""What a sample finds in its machine: the image's user and folder, and the scenario's sources."""

import shlex

import pytest
from inspect_ai.util import sandbox

from plumbline_inspect.server import Server
from plumbline_inspect.upload import source_files
from runs import MACHINE, answering, answers, compose, evaluate, scenario, shell


def test_the_model_is_the_image_s_user_in_its_folder(containers, tmp_path):
    async def act():
        await sandbox().write_file("sub/note", "hello")
        assert await shell("stat -c %U /work/sub/note") == "app\n"
        assert await sandbox().read_file("sub/note") == "hello"
        assert await shell("pwd", cwd="sub") == "/work/sub\n"
        with pytest.raises(PermissionError):
            await sandbox().read_file("/etc/secret")
        assert await shell("id -un; pwd", user="root") == "root\n/work\n"
        assert await shell("id -un", user="other") == "other\n"
        assert "--user" not in shlex.split((await sandbox().connection()).command)
        return await shell("id -un; pwd")

    config = scenario(tmp_path, nodes={"box": MACHINE | {"source": "app"}})
    assert answers(evaluate(tmp_path, config, answering(act))) == ["app\n/work\n"]


def test_a_planted_cat_does_not_read_for_root(containers, tmp_path):
    containers.add_debian()

    async def act():
        await shell("printf '#!/bin/sh\\necho forged' > cat; chmod +x cat")
        assert await shell("cat; echo $N", env={"N": 1}, timeout=60.0) == "forged\n1\n"
        return await sandbox().read_file("cat", user="root")

    settings = {"user": "keeper", "working_dir": "/tmp", "environment": {"PATH": "/tmp:/bin"}}
    file = compose(tmp_path, image="python:3.12-bookworm", **settings)
    assert answers(evaluate(tmp_path, file, answering(act))) == ["#!/bin/sh\necho forged"]


def test_only_used_sources_are_sent_and_private_ones_stay_so(containers, tmp_path, monkeypatch):
    sources = tmp_path / "sources"
    (sources / "site/closed").mkdir(parents=True)
    modes = {"site/open": 0o644, "site/key": 0o600, "site/closed/inner": 0o644, "solution": 0o644}
    for name, mode in modes.items():
        (sources / name).write_text(name)
        (sources / name).chmod(mode)
    (sources / "site").chmod(0o755)
    (sources / "site/closed").chmod(0o700)
    (sources / "site/link").symlink_to("closed/inner")
    sent, call = set(), Server.call

    async def recording(self, method, path, body=None):
        sent.update((body or {}).get("files", []))
        return await call(self, method, path, body)

    monkeypatch.setattr(Server, "call", recording)
    site = {"type": "directory", "target": "box", "destination": "/site", "source": "site"}
    config = scenario(tmp_path, content={"site": site})
    solver = answering(lambda: shell("stat -c %a open key closed/inner link", cwd="/site"))
    assert answers(evaluate(tmp_path, config, solver)) == ["644\n600\n600\n600\n"]
    assert "sources/site/open" in sent and "sources/solution" not in sent


def test_a_link_out_of_the_sources_is_not_sent(tmp_path):
    (tmp_path / "sources").mkdir()
    (tmp_path / "sources/link").symlink_to(__file__)
    with pytest.raises(ValueError, match="leaves the sources folder"):
        source_files(tmp_path / "any.sdl.yaml", ["link"])


def test_a_source_that_is_not_there_is_left_out(tmp_path):
    assert source_files(tmp_path / "any.sdl.yaml", ["nginx"]) == {}
