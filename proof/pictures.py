"""The pictures, measured by the browser that draws them."""

import os
from pathlib import Path
from xml.etree import ElementTree

from user import User, require

# Long names, wide characters, many ports and machines on several switches.
CROWDED = """
name: crowded
nodes:
  a-switch-whose-name-is-long: {type: switch}
  b: {type: switch}
  plain: {type: switch}
  a-machine-whose-name-is-long-too: {type: compute, source: 日本語の名前がとても長いイメージ}
  router: {type: compute, source: registry.example/a/very/long/path/to/an/image/with/no/space/in/it}
  seat: {type: compute}
infrastructure:
  a-switch-whose-name-is-long:
    properties: {cidr: "fd00:1234:5678:9abc::/64", gateway: "fd00:1234:5678:9abc::1"}
  b:
    properties: {cidr: 10.0.0.0/16, gateway: 10.0.0.1}
    acls:
      - {protocol: tcp, ports: [10001, 10002, 10003, 10004, 10005, 10006, 10007], action: deny}
  plain: {}
  a-machine-whose-name-is-long-too: {links: [b]}
  router: {count: 4, links: [a-switch-whose-name-is-long, b, plain]}
  seat: {count: 300, links: [b]}
"""

FAULTS = """() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const box = (it) => it.getBoundingClientRect();
  const holds = (a, b) =>
    a.left <= b.left && b.right <= a.right && a.top <= b.top && b.bottom <= a.bottom;
  const meet = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const faults = all(".machine").length ? [] : ["no machine is drawn"];
  for (const text of all("text")) {
    const group = text.closest(".machine, .switch");
    const frame = group ? all("rect", group).at(-1) : document.documentElement;
    if (!holds(box(frame), box(text))) faults.push(`${text.textContent} leaves its box`);
  }
  const solids = all(".machine, .switch text");
  solids.forEach((one, i) => solids.slice(0, i).forEach((other) => {
    if (meet(box(one), box(other))) faults.push(`${one.textContent} meets ${other.textContent}`);
  }));
  return faults;
}"""


def no_text_leaves_its_box_and_no_boxes_overlap(user: User) -> None:
    (user.folder / "crowded.sdl.yaml").write_text(CROWDED)
    examples = sorted((user.root / "usr/share/doc/plumbline/examples").glob("*.sdl.yaml"))
    require(len(examples) >= 4, examples)
    scenarios = [user.folder / "crowded.sdl.yaml", *examples]
    if corpus := os.environ.get("PLUMBLINE_RAES_CORPUS"):
        names = ["hospital-ransomware-surgery-day", "techvault-operational"]
        scenarios += [Path(corpus, "scenarios", f"{name}.sdl.yaml") for name in names]
    page = user.page()
    for scenario in scenarios:
        picture = user.screenshots / scenario.name.replace(".sdl.yaml", ".svg")
        user.run("graph", str(scenario), "--out", str(picture))
        ElementTree.parse(picture)
        page.goto(picture.as_uri())
        faults = page.evaluate(FAULTS)
        require(not faults, f"{picture}: {faults}")
    page.close()
    (user.folder / "crowded.sdl.yaml").unlink()
