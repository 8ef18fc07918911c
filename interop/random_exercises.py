"""Seeded random exercises that RAES accepts, with every type of step, and edits to them."""

import copy
from random import Random
from typing import Any

from scenarios import TEXTS, Sample, Tree, damage, places

TIMES = [0, 7, 1.5, "90", "0.1 min", "1m30", "2 Mins + 5 s", "1_500 ms", "1.0000000001", "3 µs"]
ENDS = ["1 h", "2hr 5min", 86400, "0.5 d", "1 week", "1mon"]
SUBJECTS = [
    "web",
    "nodes.desk",
    "nodes.lan",
    "nodes.web.services.http",
    "nodes.desk.services.ssh",
    "infrastructure.web",
    "content.page",
    "accounts.ann",
    "conditions.c0",
    "blue.lead",
    "entities.red",
]
OPERANDS: list[Tree] = [
    {"kind": "presence"},
    {"kind": "boolean", "expected": False, "operator": "not_equals"},
    {"kind": "string", "expected": "Grüße"},
    {"kind": "string", "expected": ["a", "b"], "operator": "not_in"},
    {"kind": "number", "expected": 2.5, "unit": "count", "unit_semantic_ref": "urn:x:count"},
    {"kind": "number", "expected": -3, "unit": "a.b", "unit_semantic_ref": "https://x.example/b"},
]
# RAES leaves a module's names in a switch's cases as they are, and then cannot find them.
MODULE_STEPS = ["objective", "retry", "call", "parallel", "decision"]
STEPS = [*MODULE_STEPS, "switch"]
PRECONDITIONS = ["pre0", "pre1"]
OBJECTIVES = ["o0", "o1", "o2"]
SECTIONS = ["objectives", "workflows", "events", "scripts", "propositions", "entities"]


class Author:
    """Writes one file."""

    def __init__(self, random: Random, step_types: list[str]) -> None:
        self.random = random
        self.step_types = step_types

    def some(self, items: list[str], least: int = 0) -> list[str]:
        return self.random.sample(items, self.random.randint(least, min(len(items), 3)))

    def maybe(self, **fields: Any) -> Tree:
        return {key: value for key, value in fields.items() if self.random.random() < 0.5}

    def scenario(self) -> Tree:
        workflows = {"undo": self.workflow([], [])}
        workflows["inner"] = self.workflow([], ["undo"])
        workflows["main"] = self.workflow(["inner", "undo"], ["undo"])
        scripts = {name: self.script() for name in ("s0", "s1")}
        return {
            "name": "exercise",
            "variables": {"pace": {"type": "integer", "default": 5}},
            **self.machines(),
            **self.participants(),
            "conditions": {f"c{n}": self.condition() for n in range(3)},
            "evidence_requirements": {f"e{n}": self.evidence() for n in range(2)},
            "propositions": {f"p{n}": self.proposition() for n in range(3)},
            "assertions": {
                f"{role[:3]}{n}": {"proposition": f"p{self.random.randrange(3)}", "role": role}
                | self.maybe(polarity="negative")
                for role in ("precondition", "postcondition", "invariant")
                for n in range(2)
            },
            "injects": {
                "i0": {"source": "blob", "environment": ["A=b=c", "EMPTY="]},
                "i1": {"from_entity": "red", "to_entities": ["blue.lead", "blue"]},
            },
            "events": {
                f"v{n}": self.maybe(
                    assertions=self.some(PRECONDITIONS), injects=self.some(["i0", "i1"])
                )
                for n in range(3)
            },
            "scripts": scripts,
            "stories": {"day": {"scripts": ["s1", "s0"]} | self.maybe(speed="1.5")},
            "objectives": {
                name: self.objective(OBJECTIVES[:n], scripts, workflows)
                for n, name in enumerate(OBJECTIVES)
            },
            "workflows": workflows,
        }

    def machines(self) -> Tree:
        def node(service: str, port: int) -> Tree:
            return {
                "type": "compute",
                "services": [{"name": service, "port": port}],
                "roles": {"watch": "ann"},
                "conditions": self.some(["c0", "c1", "c2"]),
                "injects": dict.fromkeys(self.some(["i0", "i1"]), "watch"),
            }

        return {
            "nodes": {"lan": {"type": "switch"}, "web": node("http", 80), "desk": node("ssh", 22)},
            "infrastructure": {"lan": {}, "web": {"links": ["lan"]}},
            "content": {"page": {"type": "file", "target": "web", "path": "/page", "text": "x"}},
            "accounts": {"ann": {"username": "ann", "node": "web"}},
        }

    def participants(self) -> Tree:
        agent = self.maybe(
            affiliations=self.some(["blue", "red", "blue.lead"]),
            role="Blue",
            initial_knowledge={"hosts": ["web"], "subnets": ["lan"], "services": ["http"]},
            allowed_subnets=["lan"],
            starting_assertions=self.some(PRECONDITIONS),
            authority_anchors=self.some(["o0", "workflows.main", "entities.blue"]),
            operating_scope=self.some(["web", "infrastructure.lan", "nodes.web.services.http"]),
            interactive_access={
                "in": {"target_ref": "web", "channel": "ssh", "account_ref": "ann"}
            },
        )
        return {
            "entities": {
                "blue": {"role": "blue", "facts": {"Key": "value"}, "entities": {"lead": {}}},
                "red": {"events": ["v0"], "mission": self.random.choice(TEXTS)},
            },
            "agents": {"bot": agent | {"starting_accounts": ["ann"]}},
        }

    def condition(self) -> Tree:
        program: Tree = {
            "command": 'test -n "$HOME"',
            "interval": self.random.choice([1, "${pace}"]),
        }
        return self.random.choice([program, {"source": "blob"}]) | self.maybe(
            proposition=f"p{self.random.randrange(3)}",
            timeout="3",
            retries=0,
            start_period=9,
            environment=["A=1"],
            description=self.random.choice(TEXTS),
        )

    def evidence(self) -> Tree:
        return {
            "source_class": "scenario_state",
            "scope": "all",
            "boundary_kind": "assertion_evaluation",
            "sensitivity": "plain",
            "redaction": self.random.choice(["none", "Redact-Secrets"]),
            "integrity": "checksum",
            "retention": self.random.choice(["not_retained", "run_lifetime"]),
            "loss_disclosure": "required",
        } | self.maybe(
            source_refs=self.some(SUBJECTS),
            scope_refs=self.random.choice([self.some(SUBJECTS), "nodes.web"]),
            channel=self.random.choice(["log", "packet-capture"]),
            window="the run",
            trigger_ref="events.v1",
        )

    def proposition(self) -> Tree:
        names = {"property": "a.b-c", "semantic_ref": "urn:example:thing"}
        quantifiers: list[Tree] = [
            {},
            {"quantifier": "any"},
            {"quantifier": "at_least", "threshold": 1},
        ]
        return {
            "description": "A claim.",
            "subjects": self.some(SUBJECTS, 1),
            "basis": self.random.choice(["observed_state", "declared_state"]),
            "predicate": copy.deepcopy(self.random.choice(OPERANDS)) | names,
            "evidence_requirements": self.some(["e0", "e1"], 1),
        } | self.random.choice(quantifiers)

    def script(self) -> Tree:
        return {
            "start_time": self.random.choice([0, "0 s"]),
            "end_time": self.random.choice(ENDS),
            "speed": self.random.choice([1, 0.25, "2", "${pace}"]),
            "events": {it: self.random.choice(TIMES) for it in self.some(["v0", "v1", "v2"], 1)},
        }

    def objective(self, earlier: list[str], scripts: Tree, workflows: Tree) -> Tree:
        window = self.maybe(
            stories=["day"], scripts=["s0"], events=self.some(list(scripts["s0"]["events"]))
        )
        if self.random.random() < 0.5:
            steps = self.some(list(workflows["main"]["steps"]))
            window |= {"workflows": ["inner", "main"], "steps": [f"main.{it}" for it in steps]}
        modes: list[Tree] = [{}, {"mode": "Any-Of"}, {"mode": "at_least", "threshold": 1}]
        assertions = self.some(["pos0", "pos1", "inv0", "inv1"], 1)
        return {
            **self.random.choice([{"owner": "blue.lead"}, {"assigned_participant": "bot"}]),
            "success": {"assertions": assertions} | self.random.choice(modes),
        } | self.maybe(window=window, depends_on=self.some(earlier), targets=["web", "p0"])

    def workflow(self, callees: list[str], compensations: list[str]) -> Tree:
        flow = Flow(self, callees, compensations)
        flow.steps["done"] = {"type": "end"}
        policy = {"mode": "automatic", "on": self.some(["failed", "cancelled", "timed_out"], 1)}
        return {"start": flow.chain("done", [], 2), "steps": flow.steps} | self.maybe(
            timeout=self.random.choice(["5 min", 30, {"seconds": "1 h"}]),
            compensation=policy | self.maybe(failure_policy="record_and_continue"),
        )


class Flow:
    """The steps of one workflow, as chains inside chains."""

    def __init__(self, author: Author, callees: list[str], compensations: list[str]) -> None:
        self.author = author
        self.random = author.random
        self.callees = callees
        self.compensations = compensations
        self.steps: Tree = {}

    def name(self) -> str:
        name = f"t{len(self.steps)}"
        self.steps[name] = {}
        return name

    def chain(self, end: str, finished: list[str], depth: int) -> str:
        """The first of some steps that lead to `end`, and may test the `finished` ones."""
        names = [self.name() for _ in range(self.random.randint(1, depth + 1))]
        for name, following in zip(names, [*names[1:], end], strict=True):
            self.steps[name] = self.step(following, finished, depth)
            if self.steps[name]["type"] not in ("decision", "switch"):
                finished = [*finished, name]
        return names[0]

    def step(self, end: str, finished: list[str], depth: int) -> Tree:
        def inner() -> str:
            return self.chain(end, finished, depth - 1)

        maybe = self.author.maybe
        kind = self.random.choice(self.author.step_types if depth else ["objective", "retry"])
        objective = self.random.choice(OBJECTIVES)
        if kind == "retry":
            step = {"objective": objective, "max_attempts": 3, "on_success": end}
            return {"type": kind} | step | maybe(on_exhausted=end)
        if kind == "parallel":
            join = self.name()
            self.steps[join] = {"type": "join", "next": end}
            branches = [self.chain(join, finished, depth - 1) for _ in range(2)]
            return {"type": kind, "branches": branches, "join": join} | maybe(on_failure=end)
        if kind == "decision":
            return {"type": kind, "when": self.when(finished), "then": inner(), "else": end}
        if kind == "switch":
            cases = [{"when": self.when(finished), "next": inner()} for _ in range(2)]
            return {"type": kind, "cases": cases, "default": end}
        step = {"type": "objective", "objective": objective}
        if kind == "call" and self.callees:
            step = {"type": kind, "workflow": self.random.choice(self.callees)}
        if self.compensations:
            step |= maybe(compensate_with=self.compensations[0])
        return step | {"on_success": end} | maybe(on_failure=end)

    def when(self, finished: list[str]) -> Tree:
        author = self.author
        steps = [
            {"step": name, "outcomes": ["succeeded"]} | author.maybe(min_attempts=1)
            for name in author.some(finished)
        ]
        when = author.maybe(assertions=author.some(PRECONDITIONS), objectives=OBJECTIVES[:2])
        return when | {"steps": steps} if steps else when | {"objectives": ["o2"]}


def sample(random: Random) -> Sample:
    """An exercise, which a quarter of the time imports another."""
    made = Sample(Author(random, STEPS).scenario())
    if random.random() < 0.25:
        module = Author(random, MODULE_STEPS).scenario()
        exports = {section: list(module[section])[1:] for section in SECTIONS}
        exports["entities"] = ["blue", "blue.lead"]
        module["module"] = {"id": "example/part", "version": "1.0.0", "exports": exports}
        made.modules["part.yaml"] = module
        made.root["imports"] = [{"source": "local:part.yaml", "namespace": "part"}]
        made.root["objectives"]["o0"]["depends_on"] = ["part.o1"]
    return made


def edit(made: Sample, random: Random) -> None:
    """Makes one edit. Most put one of the scenario's names in the place of another."""
    made.root = copy.deepcopy(made.root)
    kind = random.randrange(4)
    if kind == 0:
        damage(made, random)
        return
    if kind == 1:
        tree = {key: made.root[key] for key in made.root if key not in ("nodes", "workflows")}
        names = [*SUBJECTS, *(name for it in tree.values() if isinstance(it, dict) for name in it)]
    else:
        tree = random.choice(list(made.root["workflows"].values()))
        names = list(tree["steps"])
    spots = [(owner, key) for owner, key in places(tree) if owner[key] in names]
    owner, key = random.choice(spots)
    old = owner[key]
    similar = [name for name in names if name[0] == old[0]]
    owner[key] = random.choice(similar if random.random() < 0.7 else names)
