"""A forwarded port and a capture, used by the programs that they are for."""

import subprocess

from user import User, finish, first_line, require


def read(capture: bytes, words: str) -> str:
    command = ["tcpdump", "-n", "-A", "-r", "-", words]
    return subprocess.run(command, input=capture, capture_output=True, check=True).stdout.decode()


def a_browser_gets_in_and_tcpdump_reads_the_capture(user: User) -> None:
    with (
        user.start("capture lab dmz --out dmz.pcap") as whole,
        user.start("capture lab dmz --count 1") as first,
    ):
        for capture in (whole, first):
            require("capturing" in first_line(capture, of_errors=True), "no capture")
        require(not user.json("status lab")["entered"], "a capture let somebody in")
        with user.start("forward lab web 80") as forward:
            address = first_line(forward)
            require(address.startswith("127.0.0.1:"), address)
            require(user.json("status lab")["entered"], "the range is not marked as entered")
            page = user.page()
            page.goto(f"http://{address}/")
            require(page.locator("h1").inner_text() == "Hello from lab", page.content())
            page.close()
            # This also shows that the range's walls are as they were.
            user.run("verify lab")
            forward.terminate()
            finish(forward)
        streamed = read(finish(first), "")
        require(streamed.count("length") >= 1, streamed)
        whole.terminate()
        finish(whole)
    answers = read((user.folder / "dmz.pcap").read_bytes(), "src host 10.10.1.2 and src port 80")
    require("<h1>Hello from lab</h1>" in answers, answers)
