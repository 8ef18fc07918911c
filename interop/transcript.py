"""A recorded conversation with RAES 7.0.0's control plane, replayed against our server."""

import http.client
import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from corpus import load
from lane import DEADLINE_SECONDS, Json, Lane, Product, require, same, settings

LIMIT_MIB = 1
# Each made-up token of the recording, as the words that create ours. The unknown one stays so.
TOKENS = {
    "example-operator-token": "operator-1 --role operator",
    "example-auditor-token": "auditor-1 --role auditor",
    "example-backend-token": "backend-1 --role backend",
    "example-other-target-token": "other-1 --role operator --range other",
    "example-planner-token": "planner-1 --role planner",
}
# Where the recording shows RAES stuck, this is our answer: its status, and members of its body.
OURS: dict[str, tuple[int, Json]] = {
    "same plan, new key": (409, {}),
    "submit while unresolved": (200, {"accepted": True}),
    "ready after resolution": (200, {"status": "ready", "reasons": []}),
    "submit after resolution": (200, {"accepted": True}),
}
# Only their types can agree.
OWN_VALUES = {"submitted_at", "updated_at", "request_commitment", "realization_envelope"}


@dataclass
class Answer:
    status: int
    headers: dict[str, str]
    body: Json


@dataclass
class Replay:
    product: Product
    folder: Path
    tokens: dict[str, str]
    envelope: Json
    address: str = ""
    # The recording's operation ids, and ours.
    ids: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def serving(self, **variables: str) -> Iterator[subprocess.Popen[str]]:
        words = ("serve", "--listen", "127.0.0.1:0", "--max-body-mib", str(LIMIT_MIB))
        with subprocess.Popen(
            self.product.command(*words),
            cwd=self.product.state.parent,
            env=settings() | variables,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as server:
            try:
                assert server.stdout is not None
                self.address = server.stdout.readline().strip().removeprefix("http://")
                yield server
            finally:
                server.kill()

    def ours(self, text: str) -> str:
        for theirs, ours in (self.ids | self.tokens).items():
            text = text.replace(theirs, ours)
        return text.replace("target:reference-emulation", "target:default")

    def plan(self, name: str) -> Json:
        return load(self.folder / name) | {"realization_envelope": self.envelope}

    def send(self, request: Json) -> http.client.HTTPConnection:
        body = json.dumps(request["body"]) if "body" in request else None
        if "body_file" in request:
            body = json.dumps(self.plan(request["body_file"]))
        elif "body_description" in request:
            body = " " * ((LIMIT_MIB << 20) + 1)
        headers = {name: self.ours(value) for name, value in request["headers"].items()}
        connection = http.client.HTTPConnection(self.address, timeout=DEADLINE_SECONDS)
        connection.request(request["method"], self.ours(request["path"]), body, headers)
        return connection

    def ask(self, request: Json) -> Answer:
        with self.send(request).getresponse() as response:
            headers = {name.lower(): value for name, value in response.getheaders()}
            return Answer(response.status, headers, json.load(response))

    def interrupt(self) -> str:
        """Kills a server during an operation of the operator's, and returns that one's id."""
        held = self.product.state.with_name("points.held")
        fault = "hold:after journal the operation"
        with self.serving(PLUMBLINE_FAULT=fault, PLUMBLINE_FAULT_LOG="points") as server:
            body: Json = {"realization_authority": []}
            waiting = self.send(post("/operations/provisioning", "example-operator-token", body))
            while not held.exists():
                require(server.poll() is None, "the server ended before its operation began")
                time.sleep(0.01)
        waiting.close()
        held.unlink()
        return str(
            self.product.json("operations", "default", "--json")[0]["receipt"]["operation_id"]
        )

    def exchange(self, step: str, request: Json, response: Json) -> None:
        answer, expected = self.ask(request), response["body"]
        status, members = OURS.get(step, (response["status"], None))
        same(answer.status, status, f"the status of {answer.body!r:.300}")
        if members is not None:
            same({key: answer.body[key] for key in members}, members, "body")
            return
        if step == "summary":
            same_summary(answer.body, expected)
            return
        same(
            {name: answer.headers.get(name) for name in response["headers"]},
            response["headers"],
            "headers",
        )
        if "operation_id" in expected:
            self.ids.setdefault(expected["operation_id"], answer.body["operation_id"])
        if expected.get("state") == "indeterminate":
            # Ours was interrupted, where theirs was refused.
            last = [body["diagnostics"][-1]["code"] for body in (answer.body, expected)]
            same(last[0], last[1], "the last diagnostic")
            answer.body["diagnostics"] = expected["diagnostics"]
        if "diagnostics" in expected:
            # The simulation remarks that it is one.
            said = answer.body["diagnostics"]
            answer.body["diagnostics"] = [it for it in said if it["severity"] != "info"]
        if "realization_provenance" in expected:
            expected = expected | {"realization_provenance": declared(expected)}
        # We say more of why a request was turned down.
        answer.body.pop("failure", None)
        same(blanked(answer.body), blanked(json.loads(self.ours(json.dumps(expected)))), "body")


def post(path: str, token: str, body: Json) -> Json:
    headers = {"authorization": f"Bearer {token}"}
    return {"method": "POST", "path": path, "headers": headers, "body": body}


def blanked(value: Json) -> Json:
    if not isinstance(value, dict):
        return value
    return {k: type(v).__name__ if k in OWN_VALUES else blanked(v) for k, v in value.items()}


def declared(snapshot: Json) -> list[Json]:
    """RAES also records that its backend chose each node's substrate, and we do not."""
    return [
        it for it in snapshot["realization_provenance"] if it["provenance"] != "backend-realized"
    ]


def outline(value: Json) -> Json:
    """Its keys and types, with a list's first item standing for all."""
    if isinstance(value, dict):
        return {key: outline(member) for key, member in value.items()}
    return (
        [outline(item) for item in value[:1]] if isinstance(value, list) else type(value).__name__
    )


def same_summary(ours: Json, theirs: Json) -> None:
    """The two histories differ, so only the numbers of accepted state can agree."""
    ours["operations"]["recent"][0]["diagnostic_codes"].remove("reference-backend.simulation")
    same(outline(ours), outline(theirs), "outline")
    same(ours["resources"], theirs["resources"], "resources")
    # One node, whose substrate is not among our records.
    ours["runtime_surfaces"]["realization_provenance"] += 1
    same(ours["runtime_surfaces"], theirs["runtime_surfaces"], "runtime_surfaces")


def run(lane: Lane) -> None:
    if lane.corpus is None:
        return
    product, folder = lane.product(), lane.corpus / "http"
    tokens = {
        theirs: product.run("token", "create", *words.split()).stdout.strip()
        for theirs, words in TOKENS.items()
    }
    envelope = product.plan(folder / "scenario.sdl.yaml")["realization_envelope"]
    replay = Replay(product, folder, tokens, envelope)
    exchanges = {it["step"]: it for it in load(folder / "transcript.json")["exchanges"]}
    steps = list(exchanges)

    def play(chosen: list[str]) -> None:
        with replay.serving():
            for step in chosen:
                with lane.check(f"transcript: {step}"):
                    replay.exchange(**exchanges[step])

    with replay.serving():
        plans = {"plans": {"provisioning": replay.plan("plan.json")}}
        same(
            replay.ask(post("/authorizations", "example-planner-token", plans)).status,
            200,
            "authorizing",
        )
    stuck = steps.index("same plan, new key")
    play(steps[: stuck + 1])
    # That left RAES with an indeterminate operation. Here only a crash does.
    replay.ids[exchanges[steps[stuck]]["response"]["body"]["operation_id"]] = replay.interrupt()
    # A submission makes the range ready too, and so would hide whether the resolution does.
    play([step for step in steps[stuck + 1 :] if step != "submit while unresolved"])
    replay.interrupt()
    play(["submit while unresolved"])
