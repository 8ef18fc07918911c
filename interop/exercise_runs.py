"""Exercises on real machines, with every snapshot given to RAES's own validators."""

import copy
import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from raes_conformance.conformance.snapshot_semantics import _snapshot_from_envelope
from raes_runtime.evaluation_result_contracts import evaluation_result_contract_diagnostics
from raes_runtime.proposition_truth_contracts import proposition_truth_contract_diagnostics
from raes_runtime.workflow_result_contract_checks import workflow_result_contract_diagnostics

from lane import DEADLINE_SECONDS, Json, Lane, Product, require, same, settings
from oracle import validate
from raes_plans import raes_plan

MISHAPS = Path(__file__).with_name("mishaps.sdl.yaml")
VALIDATORS = {
    "evaluation_results": evaluation_result_contract_diagnostics,
    "proposition_truth_results": proposition_truth_contract_diagnostics,
    "orchestration_results": workflow_result_contract_diagnostics,
}


def accepted_snapshot(product: Product) -> Json:
    """The range's snapshot, once RAES has found nothing wrong with it."""
    snapshot = product.json("snapshot", "lab")
    validate("runtime-snapshot-v1", snapshot)
    for validator in VALIDATORS.values():
        faults = validator(_snapshot_from_envelope(snapshot))
        same([f"{it.address}: {it.message}" for it in faults], [], validator.__name__)
    return snapshot


def require_a_lie_is_noticed(snapshot: Json) -> None:
    """Shows that each validator looks at our results at all."""
    for carrier, validator in VALIDATORS.items():
        forged = copy.deepcopy(snapshot)
        first, *_, last = forged[carrier]
        forged[carrier][f"{first}-too"] = forged[carrier][last]
        require(validator(_snapshot_from_envelope(forged)), f"RAES accepts a stray in {carrier}")


def by_name(snapshot: Json, carrier: str, prefix: str, *fields: str) -> dict[str, Json]:
    return {
        address.removeprefix(prefix): [result.get(field) for field in fields]
        for address, result in snapshot[carrier].items()
        if address.startswith(prefix)
    }


def verdicts(snapshot: Json, kind: str) -> dict[str, Json]:
    return by_name(snapshot, "evaluation_results", f"evaluation.{kind}.", "status", "passed")


def truths(snapshot: Json, *fields: str) -> dict[str, Json]:
    return by_name(snapshot, "proposition_truth_results", "evaluation.assertion.", *fields)


def workflows(snapshot: Json) -> dict[str, Json]:
    fields = ("workflow_status", "compensation_status")
    return by_name(snapshot, "orchestration_results", "orchestration.workflow.", *fields)


@contextmanager
def applied(lane: Lane, path: Path, *words: str) -> Iterator[Product]:
    product = lane.product("libvirt")
    try:
        product.run("apply", path, "--range", "lab", "--yes", *words)
        yield product
    finally:
        # A failed apply may have left no range, and its own error is the one to report.
        product.run("destroy", "lab", "--yes", codes=(0, 1))


def run(lane: Lane) -> None:
    with lane.check("failing workflows and undecided assertions"), applied(lane, MISHAPS) as it:
        mishaps(it)
        cancellation(it)
    if lane.corpus is None:
        return
    folder = lane.corpus.parent / "exercises"
    scenario = folder / "drill.sdl.yaml"
    with lane.check("the drill, from its scenario"), applied(lane, scenario) as product:
        drill(product)
    with lane.check("the drill, from RAES's plans"):
        plans = raes_plan(lane, lane.product("libvirt"), scenario)
        shutil.copytree(folder / "sources", plans.with_name("sources"))
        with applied(lane, plans, "--bind") as product:
            drill(product)


def drill(product: Product) -> None:
    """Checks all that the comment at the head of the drill says."""
    before = verdicts(accepted_snapshot(product), "objective")
    same(list(before.values()), [["pending", None]] * 2, "objectives before the run")
    result = product.json("run", "lab", "--json")
    drill_timeline(result)
    snapshot = accepted_snapshot(product)
    outcomes = truths(snapshot, "proposition_outcome", "assertion_outcome")
    same(outcomes.pop("no-shell"), ["false", "true"], "no-shell")
    same(list(outcomes.values()), [["true", "true"]] * 6, "assertions")
    conditions = verdicts(snapshot, "condition")
    same(conditions.pop("web.shell-present"), ["ready", False], "shell-present")
    same(list(conditions.values()), [["ready", True]] * 4, "conditions")
    history = snapshot["evaluation_history"]["evaluation.condition.desk.notice-served"]
    same([it["passed"] for it in history if it["status"] == "ready"], [False, True], "history")
    same(list(verdicts(snapshot, "objective").values()), [["ready", True]] * 2, "objectives")
    same(workflows(snapshot), {"review": ["succeeded", "not_required"]}, "workflows")
    done = {"lifecycle": "completed", "outcome": "succeeded", "attempts": 1}
    pending = {"lifecycle": "pending", "outcome": None, "attempts": 0}
    steps = snapshot["orchestration_results"]["orchestration.workflow.review"]["steps"]
    same(steps, {"publish": done, "hold": done, "publish-again": pending}, "steps")
    product.run("verify", "lab")
    script = "stat -c %U /srv/www/notice.txt && cat /srv/www/notice.txt"
    said = product.run("exec", "lab", "web", "--", "sh", "-c", script).stdout
    same(said.strip(), "root\nMAINTENANCE at 18:00", "the notice")
    product.run("exec", "lab", "desk", "--", "test", "!", "-e", "/srv/www/notice.txt")


def drill_timeline(result: Json) -> None:
    def moments(kind: str) -> list[Json]:
        return [moment for moment in result["timeline"] if moment["kind"] == kind]

    first = {moment["name"]: moment["what"].strip() for moment in reversed(moments("reading"))}
    expected = {
        "desk.site-up": "true",
        "desk.notice-served": "false",
        "desk.who-probes": "watcher",
        "web.shell-present": "false",
        "web.page-count": "1",
    }
    same(first, expected, "first readings")
    injects = [[it["name"], it["instance"], it["state"], it["status"]] for it in result["injects"]]
    same(injects, [["post-notice", "web", "applied", 0]], "injects")
    (clock,) = (moment["at"] for moment in moments("run") if "clock" in moment["what"])
    (fired,) = (moment["at"] - clock for moment in moments("event"))
    # A busy machine can make anything late, but nothing early.
    require(3000 <= fired < 10_000, f"the event fired after {fired} ms")
    judged = min(objective["judged_at"] for objective in result["objectives"]) - clock
    require(judged >= 10_000, f"a window closed after {judged} ms")


def mishaps(product: Product) -> None:
    accepted_snapshot(product)
    product.run("run", "lab", codes=(1,))
    snapshot = accepted_snapshot(product)
    require_a_lie_is_noticed(snapshot)
    expected: dict[str, Json] = {
        "pass": ["ready", True],
        "miss": ["ready", False],
        "unknown": ["failed", None],
        "unsupported": ["failed", None],
        "blocked": ["pending", None],
    }
    same(verdicts(snapshot, "objective"), expected, "objectives")
    expected = {
        "ready": ["true", None],
        "holds": ["true", None],
        "lapses": ["false", None],
        "doubtful": ["unknown", "probe_failure"],
        "not-broken": ["unknown", "probe_failure"],
        "unread": ["unknown", "missing_evidence"],
        "declared": ["unsupported", None],
    }
    same(truths(snapshot, "assertion_outcome", "indeterminacy_reason"), expected, "assertions")
    expected = {
        "undo": ["succeeded", "not_required"],
        "botch": ["failed", "not_required"],
        "never-called": ["pending", "not_required"],
        "compensated": ["failed", "succeeded"],
        "gives-up": ["failed", "failed"],
        "carries-on": ["failed", "failed"],
        "endless": ["timed_out", "succeeded"],
        "recovers": ["succeeded", "not_required"],
    }
    same(workflows(snapshot), expected, "workflows")


def cancellation(product: Product) -> None:
    def is_retrying() -> bool:
        shown = product.run("runs", "lab", "2", "--json", codes=(0, 1, 2)).stdout
        walks = json.loads(shown or "{}").get("workflows", [])
        steps = (step for walk in walks if walk["name"] == "endless" for step in walk["steps"])
        return any(step["name"] == "again" and step["attempts"] for step in steps)

    product.run("apply", MISHAPS, "--range", "lab", "--yes", "--var", "patience=15 min")
    accepted_snapshot(product)
    quiet = subprocess.DEVNULL
    command = product.command("run", "lab")
    with subprocess.Popen(command, env=settings(), stdin=quiet, stdout=quiet, stderr=quiet) as it:
        try:
            while it.poll() is None and not is_retrying():
                time.sleep(0.2)
            accepted_snapshot(product)
            product.run("run", "lab", "--cancel")
            same(it.wait(DEADLINE_SECONDS), 1, "the exit status of a cancelled run")
        finally:
            it.kill()
    same(workflows(accepted_snapshot(product))["endless"], ["cancelled", "succeeded"], "endless")
