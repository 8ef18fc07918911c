"""Takes an unpacked package through the main job in an empty folder, with a real range.

`cargo xtask verify --lane proof` runs this as root, in a new network namespace.
"""

import gzip
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import attestations
import classes
import pages
import pictures
import runs
import traffic
from user import User, require

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def the_package_has_its_manual_and_unit(user: User) -> None:
    share = user.root / "usr/share"
    page = gzip.decompress((share / "man/man1/plumbline-attest.1.gz").read_bytes()).decode()
    require("Ed25519" in page, page)
    complete = 'source "$0"; COMP_WORDS=(plumbline att) COMP_CWORD=1; _plumbline plumbline att'
    script = share / "bash-completion/completions/plumbline"
    offered = subprocess.check_output(["bash", "-c", complete + '; echo "$COMPREPLY"', script])
    require(offered == b"attest\n", offered)
    unit = (user.root / "usr/lib/systemd/system/plumbline.service").read_text()
    require("\nExecStart=/usr/bin/plumbline serve\n" in unit, unit)


def a_direct_apply_repairs_and_destroy_leaves_nothing(user: User) -> None:
    user.run("apply lab.sdl.yaml --yes")
    page = user.run("exec lab client -- wget -qO- http://web/")
    require("Hello from lab" in page, page)
    user.run("destroy lab --yes")
    require(not list(user.folder.glob("state/libvirt/ranges/*")), "a range's folder is left")


# Each goes on from where the one before left the range.
CHECKS = [
    the_package_has_its_manual_and_unit,
    pictures.no_text_leaves_its_box_and_no_boxes_overlap,
    pages.the_server_shows_a_range_being_built_to_those_with_a_token,
    attestations.another_implementation_agrees,
    traffic.a_browser_gets_in_and_tcpdump_reads_the_capture,
    pages.text_from_scenarios_and_guests_stays_text,
    a_direct_apply_repairs_and_destroy_leaves_nothing,
    pages.the_page_keeps_its_place_its_history_and_its_focus,
    pages.no_verdict_is_better_or_newer_than_what_is_known,
    runs.the_pages_show_the_last_run,
    runs.an_attestation_binds_the_log_until_a_reset,
    classes.a_class_is_taught_from_the_browser,
]


def main() -> None:
    root, screenshots = map(Path, sys.argv[1:])
    links = [name for _, name in socket.if_nameindex()]
    routes = subprocess.check_output(["ip", "route"]) + subprocess.check_output(
        ["ip", "-6", "route"]
    )
    require(not routes, f"this must run in a network namespace of its own, not beside {links}")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    chromium = shutil.which("chromium")
    require(chromium, "chromium is not on the search path")
    folder = Path(tempfile.mkdtemp(prefix="plumbline-proof-"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        user = User(root, folder, screenshots, browser)
        try:
            for check in CHECKS:
                started = time.monotonic()
                check(user)
                print(f"ok: {check.__name__} ({time.monotonic() - started:.0f} s)", flush=True)
        finally:
            for left in user.json("list"):
                user.run(f"destroy {left['range']} --yes")
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
