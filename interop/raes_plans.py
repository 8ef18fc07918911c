"""Plans that RAES made, by its command line and by its Python API, applied by us."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

from contracts import LAB, actions
from lane import DEADLINE_SECONDS, Lane, Product, require, same
from oracle import Planner, same_plan


def scenario(lane: Lane, **web: object) -> Path:
    """The lab with changes to its node, and no credential, which RAES would redact."""
    tree = yaml.safe_load(LAB.read_text(encoding="utf-8"))
    del tree["accounts"]["student"]["credential_bindings"]
    tree["nodes"]["web"] |= web
    return lane.file("lab.sdl.yaml", yaml.safe_dump(tree, sort_keys=False))


def raes_plan(lane: Lane, product: Product, path: Path, code: int = 0) -> Path:
    """The output of `raes processor plan`, made for this backend."""
    manifest = lane.file("manifest.json", product.run("manifest", "--for-raes-cli").stdout)
    raes = Path(sys.executable).with_name("raes")
    done = subprocess.run(
        [raes, "processor", "plan", path, "--manifest", manifest, "--format", "json"],
        capture_output=True,
        encoding="utf-8",
        timeout=DEADLINE_SECONDS,
        check=False,
    )
    require(
        done.returncode == code,
        f"raes exited with {done.returncode}: {done.stderr}{done.stdout:.2000}",
    )
    return lane.file("output.json", done.stdout)


def require_applied(product: Product, plan: Path, source: Path, *words: str) -> None:
    """Applies a plan, after which its scenario has nothing left to do."""
    product.run("apply", plan, "--range", "lab", "--yes", *words)
    same(set(actions(product.plan(source)).values()), {"unchanged"}, "actions")


def require_refused(product: Product, plan: Path, words: str, *flags: str) -> None:
    done = product.run("apply", plan, "--range", "lab", "--yes", *flags, codes=(1, 2))
    require(words in done.stderr, f"the refusal does not say `{words}`:\n{done.stderr}")
    same(product.json("list", "--json"), [], "ranges")


def run(lane: Lane) -> None:
    source = scenario(lane)
    whole = raes_plan(lane, lane.product(), source)
    output = json.loads(whole.read_text(encoding="utf-8"))
    with lane.check("the command line's plan is ours"):
        same_plan(lane.product().plan(source), output["provisioning"])
    with lane.check("the whole output applies"):
        require_applied(lane.product(), whole, source, "--bind")
    with lane.check("the bare plan applies"):
        bare = lane.file("plan.json", json.dumps(output["provisioning"]))
        require_applied(lane.product(), bare, source, "--bind")
    with lane.check("output with errors is refused"):
        failed = raes_plan(
            lane, lane.product(), scenario(lane, architecture="x-example:z80"), code=1
        )
        require_refused(lane.product(), failed, "unsupported-node-architecture", "--bind")
    with lane.check("a plan whose credentials RAES redacted is refused"):
        require_refused(lane.product(), raes_plan(lane, lane.product(), LAB), "redacted", "--bind")
    with lane.check("a plan from the Python API applies as it is, credentials and all"):
        product = lane.product()
        bound = lane.file("plan.json", json.dumps(Planner(product).plan(LAB)))
        require_applied(product, bound, LAB)


def run_guest(lane: Lane) -> None:
    product = lane.product("libvirt")
    plan = raes_plan(lane, product, scenario(lane))
    with lane.check("a real backend refuses a plan that names no envelope"):
        require_refused(product, plan, "--bind")
    with lane.check("a plan from RAES's command line becomes a real guest"):
        try:
            product.run("apply", plan, "--range", "lab", "--yes", "--bind")
            script = "cat /etc/motd; id -un student; ip -4 address"
            said = product.run("exec", "lab", "web", "--", "sh", "-c", script).stdout
            require(said.startswith("planned by RAES\nstudent\n"), f"the guest said {said!r}")
            require("10.0.1.10/24" in said, f"the guest has another address: {said!r}")
            product.run("verify", "lab")
        finally:
            # A failed apply may have left no range, and its own error is the one to report.
            product.run("destroy", "lab", "--yes", codes=(0, 1))
        same(product.json("list", "--json"), [], "ranges")
