"""What a sample finds in its machine: the image's user and folder, and the scenario's sources."""

import hashlib
import io
import json
import shlex
import tarfile
from pathlib import Path

import pytest
from inspect_ai.util import sandbox

from plumbline_inspect.server import Server
from plumbline_inspect.upload import source_files
from runs import MACHINE, answering, answers, evaluate, scenario, shell


def archive(*members):
    """A tar file of members that are each a name, the bytes, and further attributes."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, data, attributes in members:
            info = tarfile.TarInfo(name)
            for key, value in ({"size": len(data), "mode": 0o755} | attributes).items():
                setattr(info, key, value)
            tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


def image(busybox):
    """Busybox as `docker save` would write it, with `USER app` and `WORKDIR /work`."""
    folder, link = {"type": tarfile.DIRTYPE}, {"type": tarfile.SYMTYPE, "linkname": "busybox"}
    users = b"root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/:/bin/sh\nother:x:1001:1001::/:/bin/sh\n"
    layer = archive(
        *[(name, b"", folder) for name in ("bin", "etc", "root")],
        ("work", b"", folder | {"uid": 1000, "mode": 0o700}),
        ("bin/busybox", busybox, {}),
        *[(f"bin/{name}", b"", link) for name in ("sh", "cat", "mkdir", "id", "stat", "sleep")],
        ("etc/passwd", users, {}),
        ("etc/group", b"root:x:0:\napp:x:1000:\nother:x:1001:\n", {}),
        ("etc/secret", b"root's", {"mode": 0o600}),
    )
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"User": "app", "WorkingDir": "/work", "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": ["app:latest"], "Layers": ["layer.tar"]}]
    return archive(
        ("layer.tar", layer, {}),
        ("config.json", json.dumps(config).encode(), {}),
        ("manifest.json", json.dumps(manifest).encode(), {}),
    )


def test_the_model_is_the_image_s_user_in_its_folder(containers, tmp_path):
    busybox = Path(containers.settings.get("PLUMBLINE_BUSYBOX", "/bin/busybox"))
    (tmp_path / "app.tar").write_bytes(image(busybox.read_bytes()))
    containers.run(f"image add app {tmp_path / 'app.tar'}")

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
