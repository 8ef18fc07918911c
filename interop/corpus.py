"""RAES's public scenarios, against the plans and digests that RAES 8.1.0 made of them."""

import gzip
import json
from pathlib import Path

from lane import Json, Lane, require, same
from oracle import same_plan

# These have a `runtime` inventory, to which RAES adds defaults and we do not.
CARRIED_AS_WRITTEN = {"hospital-ransomware-surgery-day", "techvault"}


def run(lane: Lane) -> None:
    if lane.corpus is None:
        print("!" * 100)
        print("!!! PLUMBLINE_RAES_CORPUS is not set: RAES's own scenarios are NOT compared.")
        print("!" * 100)
        return
    plans(lane, lane.corpus)
    reconciliation(lane, lane.corpus / "reconcile")
    envelopes = sorted(lane.corpus.glob("envelopes/*.json"))
    require(envelopes, "the corpus has no envelopes")
    for path in envelopes:
        with lane.check(f"envelope {path.name} loads and recomputes"):
            lane.product().run("check-contract", "realization-envelope-v1", path)
            altered = load(path)
            altered["configuration"]["vcpus"]["maximum"] = 999
            forged = lane.file("forged.json", json.dumps(altered))
            lane.product().run("check-contract", "realization-envelope-v1", forged, codes=(2,))


def read(path: Path) -> str:
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode()


def load(path: Path) -> Json:
    return json.loads(read(path))


def plans(lane: Lane, corpus: Path) -> None:
    product = lane.product()
    digests = load(corpus / "digests.json")
    require(digests, "the corpus lists no scenarios")
    for name, expected in digests.items():
        (path,) = corpus.glob(f"plans/{name}.json*")
        with lane.check(f"plan of {name}"):
            ours = product.plan(corpus / "scenarios" / f"{name}.sdl.yaml")
            if name in CARRIED_AS_WRITTEN:
                same(outline(ours), outline(load(path)), "operations")
            else:
                same_plan(ours, load(path))
        with lane.check(f"digest of {name}"):
            printed = product.run("digest", lane.file("plan.json", read(path))).stdout
            same(printed.strip(), expected["runtime_plan_digest"], "digest")


def outline(plan: Json) -> list[Json]:
    return [operation | {"payload": None} for operation in plan["operations"]]


def reconciliation(lane: Lane, folder: Path) -> None:
    cases = sorted(path.parent for path in folder.glob("*/v1.sdl.yaml"))
    require(cases, "the corpus has no cases of reconciliation")
    for case in cases:
        with lane.check(f"reconciling {case.name}"):
            product = lane.product()
            product.run("apply", case / "v1.sdl.yaml", "--range", "lab", "--yes")
            entries = product.json("snapshot", "lab")["entries"]
            same(entries, load(case / "snapshot.json")["entries"], "entries")
            same_plan(
                product.plan(case / "v2.sdl.yaml", "--range", "lab"), load(case / "plan.json")
            )
    for name, expected in load(folder / "digests.json").items():
        with lane.check(f"digest of {name}"):
            printed = lane.product().run("digest", folder / name).stdout
            same(printed.strip(), expected["runtime_plan_digest"], "digest")
