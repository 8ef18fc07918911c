// A teacher's page: each seat's state and objectives, and buttons to open, reset, stop and start it.
import { $, OPERATION_MS, Session, button, byName, element, explain, poller, setTag, setText } from "./common.js";
import { Terminals } from "./terminal.js";

const POLL_MS = 1_500;
// A seat's runs are asked for less often, since each takes a request of its own.
const RUNS_MS = 5_000;
const NO_OPERATOR = "This needs a token with the role operator.";

// Each seat's row, by its range. A row stays while its seat does, so that its buttons keep the focus.
const rows = new Map();
let arranged = "";
let terminals = null;

class Row {
  constructor(seat) {
    this.seat = seat;
    this.path = `ranges/${seat.range}`;
    this.state = element("span", "");
    this.objectives = element("div", "objectives");
    this.problem = Object.assign(element("p", ""), { role: "alert" });
    this.buttons = {
      open: button("Open", () => this.open()),
      reset: button("Reset", () => confirm(`Reset the seat of ${seat.name}? The work in it will be lost.`) && this.act("reset")),
      stop: button("Stop", () => this.act("stop")),
      start: button("Start", () => this.act("start")),
    };
    Object.values(this.buttons).forEach((it) => { it.ariaLabel = `${it.textContent} ${seat.name}`; });
    const report = Object.assign(element("a", "", seat.range), { href: `../ui#${seat.range}` });
    const who = element("div", "", element("b", "", element("bdi", "", seat.name)), element("small", "quiet", report, " ", element("bdi", "", seat.id ?? "")));
    const actions = element("div", "actions", ...Object.values(this.buttons));
    this.element = element("li", "seat-row", who, this.state, this.objectives, actions, this.problem);
  }

  // `range` is null if it does not exist.
  show(range) {
    const state = this.isActing ? "busy" : range?.state ?? "not built";
    const isIdle = !["busy", "not built", "unknown", "unreachable"].includes(state);
    setTag(this.state, state);
    const { open, reset, stop, start } = this.buttons;
    open.ariaDisabled = stop.ariaDisabled = !isIdle || state === "stopped";
    reset.ariaDisabled = start.ariaDisabled = !isIdle;
    const last = range?.last_operation;
    const reasons = state !== "busy" && last?.state === "failed" ? last.diagnostics.map((it) => it.message) : [];
    setText(this.problem, this.refusal || (reasons.length ? ["The last operation failed.", ...reasons].join("\n") : ""));
  }

  async act(verb) {
    Object.assign(this, { isActing: true, refusal: "" });
    this.show(null);
    try {
      await session.call("POST", `${this.path}/${verb}`, { patience: OPERATION_MS });
    } catch (error) {
      this.refusal = error.status === 403 ? NO_OPERATOR : explain(error);
    }
    Object.assign(this, { isActing: false, runsAt: 0 });
    refresh();
  }

  // The participant's own machines come first.
  async open() {
    this.refusal = "";
    try {
      const { instances } = await (await session.call("GET", `${this.path}/status`)).json();
      const all = new Set([...this.seat.participation.instances, ...instances.map((it) => it.name).sort(byName)]);
      $("opened-name").textContent = this.seat.name;
      $("opened").showModal();
      terminals = new Terminals($("terminals"), { token: session.token, range: this.seat.range, instances: [...all], user: null });
    } catch (error) {
      this.refusal = explain(error);
    }
  }

  async lookAtRuns() {
    if (Date.now() - this.runsAt < RUNS_MS) return;
    this.runsAt = Date.now();
    try {
      const runs = await (await session.call("GET", `${this.path}/runs`)).json();
      // Runs outlive a range, whose name an earlier seat may have had.
      const last = runs.find((it) => new Date(it.started_at) >= new Date(this.seat.created_at));
      const of = JSON.stringify(last ?? null);
      if (of === this.runShown) return;
      const run = last && await (await session.call("GET", `${this.path}/runs/${last.number}?since=${Number.MAX_SAFE_INTEGER}`)).json();
      this.runShown = of;
      this.objectives.replaceChildren(...(run ? verdicts(run) : [element("span", "quiet", "No run yet")]));
    } catch (error) {
      this.runShown = null;
      this.objectives.replaceChildren(element("span", "quiet", `Its objectives are unknown. ${explain(error)}`));
    }
  }
}

function verdicts({ passed, total, state, objectives }) {
  const how = { completed: "", superseded: " (before a reset or a change)" }[state] ?? ` (${state.replace("_", " ")})`;
  const tags = objectives.map(({ name, standing, detail }) =>
    Object.assign(element("span", `tag ${standing}`, `${name}: ${standing}`), { title: detail }));
  return [element("b", "", `${passed} of ${total}${how}`), ...tags];
}

function arrange(seats) {
  if (arranged === (arranged = JSON.stringify(seats))) return;
  const earlier = new Map(rows);
  rows.clear();
  for (const seat of seats) {
    const row = earlier.get(seat.range);
    rows.set(seat.range, JSON.stringify(row?.seat) === JSON.stringify(seat) ? row : new Row(seat));
  }
  const focused = document.activeElement;
  const classes = Map.groupBy(seats.toSorted((a, b) => byName(a.class, b.class) || byName(a.name, b.name)), (it) => it.class);
  $("seats").replaceChildren(...[...classes].flatMap(([name, its]) =>
    [element("h2", "", name), element("ul", "", ...its.map((it) => rows.get(it.range).element))]));
  focused?.focus();
}

async function look(isCurrent) {
  const seats = await (await session.call("GET", "seats")).json();
  if (!isCurrent()) return;
  arrange(seats.map((it) => it.seat));
  document.title = "Classes · plumbline";
  setText($("problem"), "");
  setText($("status"), seats.length ? `${seats.length} ${seats.length === 1 ? "seat" : "seats"}` : "There is no class that this token may see.");
  seats.forEach(({ seat, range }) => rows.get(seat.range).show(range));
  // One at a time, since a browser has only six connections for the buttons too.
  for (const { seat, range } of seats) {
    if (range && isCurrent()) await rows.get(seat.range).lookAtRuns();
  }
}

// With no answer, nothing is known of how any seat is now.
function fail(error) {
  rows.forEach((row) => row.show({ state: "unknown" }));
  setText($("problem"), explain(error));
}

const refresh = poller(POLL_MS, () => session.token !== null, look, fail);
const session = new Session(() => {
  $("opened").close();
  arrange([]);
  ["status", "problem"].forEach((id) => $(id).replaceChildren());
  refresh();
});
$("close").addEventListener("click", () => $("opened").close());
$("opened").addEventListener("close", () => {
  terminals?.close();
  terminals = null;
  $("opened-name").replaceChildren();
});
session.show();
