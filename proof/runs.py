"""A run of an exercise on containers: in the report, on the server's page, and attested."""

import base64
import hashlib
import json
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.serialization import load_pem_private_key

from pages import MARKUP, sign_in, token, visit
from user import User, finish, require

SCENARIO = Path(__file__).with_name("watch.sdl.yaml").read_text()
CHECK = "attest --check watch.dsse --key watch.pem"
PHONE = {"width": 375, "height": 800}
OFF_SCREEN = """all => all
    .filter(it => it.getBoundingClientRect().right > document.documentElement.clientWidth)
    .map(it => it.outerHTML)"""


def require_the_run_in(report: Any) -> None:
    report.get_by_text("Run 1 completed: 1 of 3 objectives passed.").wait_for()
    standings = report.locator("#objectives .tag").all_text_contents()
    require(standings == ["passed", "missed", "undecided"], standings)
    for name in ["inject drop", "objective greet", "reading box.note"]:
        require(report.locator(".lanes .label", has_text=name).count() == 1, name)
    bars = report.locator(".lane .span").all_text_contents()
    require(bars == [MARKUP, "unknown", "false", "true"], bars)
    for place, times in [("#objectives", 1), ("#moments", 2), ("#briefings", 2)]:
        shown = report.locator(place).text_content()
        require(shown.count(MARKUP) >= times, shown)
    require(report.locator("img, script").count() == 0, "a text became an element")
    outside = report.locator("#run *, #briefings *").evaluate_all(OFF_SCREEN)
    require(not outside, outside)


def the_pages_show_the_last_run(user: User) -> None:
    (user.folder / "watch.yaml").write_text(SCENARIO)
    inject = user.folder / "sources/drop/run"
    inject.parent.mkdir(parents=True)
    inject.write_text(f"#!/bin/sh\ntouch /tmp/note\necho '{MARKUP}'\n")
    inject.chmod(0o755)
    operator = token(user, "umpire --role operator")
    with visit(user, "--backend oci") as (page, url, _):
        user.run(f"apply watch.yaml --server {url}", token=operator)
        page.goto(f"{url}/ui#watch")
        sign_in(page, operator)
        report = page.frame_locator("#report")
        report.get_by_text("The exercise has not been run").wait_for()
        report.locator("#briefings").get_by_text("Read the note.").first.wait_for()
        with user.start(f"run watch --server {url}", token=operator) as run:
            finish(run, status=1)
        require_the_run_in(report)
        user.photograph(page, "server-run")
        page.set_viewport_size(PHONE)
        require_the_run_in(report)
        user.photograph(page, "server-run-phone")
    user.run("report watch --out watch.html")
    page = user.page()
    page.goto((user.folder / "watch.html").as_uri())
    require_the_run_in(page)
    user.photograph(page, "report-run")
    page.set_viewport_size(PHONE)
    require_the_run_in(page)
    user.photograph(page, "report-run-phone")
    page.close()


def sign_a_better_verdict(user: User) -> None:
    """As a host that lies would: the signature holds, and the log is the true one."""
    file = user.folder / "watch.dsse"
    envelope = json.loads(file.read_text())
    payload = base64.b64decode(envelope["payload"]).replace(b'"missed"', b'"passed"')
    kind = envelope["payloadType"].encode()
    signed = b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload)
    key = load_pem_private_key((user.folder / "state/attest.key").read_bytes(), None)
    envelope["payload"] = base64.b64encode(payload).decode()
    envelope["signatures"][0]["sig"] = base64.b64encode(key.sign(signed)).decode()
    file.write_text(json.dumps(envelope, separators=(",", ":")) + "\n")


def an_attestation_binds_the_log_until_a_reset(user: User) -> None:
    user.run("attest --public-key --out watch.pem")
    user.run("attest watch --out watch.dsse")
    log = user.run("runs watch 1 --raw")
    (user.folder / "watch.log").write_text(log)
    (user.folder / "edited.log").write_text(log.replace(MARKUP, "welcome"))
    # One objective could not be judged.
    user.run(CHECK, status=1)
    check = f"{CHECK} --allow unverified"
    shown = user.run(f"{check} --run-log watch.log --scenario watch.yaml")
    digest = hashlib.sha256(log.encode()).hexdigest()
    for line in ["Run 1 completed: 1 of 3", "greet: missed", digest, "the same verdicts"]:
        require(line in shown, shown)
    user.run(f"{check} --run-log edited.log", status=1)
    sign_a_better_verdict(user)
    require("greet: passed" in user.run(check), "the forgery is not signed")
    user.run(f"{check} --run-log watch.log", status=1)

    # Without that objective, a run is all that the check lacks.
    (user.folder / "watch.yaml").write_text(SCENARIO[: SCENARIO.index("  mend: {")])
    for words, status, expected in [
        ("apply watch.yaml --yes", 0, "has not been run"),
        ("run watch --speed 2", 1, "Run 2 completed: 1 of 2"),
        ("reset watch", 0, "reset or rebuilt since"),
    ]:
        user.run(words, status=status)
        user.run("attest watch --out watch.dsse")
        shown = user.run(CHECK, status=0 if words.startswith("run") else 1)
        require(expected in shown, shown)
    results = user.json("snapshot watch")["evaluation_results"].values()
    require({it["status"] for it in results} == {"pending"}, results)
    user.run("destroy watch --yes")
