// Lists the ranges, follows the chosen one's work, and shows its report, in a frame that can run nothing.
import { $, OPERATION_MS, Session, byName, element, explain, poller, setText } from "./common.js";

const POLL_MS = 700;
// How long after an observation that got no answer the next is tried.
const RETRY_MS = 3_000;
// The states in which the last observation still holds.
const OBSERVED = ["verified", "drifted", "stopped"];
const PLACE = "plumbline-place";

// The last report of the chosen range: what it is of, its page, when it was observed, and how the
// list summed that observation up.
let shown = null;
// The newest observation: what it is of, whether it is awaited, the problem if it failed, and when to try again.
let asked = null;
// The report that is in the frame.
let framed = null;
// The chosen range's newest journal entry, and what it was asked for.
let journalled = null;
let isObservationWanted = false;
let known = [];
let listed = "";

function hideVerdicts() {
  ["report", "outdated", "failure", "progress", "observe"].forEach((id) => { $(id).hidden = true; });
}

function forget() {
  shown = null;
  asked = null;
  journalled = null;
  isObservationWanted = false;
  hideVerdicts();
  frame(null);
}

function list(ranges, chosen) {
  const rows = ranges.toSorted((a, b) => byName(a.range, b.range)).map(({ range, state, backend, simulation, verification: seen }) => {
    const checks = seen && OBSERVED.includes(state) ? ` · ${seen.verified} of ${seen.verified + seen.diverged + seen.unverified} verified` : "";
    return [range, state, (simulation ? "simulation" : backend) + checks];
  });
  if (listed === (listed = JSON.stringify([rows, chosen]))) return;
  const focused = $("ranges").querySelector(":focus")?.href;
  $("ranges").replaceChildren(...rows.map(([name, state, detail]) => {
    const link = element("a", "", element("b", "", name), element("span", `tag ${state}`, state), element("small", "", detail));
    link.href = `#${name}`;
    link.ariaCurrent = name === chosen;
    return link;
  }));
  [...$("ranges").children].find((link) => link.href === focused)?.focus();
}

function showProgress(said) {
  const stages = new Map(said.filter((it) => it.instance).map((it) => [it.instance, it.stage]));
  $("machines").replaceChildren(...[...stages].sort(([a], [b]) => byName(a, b)).map(([name, stage]) =>
    element("div", "", element("b", "", name), element("span", `tag ${stage}`, stage))));
  $("messages").replaceChildren(...said.filter((it) => it.message).map((it) => element("p", "", it.message)));
}

async function observe(name, of) {
  const mine = (asked = { of, awaited: true, problem: "" });
  try {
    const answer = await session.call("POST", `ranges/${name}/report`, { accept: "text/html", patience: OPERATION_MS });
    const page = await answer.text();
    if (asked !== mine) return;
    const at = new DOMParser().parseFromString(page, "text/html").querySelector("header time").dateTime;
    shown = { name, of, page, at };
  } catch (error) {
    mine.problem = explain(error);
    if (!error.status || error.status === 503) mine.retryAt = Date.now() + RETRY_MS;
  }
  mine.awaited = false;
  refresh();
}

function rememberPlace() {
  if (!framed || $("report").hidden) return;
  sessionStorage.setItem(PLACE, JSON.stringify([framed.name, $("report").contentWindow.scrollY]));
}

// A new frame each time: changing the page of one would add to the history, and Chromium may leave
// one blank that was hidden.
function frame(report) {
  rememberPlace();
  framed = report;
  const fresh = $("report").cloneNode();
  fresh.hidden = !report;
  fresh.srcdoc = report?.page ?? "";
  fresh.addEventListener("load", () => {
    // A bare fragment would be taken from this page's address.
    fresh.contentDocument.querySelectorAll("a[href^='#']").forEach((it) => { it.href = `about:srcdoc${it.hash}`; });
    const [name, top] = JSON.parse(sessionStorage.getItem(PLACE)) ?? [];
    if (report && name === report.name) fresh.contentWindow.scrollTo(0, top);
  });
  $("report").replaceWith(fresh);
}

// Whether the list knows better than the report. Observing again instead could go on for ever,
// since each report is an observation that another tab would react to.
function isOutdated({ state, entered, verification }) {
  const { at, ...totals } = verification ?? {};
  const result = JSON.stringify([state, entered, totals]);
  if (at === shown.at && OBSERVED.includes(state)) shown.result ??= result;
  return shown.result !== result;
}

function showReport(range) {
  const isShown = Boolean(range && shown);
  const isOld = isShown && (asked.awaited || isOutdated(range));
  if (!isShown) {
    rememberPlace();
    $("report").hidden = true;
  } else if ($("report").hidden || framed !== shown) {
    frame(shown);
  }
  $("report").classList.toggle("old", isOld);
  $("outdated").hidden = !isOld;
  if (isOld) {
    const standing = range.state + (range.entered ? ", and users have had access to it" : "");
    const reason = asked.awaited ? "A new one is on its way." : `The range is now ${standing}.`;
    setText($("outdated"), `This report is out of date. ${reason}`);
  }
}

// The newest operation of `name`, if it did not succeed. A range whose first apply failed is not
// listed, but has a journal.
async function failureOf(name, range) {
  const last = range?.last_operation;
  if (!name || (range && (!last || last.state === "succeeded"))) return null;
  const of = `${name} ${last?.operation_id} ${last?.state}`;
  if (journalled?.of !== of || !journalled.isFinal) {
    try {
      const [entry] = await (await session.call("GET", `ranges/${encodeURIComponent(name)}/operations?limit=1`)).json();
      journalled = { of, entry, isFinal: Boolean(range) };
    } catch (error) {
      if (range || ![403, 404, 422].includes(error.status)) throw error;
      // Each refusal would go into the audit log.
      journalled = { of, isFinal: error.status === 403 };
    }
  }
  const { entry } = journalled;
  const state = entry?.status.state;
  return entry && state !== "succeeded" && (range || state !== "running") ? entry : null;
}

function showFailure(entry) {
  $("failure").hidden = !entry;
  if (!entry) return;
  const { state, diagnostics = [] } = entry.status;
  const ending = { failed: "failed", cancelled: "was cancelled" }[state] ?? "was interrupted";
  const heading = `The last operation (${entry.kind}) ${ending}.`;
  const reasons = diagnostics.map((it) => it.message);
  if ($("failure").textContent === heading + reasons.join("")) return;
  $("failure").replaceChildren(element("p", "", element("b", "", heading)), ...reasons.map((it) => element("p", "", it)));
}

async function look(isCurrent) {
  const name = location.hash.slice(1);
  const ranges = await (await session.call("GET", "ranges")).json();
  const range = ranges.find((it) => it.range === name);
  const busy = range?.state === "busy";
  const failure = busy ? null : await failureOf(name, range);
  const said = busy ? await (await session.call("GET", `ranges/${name}/progress`)).json() : [];
  if (!isCurrent()) return;
  known = ranges;
  list(ranges, name);
  // An observation makes guests try connections, so there is one for each operation and no more.
  // After a failure there is none unasked, since it would turn the range green in every list.
  const of = range && `${name} ${range.last_operation?.operation_id}`;
  if (shown?.of !== of) shown = null;
  if (asked?.of !== of) asked = null;
  const isIdle = Boolean(range) && !busy;
  if (isIdle && (isObservationWanted || Date.now() > asked?.retryAt || (!asked && !failure))) observe(name, of);
  isObservationWanted = false;
  $("name").textContent = range || failure ? name : "";
  document.title = range ? `${name}: ${range.state} · plumbline` : "plumbline";
  setText($("status"),
    busy ? "An operation is running."
    : asked?.awaited ? "Observing…"
    : range ? ""
    : failure ? "The range does not exist."
    : ranges.length === 0 ? "There is no range that this token may see."
    : name ? "There is no such range now." : "Choose a range.");
  $("observe").hidden = !isIdle;
  $("observe").ariaDisabled = Boolean(asked?.awaited);
  $("progress").hidden = !busy;
  showProgress(said);
  showFailure(failure);
  showReport(isIdle ? range : null);
  setText($("problem"), asked?.problem ?? "");
}

// With no answer, nothing is known of how any range is now.
function showSilence(error) {
  rememberPlace();
  document.title = "plumbline";
  hideVerdicts();
  list(known.map((it) => ({ ...it, state: "unknown" })), location.hash.slice(1));
  setText($("status"), "");
  setText($("problem"), explain(error));
}

const refresh = poller(POLL_MS, () => session.token !== null, look, showSilence);
const session = new Session(() => {
  forget();
  known = [];
  listed = "";
  ["ranges", "name", "status", "problem", "machines", "messages", "failure", "outdated"].forEach((id) => $(id).replaceChildren());
  refresh();
});
$("observe").addEventListener("click", () => { isObservationWanted = !asked?.awaited; refresh(); });
addEventListener("hashchange", () => { forget(); refresh(); });
addEventListener("pagehide", rememberPlace);
session.show();
