"""Serves RAES's HTTP control plane on loopback, with its durable store, for `cargo xtask bench`.

Usage: raes_serve.py STATE TOKEN
It prints its address. RAES has no route for planning, so each line of stdin is a scenario as a
JSON string, and is answered by a line that holds its plan, authorized. It stops when stdin ends.
"""

import json
import socket
import sys
import threading
from pathlib import Path

import uvicorn
from raes import parse_sdl
from raes_contracts.plan_projection import provisioning_plan_model
from raes_reference_backend import create_reference_backend_target
from raes_runtime.control_plane import RuntimeControlPlane
from raes_runtime.control_plane_api import create_control_plane_app
from raes_runtime.control_plane_security import (
    ControlPlaneIdentity,
    ControlPlaneRole,
    ControlPlaneSecurityConfig,
)
from raes_runtime.control_plane_store_local import LocalControlPlaneStore
from raes_runtime.manager import RuntimeManager


def serve(state: Path, token: str) -> None:
    """Serves in a thread, and plans in this one."""
    target = create_reference_backend_target()
    plane = RuntimeControlPlane(target, store=LocalControlPlaneStore(state))
    operator = ControlPlaneIdentity(
        identity="bench",
        roles=frozenset({ControlPlaneRole.OPERATOR}),
        target_name=target.name,
    )
    security = ControlPlaneSecurityConfig(bearer_tokens={token: operator})
    app = create_control_plane_app(plane, security=security)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    # asyncio turns Nagle's algorithm off only for a socket that names its protocol.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    serving = threading.Thread(target=server.run, args=([listener],), daemon=True)
    serving.start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)

    # A target has one owner, so the planner gets a twin, which never applies.
    planner = RuntimeManager(create_reference_backend_target())
    for line in sys.stdin:
        plan = planner.plan(parse_sdl(json.loads(line)), snapshot=plane.snapshot)
        plane.register_planner_produced_plan(plan)
        print(provisioning_plan_model(plan.provisioning).model_dump_json(), flush=True)
    server.should_exit = True
    serving.join()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2])
