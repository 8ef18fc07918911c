"""A teacher and a participant, each in a browser, with the keyboard alone."""

import csv
import io
from pathlib import Path
from typing import Any

from pages import MARKUP, token, visit
from user import User, require

DRILL = Path(__file__).resolve().parents[1] / "examples/drill/drill.sdl.yaml"
PHONE = {"width": 375, "height": 667}
MOST_TABS = 40
# Of the bits that `compareDocumentPosition` gives.
FOLLOWING = 4


def tab_to(page: Any, target: Any) -> None:
    target.wait_for()
    place = "it => document.activeElement.compareDocumentPosition(it)"
    for _ in range(MOST_TABS):
        found = target.evaluate(place)
        if found == 0:
            return
        page.keyboard.press("Tab" if found & FOLLOWING else "Shift+Tab")
    raise AssertionError(f"Tab does not reach {target}")


def press(page: Any, name: str) -> None:
    button = page.get_by_role("button", name=name, exact=True, disabled=False)
    tab_to(page, button)
    page.keyboard.press("Enter")


def answers(page: Any, line: str, answer: str) -> None:
    """Types into the terminal, which must get the focus by itself."""
    page.locator(".screen:visible textarea:focus").wait_for(state="attached")
    page.keyboard.type(f"{line}\n")
    page.locator(".screen:visible .xterm-rows").get_by_text(answer).first.wait_for()


def fits_a_phone(user: User, page: Any, name: str) -> None:
    wide = page.viewport_size
    user.photograph(page, name)
    page.set_viewport_size(PHONE)
    page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    for button in page.get_by_role("button").all():
        box = button.bounding_box()
        require(box["x"] >= 0 and box["x"] + box["width"] <= PHONE["width"], button.inner_text())
    if page.locator(".screen:visible").count():
        is_narrow = "[ $(stty size | cut -d' ' -f2) -lt 60 ]"
        answers(page, f"until {is_narrow}; do sleep 1; done; clear; echo narrow$((1))", "narrow1")
    user.photograph(page, f"{name}-phone")
    page.set_viewport_size(wide)


def a_class_is_taught_from_the_browser(user: User) -> None:
    (user.folder / "roster.csv").write_text(f"name\nAda\n{MARKUP}\n")
    operator = token(user, "teacher --role operator")
    with visit(user, "--backend oci") as (teacher, url, _):
        create = f"class create drill {DRILL} --roster roster.csv --server {url}"
        create += " --instance web,customer --allow-reset"
        user.run(create, status=2, token=operator)
        printed = user.run(f"{create} --briefing defenders", token=operator)
        link = list(csv.DictReader(io.StringIO(printed)))[1]["link"]

        seat, requests, faults = user.page(), list[str](), list[str]()
        seat.on("request", lambda request: requests.append(request.url))
        seat.on("pageerror", lambda error: faults.append(str(error)))
        for page in (seat, teacher):
            page.on("dialog", lambda dialog: dialog.accept())
        seat.goto(link)
        a_participant_works(user, seat)
        user.run("run drill-02 --as-is --speed 60", status=1)
        scores = list(csv.DictReader(io.StringIO(user.run("class scores drill"))))
        found = [(it["name"], it["state"], it["keep-site-up"]) for it in scores]
        require(found == [("Ada", "no run", ""), (MARKUP, "completed", "passed")], found)

        press_sign_in(teacher, url, operator)
        the_teacher_acts(user, teacher, seat)
        seat.keyboard.press("F6")
        with seat.expect_response("**/participation/reset"):
            press(seat, "Reset")
        seat.get_by_text("né42").first.wait_for(state="detached")
        press(seat, "web")
        answers(seat, "cat /root/work", "No such file")

        user.run("class link drill --seat drill-02")
        seat.get_by_text("This link has expired or was revoked").wait_for()
        require(seat.locator(".xterm").count() == 0, "the terminal is still shown")
        require(all(it.startswith(f"{url}/") for it in requests) and not faults, (requests, faults))
        seat.close()
        user.run("class destroy drill --yes")
        teacher.get_by_text("There is no class").wait_for()

        # The next class gets the same ranges' names, and none of their runs.
        user.run(f"{create} --briefing defenders", token=operator)
        require(user.run("class scores drill").count("no run") == 2, "a run was inherited")
        teacher.get_by_text("No run yet").nth(1).wait_for()
        user.run("class destroy drill --yes")


def a_participant_works(user: User, page: Any) -> None:
    page.get_by_role("heading", name=MARKUP).wait_for()
    page.get_by_text("Keep the site up.").wait_for()
    require("#" not in page.url and page.locator("img").count() == 0, page.url)
    answers(page, "echo on-$(hostname)", "on-customer")
    answers(page, "sh -c 'echo began$?; exec sleep 999'", "began0")
    page.keyboard.press("Control+C")
    answers(page, "echo status$?", "status130")
    page.keyboard.press("F6")
    press(page, "web")
    answers(page, "echo né$((6 * 7)) | tee /root/work", "né42")
    fits_a_phone(user, page, "seat")
    page.keyboard.type("exit 3\n")
    page.get_by_text("The shell has ended with status 3").wait_for()
    answers(page, "\ncat /root/work", "né42")


def press_sign_in(page: Any, url: str, operator: str) -> None:
    page.goto(url)
    page.locator("#token:focus").wait_for()
    page.keyboard.type(f"{operator}\n")
    tab_to(page, page.get_by_role("link", name="Classes"))
    page.keyboard.press("Enter")


def the_teacher_acts(user: User, page: Any, seat: Any) -> None:
    row = page.get_by_role("listitem").filter(has_text=MARKUP)
    row.get_by_text("keep-site-up: passed").wait_for()
    page.get_by_role("listitem").filter(has_text="Ada").get_by_text("No run yet").wait_for()
    require(page.locator("img").count() == 0, "a name became an element")
    fits_a_phone(user, page, "class")

    press(page, f"Stop {MARKUP}")
    row.locator(".stopped").wait_for()
    seat.get_by_text("Your machines are switched off").wait_for()
    user.photograph(seat, "seat-stopped")
    press(page, f"Start {MARKUP}")
    seat.get_by_text("F6 moves the focus").wait_for()
    answers(seat, "cat /root/work", "né42")

    press(page, f"Open {MARKUP}")
    answers(page, "echo on-$(hostname)", "on-customer")
    user.photograph(page, "class-open")
    page.keyboard.press("F6")
    press(page, "Close")
    require(row.locator("button:focus").inner_text() == "Open", "the focus did not come back")
    with page.expect_response("**/drill-01/reset"):
        press(page, "Reset Ada")
    require(user.json("status drill-01")["revision"] > 1, "it was not reset")
