"""The server's page and the report, in a browser."""

import fcntl
import json
import signal
import subprocess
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

BOX = {"type": "compute", "resources": {"ram": "64 MiB", "cpu": 1}}
NOTE = {"type": "file", "target": "box", "path": "/srv/note", "text": "a"}
# No folder can be made where a file is.
UNPLACEABLE = NOTE | {"path": "/etc/profile/x.html"}


@contextmanager
def visit(user: User, options: str = "") -> Iterator[tuple[Any, str, "subprocess.Popen[bytes]"]]:
    """A server, and a tab on its page, in which no script may fail and no policy be broken."""
    with user.start(f"serve --listen 127.0.0.1:0 {options}") as server:
        url, page, faults, logged = first_line(server), user.page(), list[str](), list[str]()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: logged.append(said.text))
        page.goto(f"{url}/ui")
        yield page, url, server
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
    with visit(user) as (page, url, _):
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
    with visit(user) as (page, _, _):
        sign_in(page, token(user, "again --role auditor"))
        page.get_by_role("link", name="lab").click()
        report = page.frame_locator("#report")
        report.locator("#drift").get_by_text(MARKUP).wait_for()
        require(report.locator("img").count() == 0, "the guest's name became an element")
        user.photograph(page, "server-drift")


def the_page_keeps_its_place_its_history_and_its_focus(user: User) -> None:
    many = {"name": "many", "nodes": {f"pc-{number}": BOX for number in (1, 2, 10)}}
    (user.folder / "many.yaml").write_text(json.dumps(many))
    for name in ("r1", "r2", "r10"):
        user.run(f"apply many.yaml --backend in-process --range {name}")
    with visit(user) as (page, _, _):
        report = page.frame_locator("#report")
        page.locator("#token:focus").wait_for()
        sign_in(page, token(user, "reader --role auditor"))
        for name in ("r1", "r2", "r10"):
            page.locator(f"#ranges a[href='#{name}']").press("Enter")
            report.get_by_role("heading", name=f"{name} is as planned").wait_for()
            require(page.locator("#ranges a:focus b").inner_text() == name, "the focus was lost")
        page.go_back()
        report.get_by_role("heading", name="r2 is as planned").wait_for()
        require(page.title().startswith("r2: verified"), page.title())
        names = report.locator("#checks summary b").all_text_contents()
        require(names[:3] == ["pc-1", "pc-2", "pc-10"], names)
        report.get_by_text("a simulation has no machine that could send").wait_for()

        is_far_down = "() => document.getElementById('report').contentWindow.scrollY > 500"
        report.get_by_role("link", name="Digests").click()
        page.wait_for_function(is_far_down)
        page.reload()
        page.wait_for_function(is_far_down)

        # An observation that gets no answer is tried again, and the last report stays meanwhile.
        page.route("**/report", lambda route: route.abort(), times=1)
        with page.expect_response("**/report"):
            page.get_by_role("button", name="Observe again").click()
            page.get_by_text("The server does not answer.").wait_for()
            require(page.locator("#report").is_visible(), "the last report has gone")
        page.get_by_role("button", name="Sign out").click()
        require("r2" not in page.url + page.title() + page.content(), "a range's name stays")

    user.run("report r1 --out r1.html")
    page = user.page()
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto((user.folder / "r1.html").as_uri())
    for part in page.locator(".checks .tag, .checks [data-label], .machine").all():
        box = part.bounding_box()
        require(box["x"] + box["width"] <= 375, part.text_content())
    user.photograph(page, "report-phone")
    page.close()


def no_verdict_is_better_or_newer_than_what_is_known(user: User) -> None:
    for file, content in [("good", {"note": NOTE}), ("bad", {"note": NOTE, "x": UNPLACEABLE})]:
        scenario = {"name": "desk", "nodes": {"box": BOX}, "content": content}
        (user.folder / f"{file}.yaml").write_text(json.dumps(scenario))
    operator = token(user, "builder --role operator")
    with visit(user, "--backend oci") as (page, url, server):
        desk = Desk(user, page, url, operator)
        page.goto(f"{url}/ui#desk")
        sign_in(page, operator)
        desk.a_failed_first_apply_says_why()
        desk.a_report_is_marked_once_the_list_knows_better()
        desk.work_shows_before_it_is_journalled()
        desk.a_failed_apply_says_why_and_is_not_observed_unasked()
        desk.operations_say_what_they_were()
        desk.a_stopped_server_leaves_nothing_green(server)
        user.run(f"destroy desk --yes --server {url}", token=operator)


class Desk:
    """The page on the range `desk`. Each check goes on from where the one before left it."""

    def __init__(self, user: User, page: Any, url: str, operator: str) -> None:
        self.user, self.page, self.url, self.operator = user, page, url, operator
        self.report, self.frame = page.frame_locator("#report"), page.locator("#report")
        self.failure, self.outdated = page.locator("#failure"), page.locator("#outdated")
        self.link = page.get_by_role("link", name="desk")
        self.observations = 0
        page.on("request", self.count)

    def count(self, request: Any) -> None:
        self.observations += request.url.endswith("/report")

    def apply(self, file: str, status: int = 0) -> None:
        words = f"apply {file}.yaml --yes --server {self.url}"
        self.user.run(words, status=status, token=self.operator)

    def await_verdict(self, verdict: str) -> None:
        self.report.get_by_role("heading", name=f"desk {verdict}").wait_for()
        self.page.locator("#report:not(.old)").wait_for()

    def await_looks(self) -> None:
        """Waits until the page has acted on a list that it asked for from now on."""
        for _ in range(3):
            self.page.wait_for_event("request", lambda it: it.url.endswith("/ranges"))

    def observe(self) -> None:
        with self.page.expect_response("**/report"):
            self.page.get_by_role("button", name="Observe again").click()

    def a_failed_first_apply_says_why(self) -> None:
        self.apply("bad", status=1)
        self.failure.get_by_text("The last operation (build) failed").wait_for()
        require("/etc/profile" in self.failure.inner_text(), self.failure.inner_text())
        self.apply("good")
        self.await_verdict("is as planned")
        require(self.failure.is_hidden(), "the failure is still shown")

    def a_report_is_marked_once_the_list_knows_better(self) -> None:
        before = self.observations
        self.user.run("verify desk")
        self.await_looks()
        require(self.outdated.is_hidden(), "the same result made the report old")
        self.user.run("exec desk box -- rm /srv/note")
        self.user.run("verify desk", status=1)
        self.outdated.get_by_text("out of date. The range is now drifted").wait_for()
        require(self.frame.get_attribute("class") == "old", "the report kept its colours")
        self.user.photograph(self.page, "server-outdated")
        require(self.observations == before, "the page observed by itself")
        self.observe()
        self.await_verdict("has drifted")
        require(self.outdated.is_hidden(), "a new report is marked as old")

    def work_shows_before_it_is_journalled(self) -> None:
        """Holding the range's lock stands for the slow observation that an apply begins with."""
        self.apply("good")
        self.await_verdict("is as planned")
        last = self.user.json("status desk")["last_operation"]
        words = f"apply good.yaml --yes --server {self.url}"
        with (self.user.folder / "state/locks/desk").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with self.user.start(words, token=self.operator) as apply:
                self.page.get_by_text("An operation is running.").wait_for()
                require(self.user.json("status desk")["last_operation"] == last, "journalled")
                require(self.frame.is_hidden(), "the report is still shown")
                require(self.link.locator(".tag").inner_text() == "busy", self.link.inner_text())
                lock.close()
                finish(apply)
        self.await_verdict("is as planned")

    def a_failed_apply_says_why_and_is_not_observed_unasked(self) -> None:
        self.await_looks()
        before = self.observations
        self.apply("bad", status=1)
        self.failure.get_by_text("The last operation (apply) failed").wait_for()
        self.page.reload()
        self.failure.get_by_text("/etc/profile").first.wait_for()
        self.await_looks()
        require(self.observations == before, "the page observed by itself")
        require(self.frame.is_hidden(), "a report is shown")
        require("verified" not in self.link.inner_text(), self.link.inner_text())
        self.user.photograph(self.page, "server-failed")
        self.observe()
        self.report.get_by_text("The last operation (apply) did not succeed").wait_for()
        require(self.failure.is_visible(), "an observation hid the failure")

    def operations_say_what_they_were(self) -> None:
        self.user.run(f"destroy desk --yes --server {self.url}", token=self.operator)
        self.apply("good")
        self.failure.wait_for(state="hidden")
        for kind in ("destroy", "build", "repair"):
            self.report.get_by_role("cell", name=kind, exact=True).first.wait_for()
        self.await_verdict("is as planned")

    def a_stopped_server_leaves_nothing_green(self, server: "subprocess.Popen[bytes]") -> None:
        server.send_signal(signal.SIGSTOP)
        try:
            self.page.get_by_text("The server does not answer.").wait_for()
            require(self.frame.is_hidden(), "the report is still shown")
            listed = self.page.locator("#ranges").inner_text()
            require("desk" in listed and "verified" not in listed, listed)
        finally:
            server.send_signal(signal.SIGCONT)
        self.link.locator(".verified").wait_for()
        self.await_verdict("is as planned")
