"""The server's page and the report, in a browser."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from user import User, finish, first_line, require

MARKUP = "<img src=x onerror=alert(1)>"
ODD = {
    "name": "odd",
    "nodes": {"web": {"type": "compute", "source": "</text><img>"}},
    "content": {"odd": {"type": "file", "target": "web", "path": f"/srv/{MARKUP}", "text": "a"}},
}


@contextmanager
def visit(user: User) -> Iterator[tuple[Any, str]]:
    """A server, and a tab on its page, in which no script may fail and no policy be broken."""
    with user.start("serve --listen 127.0.0.1:0") as server:
        url, page, faults, logged = first_line(server), user.page(), list[str](), list[str]()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: logged.append(said.text))
        page.goto(f"{url}/ui")
        yield page, url
        page.close()
        faults += [line for line in logged if "Content Security Policy" in line]
        require(not faults, faults)


def sign_in(page: Any, token: str) -> None:
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def token(user: User, words: str) -> str:
    return user.run(f"token create {words}").strip()


def the_server_shows_a_range_being_built_to_those_with_a_token(user: User) -> None:
    require(not list(user.folder.iterdir()), "the folder is not empty")
    user.run("init")
    operator, auditor = token(user, "op --role operator"), token(user, "audit --role auditor")
    with visit(user) as (page, url):
        sign_in(page, "wrong")
        page.get_by_text("does not take this token").wait_for()
        sign_in(page, auditor)
        page.get_by_text("There is no range").wait_for()
        with user.start(f"apply lab.sdl.yaml --server {url}", token=operator) as apply:
            page.get_by_role("link", name="lab").click()
            report = page.frame_locator("#report")
            machine, heading = page.locator("#machines div", has_text="web"), report.locator("h1")
            machine.wait_for()
            user.photograph(page, "progress")
            finish(apply)
        require(heading.inner_text() == "lab is as planned", heading.inner_text())
        passes = report.locator(".probe.passes").all_text_contents()
        require(passes == ["tcp/80 passesclient → web"], passes)
        require(report.locator(".probe.denied").count() == 2, "a boundary has no denial")
        user.photograph(page, "server")
        remote = user.run(f"graph lab --format dot --server {url}", token=auditor)
        require(remote == user.run("graph lab --format dot"), remote)

        user.run("token revoke audit")
        page.get_by_text("does not take this token").wait_for()
        require("lab" not in page.locator("#ranges").inner_html(), "a range is still listed")
        sign_in(page, token(user, "planner --role planner"))
        page.get_by_text("This needs a token with the role").wait_for()
        page.get_by_role("button", name="Sign out").click()
        stranger = token(user, "stranger --role auditor --range other")
        sign_in(page, stranger)
        page.get_by_text("There is no range that this token may see").wait_for()
        for method, path in [("POST", "report"), ("GET", "progress")]:
            for given, status in [("", 401), (stranger, 403)]:
                headers = {"authorization": f"Bearer {given}"}
                answer = page.request.fetch(
                    f"{url}/ranges/lab/{path}", method=method, headers=headers
                )
                require(answer.status == status, f"{path}: {answer.status}")


def text_from_scenarios_and_guests_stays_text(user: User) -> None:
    (user.folder / "odd.yaml").write_text(json.dumps(ODD))
    user.run("apply odd.yaml --backend in-process")
    user.run("exec lab web -- hostname", MARKUP)
    for name, status, texts in [("odd", 0, [MARKUP, "</text><img>"]), ("lab", 1, [MARKUP])]:
        user.run(f"report {name} --out {name}.html", status=status)
        page, loaded = user.page(), list[str]()
        page.on("request", lambda request, loaded=loaded: loaded.append(request.url))
        page.goto((user.folder / f"{name}.html").as_uri())
        shown = page.locator("body").text_content()
        require(all(text in shown for text in texts), shown)
        require(page.locator("img, script").count() == 0 and len(loaded) == 1, loaded)
        diverged = page.locator(".machine.diverged .name").all_text_contents()
        require(diverged == ["web"] * status, diverged)
        user.photograph(page, f"report-{name}")
        page.close()
    with visit(user) as (page, _):
        sign_in(page, token(user, "again --role auditor"))
        page.get_by_role("link", name="lab").click()
        report = page.frame_locator("#report")
        report.locator("#drift").get_by_text(MARKUP).wait_for()
        require(report.locator("img").count() == 0, "the guest's name became an element")
        user.photograph(page, "server-drift")
