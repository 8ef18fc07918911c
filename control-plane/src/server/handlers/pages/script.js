// Lists the ranges, follows the chosen one's work, and shows its report. What the server sends is
// only ever set as text, but for the report, which goes into a frame that can run nothing.
"use strict";

const POLL_MS = 700;
const ANSWER_MS = 8_000;
// Guests that are slow, or gone, make an observation take minutes.
const OBSERVATION_MS = 30 * 60_000;
// The states in which the last observation still holds.
const OBSERVED = ["verified", "drifted"];
const KEY = "plumbline-token";
const $ = (id) => document.getElementById(id);

// The report that is shown or awaited: what it is of, when it was observed, how the list summed
// that observation up, and the problem if it failed.
let shown = null;
// The chosen range's newest journal entry, and what it was asked for.
let journalled = null;
let isObservationWanted = false;
let known = [];
let listed = "";
let turn = 0;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

async function call(method, path, accept = "application/json", patience = ANSWER_MS) {
  const token = sessionStorage.getItem(KEY);
  const headers = { accept, authorization: `Bearer ${token}` };
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(patience) });
  if (response.ok) return response;
  if (response.status === 401 && token === sessionStorage.getItem(KEY)) {
    signOut("The server does not take this token.");
  }
  const problem = await response.json().catch(() => ({}));
  const message = response.status === 403
    ? "This needs a token with the role auditor or operator."
    : problem.detail ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

function explain(error) {
  return error.status ? error.message : "The server does not answer.";
}

function hideVerdicts() {
  ["report", "outdated", "failure", "progress", "observe"].forEach((id) => { $(id).hidden = true; });
}

function forget() {
  shown = null;
  journalled = null;
  isObservationWanted = false;
  hideVerdicts();
  $("report").removeAttribute("srcdoc");
}

function signOut(reason) {
  sessionStorage.removeItem(KEY);
  forget();
  known = [];
  listed = "";
  ["ranges", "machines", "messages", "failure"].forEach((id) => $(id).replaceChildren());
  $("refusal").textContent = reason;
  refresh();
}

function list(ranges, chosen) {
  const rows = ranges.map(({ range, state, backend, simulation, verification: seen }) => {
    const checks = seen && OBSERVED.includes(state) ? ` · ${seen.verified} of ${seen.verified + seen.diverged + seen.unverified} verified` : "";
    return [range, state, (simulation ? "simulation" : backend) + checks];
  });
  // Left alone while nothing changes, so that a link keeps its focus.
  if (listed === (listed = JSON.stringify([rows, chosen]))) return;
  $("ranges").replaceChildren(...rows.map(([name, state, detail]) => {
    const link = element("a", "", element("b", "", name), element("span", `tag ${state}`, state), element("small", "", detail));
    link.href = `#${name}`;
    link.ariaCurrent = name === chosen;
    return link;
  }));
}

function showProgress(said) {
  const stages = new Map(said.filter((it) => it.instance).map((it) => [it.instance, it.stage]));
  $("machines").replaceChildren(...[...stages].map(([name, stage]) =>
    element("div", "", element("b", "", name), element("span", `tag ${stage}`, stage))));
  $("messages").replaceChildren(...said.filter((it) => it.message).map((it) => element("p", "", it.message)));
}

async function observe(name, of) {
  const mine = (shown = { of, awaited: true, problem: "" });
  try {
    const page = await (await call("POST", `ranges/${name}/report`, "text/html", OBSERVATION_MS)).text();
    if (shown !== mine) return;
    mine.at = new DOMParser().parseFromString(page, "text/html").querySelector("header time").dateTime;
    mine.page = page;
  } catch (error) {
    mine.problem = explain(error);
  }
  mine.awaited = false;
  refresh();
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
  const isShown = Boolean(range && shown?.at);
  const isOld = isShown && isOutdated(range);
  if (!isShown) {
    $("report").hidden = true;
  } else if ($("report").hidden) {
    // Chromium may leave a frame blank that was hidden, and would show its last page meanwhile.
    $("report").replaceWith(Object.assign($("report").cloneNode(), { srcdoc: shown.page, hidden: false }));
  }
  $("report").classList.toggle("old", isOld);
  $("outdated").hidden = !isOld;
  if (isOld) {
    const standing = range.state + (range.entered ? ", and users have had access to it" : "");
    setText("outdated", `This report is out of date. The range is now ${standing}.`);
  }
}

// A screen reader says a live region again each time that it is written.
function setText(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text;
}

// The newest operation of `name`, if it did not succeed. A range whose first apply failed is not
// listed, but has a journal.
async function failureOf(name, range) {
  const last = range?.last_operation;
  if (!name || (range && (!last || last.state === "succeeded"))) return null;
  const of = `${name} ${last?.operation_id} ${last?.state}`;
  if (journalled?.of !== of || !journalled.isFinal) {
    try {
      const [entry] = await (await call("GET", `ranges/${encodeURIComponent(name)}/operations?limit=1`)).json();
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
  const ranges = await (await call("GET", "ranges")).json();
  const range = ranges.find((it) => it.range === name);
  const busy = range?.state === "busy";
  const failure = busy ? null : await failureOf(name, range);
  const said = busy ? await (await call("GET", `ranges/${name}/progress`)).json() : [];
  if (!isCurrent()) return;
  known = ranges;
  list(ranges, name);
  // An observation makes guests try connections, so there is one for each operation and no more.
  // After a failure there is none unasked, since it would turn the range green in every list.
  const of = range && `${name} ${range.last_operation?.operation_id}`;
  if (shown?.of !== of) shown = null;
  const isIdle = Boolean(range) && !busy;
  if (isIdle && (isObservationWanted || (!shown && !failure))) observe(name, of);
  isObservationWanted = false;
  $("name").textContent = range || failure ? name : "";
  setText("status",
    busy ? "An operation is running."
    : shown?.awaited ? "Observing…"
    : range ? ""
    : failure ? "The range does not exist."
    : ranges.length === 0 ? "There is no range that this token may see."
    : name ? "There is no such range now." : "Choose a range.");
  $("observe").hidden = !isIdle || Boolean(shown?.awaited);
  $("progress").hidden = !busy;
  showProgress(said);
  showFailure(failure);
  showReport(isIdle ? range : null);
  setText("problem", shown?.problem ?? "");
}

// With no answer, nothing is known of how any range is now.
function showSilence(error) {
  hideVerdicts();
  list(known.map((it) => ({ ...it, state: "unknown" })), location.hash.slice(1));
  setText("status", "");
  setText("problem", explain(error));
}

// Looks now, and again and again until the next call takes over.
async function refresh() {
  const mine = ++turn;
  const isCurrent = () => mine === turn;
  const signedIn = sessionStorage.getItem(KEY) !== null;
  $("door").hidden = signedIn;
  $("app").hidden = !signedIn;
  while (signedIn && isCurrent()) {
    if (!document.hidden) {
      await look(isCurrent).catch((error) => {
        if (isCurrent()) showSilence(error);
      });
    }
    await new Promise((resume) => setTimeout(resume, POLL_MS));
  }
}

$("door").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = $("token").value.trim();
  $("token").value = "";
  if (!/^[!-~]+$/.test(token)) return signOut("A token has only visible ASCII characters.");
  sessionStorage.setItem(KEY, token);
  refresh();
});
$("leave").addEventListener("click", () => signOut(""));
$("observe").addEventListener("click", () => { isObservationWanted = true; refresh(); });
addEventListener("hashchange", () => { forget(); refresh(); });
refresh();
