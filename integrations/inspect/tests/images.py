"""A small container image, since no registry is within reach."""

import hashlib
import io
import json
import os
import tarfile
from pathlib import Path

PROGRAMS = ["sh", "cat", "mkdir", "id", "stat", "sleep", "tail", "hostname", "httpd", "wget", "rm"]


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


def busybox_image():
    """Busybox as `docker save` would write it, with `USER app` and `WORKDIR /work`."""
    busybox = Path(os.environ.get("PLUMBLINE_BUSYBOX", "/bin/busybox")).read_bytes()
    folder, link = {"type": tarfile.DIRTYPE}, {"type": tarfile.SYMTYPE, "linkname": "busybox"}
    users = b"root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/:/bin/sh\nother:x:1001:1001::/:/bin/sh\n"
    layer = archive(
        *[(name, b"", folder) for name in ("bin", "etc", "root")],
        ("tmp", b"", folder | {"mode": 0o1777}),
        ("work", b"", folder | {"uid": 1000, "mode": 0o700}),
        ("bin/busybox", busybox, {}),
        *[(f"bin/{name}", b"", link) for name in PROGRAMS],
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
