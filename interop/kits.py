"""Every kit and pack of raes-env-packs, planned on both real backends as a user would."""

import io
import json
import re
import tarfile
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distribution
from pathlib import Path
from shutil import copyfile

import yaml
from raes import parse_sdl_file

from lane import Json, Lane, Product, require, same
from oracle import Planner
from raes_plans import raes_plan

WINDOWS_IMAGE = "windows-server"
NEED_WINDOWS = {
    "rdp-accessible-windows-host",
    "windows-active-directory-domain-controller",
    "windows-domain-member",
}

TECHVAULT = "content-placement,account-placement,runtime,identity-domain"
# What the operator must agree to, for a pack or a kit's newest version. Others need nothing.
CONSENT = {
    "postgresql-database": "runtime",
    "samba-active-directory-domain-controller": "identity-domain",
    "smtp-imap-mail-service": "runtime",
    "techvault": TECHVAULT,
    "techvault-participant-study": TECHVAULT,
}

# Fields that need knowledge of a product get none of RAES's defaults.
CARRIED_AS_WRITTEN = {
    "app_authorizations",
    "database_services",
    "datastore_services",
    "dns_services",
    "file_services",
    "forwarding_agents",
    "identity_authorities",
    "mail_services",
    "network_detection_engines",
    "network_sensors",
    "orchestration_authorities",
    "platform_applications",
    "security_monitoring_managers",
}


@dataclass(frozen=True)
class Scenario:
    """One version of a kit, or a pack, which has no version."""

    name: str
    version: str
    path: Path

    @cached_property
    def tree(self) -> Json:
        return yaml.load(self.path.read_text(encoding="utf-8"), yaml.CSafeLoader)

    @property
    def images(self) -> set[str]:
        sources = [node["source"] for node in self.tree["nodes"].values() if "source" in node]
        return {source if isinstance(source, str) else source["name"] for source in sources}

    @property
    def needs_a_virtual_machine(self) -> bool:
        constraints = self.tree.get("realization", {}).get("constraints", [])
        return any(it.get("domain", {}).get("value") == "virtual-machine" for it in constraints)

    @property
    def secrets(self) -> dict[str, str]:
        variables = self.tree.get("variables", {}).items()
        return {name: f"stand-in-{name}" for name, it in variables if "default" not in it}


def run(lane: Lane) -> None:
    root = Path(str(distribution("raes-env-packs").locate_file("raes_env_packs/resources")))
    kits = [
        Scenario(path.parents[1].name.removeprefix("infrastructure."), path.parent.name, path)
        for path in sorted(root.glob("kits/*/*/module.sdl.yaml"))
    ]
    packs = [
        Scenario(path.parents[1].name, "", path)
        for path in sorted(root.glob("packs/*/sdl/*.sdl.yaml"))
    ]
    same([len(kits), len(packs)], [136, 3], "kits and packs")
    newest = list({kit.name: kit for kit in kits}.values())

    machines = lane.product("libvirt")
    containers = Product(machines.binary, machines.state, "oci")
    add_stand_ins(lane, containers, {name for it in kits + packs for name in it.images})
    for product in (machines, containers):
        for scenario in kits + packs:
            with lane.check(f"{scenario.name} {scenario.version} on {product.backend}"):
                alone(product, scenario, is_newest=scenario in newest + packs)
        for version in sorted({kit.version for kit in kits}):
            chosen = [it for it in kits if it.version == version and not obstacle(product, it)]
            with lane.check(f"{len(chosen)} kits of {version} imported on {product.backend}"):
                if chosen:
                    plan(product, importing(lane, chosen))

    with lane.check("RAES reads the packs"):
        for pack in packs:
            parse_sdl_file(pack.path)
    with lane.check("RAES plans a kit against our manifest, and we take its plan"):
        (web,) = [kit for kit in newest if kit.name == "static-web-service"]
        output = raes_plan(lane, machines, web.path)
        machines.run("plan", output, "--range", "web", "--bind")
    with lane.check("the newest kits, imported, give RAES's operations"):
        composed = importing(lane, newest)
        theirs = Planner(machines).plan(composed)
        same(comparable(lane.product().plan(composed)), comparable(theirs), "operations")


def add_stand_ins(lane: Lane, product: Product, names: set[str]) -> None:
    """A container image serves both backends. There is none for Windows."""
    image = lane.folder() / "stand-in.tar"
    with tarfile.open(image, "w") as archive:
        for name in ("etc/os-release", "bin/sh"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    for name in sorted(names - {WINDOWS_IMAGE}):
        product.run("image", "add", name, image)


def obstacle(product: Product, scenario: Scenario) -> str | None:
    """What the refusal must say, if no consent gets this scenario past it."""
    if product.backend == "oci" and scenario.needs_a_virtual_machine:
        return "pass `--backend libvirt`"
    if scenario.name in NEED_WINDOWS:
        return f"there is no image `{WINDOWS_IMAGE}@"
    return None


def alone(product: Product, scenario: Scenario, is_newest: bool) -> None:
    words = [f"--var={name}={value}" for name, value in scenario.secrets.items()]
    consent = plan(product, scenario.path, *words, refusal=obstacle(product, scenario))
    if is_newest and scenario.name not in NEED_WINDOWS:
        same(consent, CONSENT.get(scenario.name), "the consent that it needs")


def plan(product: Product, path: Path, *words: str, refusal: str | None = None) -> str | None:
    """Plans it, and follows one hint to give consent. Returns what that hint asked for."""
    done = product.run("plan", path, *words, codes=(0, 1))
    hints = set(re.findall(r"hint: pass `--describe-only (\S+)`", done.stderr))
    require(len(hints) <= 1, f"the hints differ: {hints}")
    consent = hints.pop() if hints else None
    if consent:
        done = product.run("plan", path, *words, "--describe-only", consent, codes=(0, 1))
    is_as_expected = refusal in done.stderr if refusal else done.returncode == 0
    require(is_as_expected, f"expected {refusal or 'a plan'}, and got:\n{done.stderr:.2000}")
    return consent


def importing(lane: Lane, kits: list[Scenario]) -> Path:
    """A scenario that imports these kits from its own folder."""
    imports = [{"source": f"local:{i}.yaml", "namespace": f"k{i}"} for i in range(len(kits))]
    path = lane.file("all.sdl.yaml", json.dumps({"name": "all", "imports": imports}))
    for i, kit in enumerate(kits):
        copyfile(kit.path, path.with_name(f"{i}.yaml"))
    return path


def comparable(plan: Json) -> list[Json]:
    """Its operations, without the fields of an inventory that are carried as written."""
    operations: list[Json] = plan["operations"]
    for operation in operations:
        if operation["resource_type"] != "node":
            continue
        runtime = operation["payload"]["spec"]["node"]["runtime"]
        for field in CARRIED_AS_WRITTEN & set(runtime or ()):
            runtime[field] = len(runtime[field])
    return operations
