"""Our documents against RAES's schemas and models, and RAES's fixtures against our decoders."""

import json
from pathlib import Path

from lane import Json, Lane, require, same
from oracle import MODELS, PUBLISHED, validate

HERE = Path(__file__).parent
LAB = HERE / "lab.sdl.yaml"
PASSWORD = "made-up-for-a-test"

# Invalid fixtures that we accept. docs/raes.md gives the reasons, and must name each.
DIFFERENT = {
    "backend-manifest-v2/invalid/feature-support-duplicate-feature.json",
    "backend-manifest-v2/invalid/feature-support-missing-disclosure.json",
    "backend-manifest-v2/invalid/feature-support-unguarded-feature-term.json",
    "backend-manifest-v2/invalid/feature-support-unsupported-declared-feature.json",
    "backend-manifest-v2/invalid/non-backend-contract-version.json",
    "runtime-snapshot-v1/invalid/workflow-extra-step.json",
}

BACKENDS = [("in-process", []), ("libvirt", []), ("libvirt", ["--mode", "techvault-appliance"])]


def run(lane: Lane) -> None:
    fixtures(lane)
    for backend, mode in BACKENDS:
        product = lane.product(backend)
        with lane.check(f"manifests and envelope of {backend} {mode}"):
            validate("realization-envelope-v1", product.json(*mode, "envelope"))
            validate("backend-manifest-v2", product.json(*mode, "manifest"))
            validate("backend-manifest-v2", product.json(*mode, "manifest", "--for-raes-cli"))
    life_of_a_range(lane)
    credentials(lane)


def fixtures(lane: Lane) -> None:
    product = lane.product()
    manual = (HERE.parent / "docs" / "raes.md").read_text(encoding="utf-8")
    for contract in MODELS:
        for verdict in ("valid", "invalid"):
            paths = sorted(PUBLISHED.glob(f"fixtures/*/{contract}/{verdict}/*.json"))
            require(paths, f"RAES has no {verdict} fixture of {contract}")
            for path in paths:
                name = f"{contract}/{verdict}/{path.name}"
                with lane.check(f"fixture {name}"):
                    accepted = (verdict == "valid") != (name in DIFFERENT)
                    product.run("check-contract", contract, path, codes=(0 if accepted else 2,))
                    require(name not in DIFFERENT or path.name in manual, "docs/raes.md omits it")


def life_of_a_range(lane: Lane) -> None:
    product = lane.product()
    with lane.check("the plans, snapshot, receipts and statuses of a range"):
        validate("provisioning-plan-v1", product.plan(LAB))
        validate("provisioning-plan-v1", product.json("plan", LAB, "--json"))
        product.run("apply", LAB, "--yes")
        validate("runtime-snapshot-v1", product.json("snapshot", "lab"))
        text = LAB.read_text(encoding="utf-8")
        smaller = lane.file("lab.sdl.yaml", text[: text.index("content:")])
        plan = product.plan(smaller)
        require("delete" in actions(plan).values(), "nothing is deleted")
        validate("provisioning-plan-v1", plan)
        product.run("apply", smaller, "--yes")
        validate("runtime-snapshot-v1", product.json("snapshot", "lab"))
        operations = product.json("operations", "lab", "--json")
        same(len(operations), 2, "operations")
        for operation in operations:
            validate("operation-receipt-v1", operation["receipt"])
            validate("operation-status-v1", operation["status"])


def credentials(lane: Lane) -> None:
    product = lane.product()
    with lane.check("a credential is unchanged the second time, and a new password is an update"):
        product.run("apply", LAB, "--yes")
        same(set(actions(product.plan(LAB)).values()), {"unchanged"}, "actions")
        changed = actions(product.plan(LAB, "--var=password=another"))
        updates = [address for address, action in changed.items() if action != "unchanged"]
        same(updates, ["provision.account.student"], "updates")
        same(changed[updates[0]], "update", "action")
    with lane.check("only --reveal shows a password"):
        require(PASSWORD in json.dumps(product.plan(LAB)), "--reveal hides it")
        for words in (["plan", str(LAB)], ["snapshot", "lab"], ["operations", "lab"]):
            require(PASSWORD not in product.run(*words, "--json").stdout, f"{words[0]} shows it")


def actions(plan: Json) -> dict[str, str]:
    return {operation["address"]: operation["action"] for operation in plan["operations"]}
