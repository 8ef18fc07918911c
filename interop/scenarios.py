"""Seeded random scenarios that RAES accepts and a host could build, and random damage to them."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import yaml

Tree = dict[str, Any]

TEXTS = [
    "",
    "plain",
    "Grüße ✓ 😀",
    "two\nlines\n",
    'a "b" \\c',
    "${HOME} $x",
    "yes",
    "010",
    "a: b #c",
]
SYSTEMS = [
    ("linux", "debian", "12"),
    ("Linux", "Ubuntu", "24.04"),
    ("linux", "rocky-linux", "9"),
    ("linux", "x-example:tiny", "1 beta"),
    ("windows", "windows-server", "2022"),
    ("other", "solaris", "11"),
]
SIZES = ["256 MiB", "1.5 GB", "2gib", " 512 mb ", "0.3 GiB", 1073741824, "268435456"]
FLAGS = [True, False, "yes", "Off", "1", "false"]
SUBSTRATES = ["virtual-machine", "operating-system-container", "x-example:pod"]
CLOSURES = ["open", "closed", "unspecified"]


@dataclass
class Sample:
    """A scenario, the files that it imports, and the values given to its variables."""

    root: Tree
    modules: dict[str, Tree] = field(default_factory=dict)
    arguments: dict[str, Any] = field(default_factory=dict)

    def write(self, folder: Path, random: Random) -> Path:
        (folder / "sources").mkdir(parents=True)
        (folder / "sources" / "blob").write_text("blob\n")
        for name, tree in {**self.modules, "root.yaml": self.root}.items():
            flow = random.choice([None, False, True])
            text = yaml.safe_dump(
                tree, default_flow_style=flow, sort_keys=False, allow_unicode=random.random() < 0.5
            )
            (folder / name).write_text(text, encoding="utf-8")
        return folder / "root.yaml"


class Author:
    """Writes one file. Each of its subnets lies under 10.SITE."""

    def __init__(self, random: Random, site: int) -> None:
        self.random = random
        self.site = site
        self.tree: Tree = {"name": f"sample-{site}"}
        self.switches = self.names("net", 0, 2)
        self.hosts = self.names("host", 1, 3)
        self.features = self.names("app", 0, 3)

    def names(self, stem: str, least: int, most: int) -> list[str]:
        # Prefixes and separators that sort differently from the order of declaration.
        forms = ["{}{}", "{}-{}", "{}_{}", "z{}{}", "0{}{}"]
        count = self.random.randint(least, most)
        return [self.random.choice(forms).format(stem, index) for index in range(count)]

    def chance(self, odds: float = 0.4) -> bool:
        return self.random.random() < odds

    def some(self, items: list[str]) -> list[str]:
        return self.random.sample(items, self.random.randint(0, len(items)))

    def optional(self, **choices: list[Any]) -> Tree:
        return {key: self.random.choice(values) for key, values in choices.items() if self.chance()}

    def reference(self, section: str, name: str) -> str:
        # RAES does not move every `section.name` of a module under its namespace.
        return f"{section}.{name}" if self.site == 0 and self.chance() else name

    def declare(self, section: str, name: str, value: Any) -> None:
        self.tree.setdefault(section, {})[name] = value

    def variable(self, value: Any, allowed: list[Any] | None = None) -> Any:
        """The value, or now and then a new variable that has it as its default."""
        if not self.chance(0.2):
            return value
        kinds = {str: "string", int: "integer", bool: "boolean", float: "number"}
        name = f"v{len(self.tree.get('variables', {}))}"
        declaration = {"type": kinds[type(value)], "default": value}
        self.declare(
            "variables", name, declaration | ({"allowed_values": allowed} if allowed else {})
        )
        return "${" + name + "}"

    def text(self) -> str:
        value = self.random.choice([True, 7, 2.0, 0.125, 1e-07, "word"])
        return f"{self.random.choice(TEXTS)}{self.variable(value)}."

    def write(self) -> Tree:
        names = self.switches + self.hosts
        for name in self.random.sample(names, len(names)):
            is_switch = name in self.switches
            switch = {"type": self.random.choice(["switch", "Switch"])}
            self.declare("nodes", name, switch if is_switch else self.host())
        for index, name in enumerate(self.features):
            self.declare("features", name, self.feature(self.features[:index]))
        self.infrastructure()
        for name in self.names("item", 0, 3):
            self.declare("content", name, self.content(name))
        for name in self.names("user", 0, 2):
            self.declare("accounts", name, self.account(name))
        for step in (self.stateful, self.domain, self.realization):
            if self.chance():
                step()
        return self.tree

    def host(self) -> Tree:
        node: Tree = {"type": self.random.choice(["compute", "COMPUTE"])}
        node |= self.optional(
            description=TEXTS,
            source=["base", {"name": "base", "version": "1.10"}, None],
            architecture=["x86_64", "amd64", "X86-64", "arm64", None],
            endpoint_persona=["workforce", "Privileged-Admin"],
            asset_value=[{}, {"integrity": "High"}],
        )
        system = zip(
            ("os", "os_distribution", "os_version"), self.random.choice(SYSTEMS), strict=True
        )
        for key, value in list(system)[: self.random.randint(0, 3)]:
            allowed = self.random.choice([None, [value]])
            node[key] = self.variable(value, allowed) if value == value.lower() else value
        if self.chance():
            cpu = self.variable(self.random.choice([1, 2, "4"]))
            node["resources"] = {"ram": self.variable(self.random.choice(SIZES)), "cpu": cpu}
        ports = self.random.sample([22, 80, "443"], self.random.randint(0, 2))
        if ports:
            node["services"] = [
                {"port": port} | self.optional(name=[f"s{port}"], protocol=["tcp", "udp"])
                for port in ports
            ]
        bound = self.features[: self.random.randint(0, len(self.features))]
        self.random.shuffle(bound)
        if self.chance():
            node["roles"] = {"admin": "root", "guest": {"username": "nobody"}}
            node["features"] = {name: self.random.choice(["admin", ""]) for name in bound}
        elif bound:
            node["features"] = bound
        return node

    def feature(self, earlier: list[str]) -> Tree:
        return {"type": "Service", "dependencies": self.some(earlier)} | self.optional(
            source=["curl", {"name": "jq", "version": "1"}], name=TEXTS, environment=[["A=1"], []]
        )

    def infrastructure(self) -> None:
        for index, name in enumerate(self.switches):
            net = f"10.{self.site}.{index}"
            subnet = {"cidr": self.variable(f"{net}.{index}/24"), "gateway": f"{net}.1"}
            entry: Tree = {"properties": subnet | self.optional(internal=FLAGS)}
            if self.chance():
                entry |= {"links": self.some(self.switches[:index]), "acls": self.rules()}
            self.declare("infrastructure", name, entry)
        declared = list(self.switches)
        for index, name in enumerate(self.hosts):
            if self.chance(0.15):
                continue
            entry = {"links": self.some(self.switches), "dependencies": self.some(declared)}
            count = self.variable(self.random.choice([1, 2, 3]), [1, 2, 3])
            if self.chance():
                entry["properties"] = [
                    {link: f"10.{self.site}.{self.switches.index(link)}.{10 + index}"}
                    for link in self.some(entry["links"])
                ]
            elif self.chance():
                entry |= {"count": count, "acls": self.rules()}
            self.declare("infrastructure", name, count if self.chance(0.1) else entry)
            declared.append(name)

    def rules(self) -> list[Tree]:
        nets = ["", *self.switches]
        return [
            self.optional(name=[f"r{index}"], direction=["in", "out"], action=["allow", "DENY"])
            | self.optional(from_net=nets, to_net=nets)
            | self.random.choice(
                [{}, {"protocol": "icmp"}, {"protocol": "tcp", "ports": [80, "22"]}]
            )
            for index in range(self.random.randint(0, 3))
        ]

    def content(self, name: str) -> Tree:
        kinds: list[Tree] = [
            {"type": "File", "path": f"/srv/{name}", "text": self.text()},
            {"type": "file", "path": f"/srv/{name}", "source": "blob"},
            {"type": "directory", "destination": f"/srv/{name}"},
            {"type": "dataset", "items": [{"name": "one"} | self.optional(display_name=TEXTS)]},
        ]
        common = self.optional(sensitive=FLAGS, tags=[["a", "a"]], format=["raw"])
        return self.random.choice(kinds) | {"target": self.random.choice(self.hosts)} | common

    def account(self, name: str) -> Tree:
        account = {"username": f"u{name}", "node": self.random.choice(self.hosts)} | self.optional(
            groups=[["sudo"], []],
            password_strength=["Weak", "none"],
            disabled=FLAGS,
            shell=["/bin/sh"],
            home=[f"/home/{name}"],
            mail=["a@example.org"],
        )
        if self.chance():
            material = {"classification": "secret_fixture", "value": self.variable("made-up ✓")}
            purpose = self.random.choice(["primary_authentication", "Primary-Authentication"])
            account["credential_bindings"] = [
                {"credential_id": "a", "purpose": purpose, "auth_method": "password"}
                | {"material": material}
            ]
        return account

    def stateful(self) -> None:
        hosts = [name for name in self.hosts if self.os_of(name) != "windows"]
        if not hosts:
            return

        def consumer(path: str, mode: str) -> Tree:
            node = self.reference("nodes", self.random.choice(hosts))
            return {"node": node, "mount_destination": path, "access_mode": mode}

        def artifact(generator: str, **fields: Any) -> Tree:
            outputs = [{"name": "cert", "path": "a/cert", "sensitivity": "secret"}]
            common = {"lifecycle": "reuse_valid", "provenance": "label", "outputs": outputs}
            return {"generator": generator} | common | fields

        reader = consumer("/etc/tls", "read_only") | self.optional(selected_outputs=[["cert"]])
        self.declare(
            "generated_artifacts", "tls", artifact("certificate_bundle", consumers=[reader])
        )
        names = [[], ["tls"], ["generated_artifacts.tls"]]
        volume = {"lifecycle": "retain", "access_mode": "read_write_once"}
        volume |= self.optional(ordering_dependencies=names, refresh_dependencies=names)
        self.declare(
            "persistent_volumes", "data", volume | {"consumers": [consumer("/d", "read_write")]}
        )
        if self.chance():
            size = self.random.choice([{"length": 40}, {"entropy_bits": 128}])
            recipe = {"alphabet": "base58"} | size | self.optional(format=[{"prefix": "flag{"}])
            random_value = artifact("random_value", random_value=recipe, regeneration_scope="once")
            self.declare("generated_artifacts", "token", random_value)
            file = {"type": "file", "target": hosts[0], "path": "/flag", "sensitive": True}
            source = {"generated_artifact": "token", "output": "cert"}
            self.declare("content", "flag", file | {"text_from": source})

    def os_of(self, host: str) -> Any:
        written = self.tree["nodes"][host].get("os", "")
        return self.tree["variables"][written[2:-1]]["default"] if "$" in written else written

    def domain(self) -> None:
        # Earlier hosts control it, since a host may depend on earlier ones.
        split = self.random.randint(1, len(self.hosts))
        controllers = self.random.sample(self.hosts[:split], split)
        domain = {"profile": "Active-Directory", "dns_name": "corp.example", "netbios_name": "CORP"}
        authority = self.reference("accounts", "chief")
        self.declare("identity_domains", "corp", domain | {"authority_account_ref": authority})
        self.declare("accounts", "chief", {"username": "chief", "node": controllers[0]})
        for host in self.hosts[split:]:
            named = [*self.some(controllers[1:]), self.reference("nodes", controllers[0])]
            join = {"controller_refs": named}
            edge = {
                "type": "joins_domain",
                "source": host,
                "target": self.reference("identity_domains", "corp"),
            }
            self.declare("relationships", f"joins-{host}", edge | {"domain_join": join})
            account = {"username": "svc", "node": host, "domain_ref": "corp", "spn": "HTTP/a"}
            self.declare("accounts", f"svc-{host}", account)
        for host in controllers:
            edge = {
                "type": "domain-controller-for",
                "source": self.reference("nodes", host),
                "target": "corp",
            }
            self.declare("relationships", f"rules-{host}", edge | {"domain_controller": {}})

    def realization(self) -> None:
        fields = ["", "/os", "/architecture", "/runtime"]
        pointers = ["/nodes", *(f"/nodes/{host}{key}" for host in self.hosts for key in fields)]
        terms: list[Tree] = [
            {"posture": "open"},
            {"posture": "exact", "domain": {"kind": "exact", "value": SUBSTRATES[0]}},
            {"posture": "constrained", "domain": {"kind": "enum", "values": SUBSTRATES}},
        ]
        self.tree["realization"] = self.optional(default=CLOSURES) | {
            "scopes": [
                {"field_pointer": pointer, "posture": self.random.choice(CLOSURES)}
                for pointer in self.some(pointers)[:4]
            ],
            "constraints": [
                {"field_pointer": f"/nodes/{host}", "concern": "compute-substrate"}
                | self.random.choice(terms)
                for host in self.some(self.hosts)
            ],
        }

    def publish(self) -> None:
        """Makes the file a module that exports some of its names."""
        nodes = self.some(self.switches + self.hosts)
        exports = {"nodes": nodes, "features": self.some(self.features)}
        exports["infrastructure"] = [n for n in nodes if n in self.tree.get("infrastructure", {})]
        parameters = list(self.tree.get("variables", {}))
        self.tree["module"] = {"id": "example/site", "version": "1.2.0"}
        self.tree["module"] |= {"parameters": parameters, "exports": exports}

    def given(self) -> Tree:
        """Values for some variables. Those of counts differ from the default."""
        variables = self.tree.get("variables", {})
        return {
            name: variables[name].get("allowed_values", [variables[name]["default"]])[-1]
            for name in self.some(list(variables))
        }


def sample(random: Random) -> Sample:
    author = Author(random, 0)
    made = Sample(author.write(), arguments=author.given())
    importer = author
    while len(made.modules) < 2 and random.random() < 0.3:
        module = Author(random, len(made.modules) + 1)
        name = f"module{module.site}.yaml"
        made.modules[name] = module.write()
        module.publish()
        entry: Tree = {"source": f"local:{name}", "namespace": f"site{module.site}"}
        entry |= {"parameters": module.given()} | author.optional(version=["1.2", ">=1,<2"])
        importer.tree.setdefault("imports", []).append(entry)
        importer = random.choice([importer, module])
    return made


def places(tree: Any) -> Iterator[tuple[Any, Any]]:
    """Each container in a tree, with each of its keys."""
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else []
    for key in keys:
        yield tree, key
        yield from places(tree[key])


def damage(made: Sample, random: Random) -> None:
    """Makes one edit, which may or may not leave the scenario valid."""
    made.root = copy.deepcopy(made.root)
    everywhere = list(places(made.root))
    container, key = random.choice(everywhere)
    other, other_key = random.choice(everywhere)
    edit = random.randrange(5)
    if edit == 0:
        del container[key]
    elif edit == 1:
        container[key] = random.choice([None, "", 0, -1, 1.5, True, "nonsense", [], {}, ["x"]])
    elif edit == 2:
        container[key] = random.choice(list(made.root["nodes"]))
    elif edit == 3 and isinstance(container, list):
        container.append(copy.deepcopy(container[key]))
    elif edit == 3 and isinstance(other_key, str):
        container[other_key] = copy.deepcopy(other[other_key])
    else:
        container[key] = copy.deepcopy(other[other_key])
