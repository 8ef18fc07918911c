// Lists the ranges, follows the chosen one's work, and shows its report. What the server sends is
// only ever set as text, but for the report, which goes into a frame that can run nothing.
"use strict";

const POLL_MS = 700;
const KEY = "plumbline-token";
const $ = (id) => document.getElementById(id);

// The report that is shown or awaited: what it is of, and the problem if it failed.
let shown = null;
let listed = "";
let turn = 0;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

async function call(method, path, accept = "application/json") {
  const token = sessionStorage.getItem(KEY);
  const response = await fetch(path, { method, headers: { accept, authorization: `Bearer ${token}` } });
  if (response.ok) return response;
  if (response.status === 401 && token === sessionStorage.getItem(KEY)) {
    signOut("The server does not take this token.");
  }
  if (response.status === 403) throw new Error("This needs a token with the role auditor or operator.");
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server answered ${response.status}.`);
}

function forget() {
  shown = null;
  $("report").hidden = true;
  $("report").removeAttribute("srcdoc");
}

function signOut(reason) {
  sessionStorage.removeItem(KEY);
  forget();
  listed = "";
  ["ranges", "machines", "messages"].forEach((id) => $(id).replaceChildren());
  $("refusal").textContent = reason;
  refresh();
}

function list(ranges, chosen) {
  const rows = ranges.map(({ range, state, backend, simulation, verification: seen }) => {
    const checks = seen ? ` · ${seen.verified} of ${seen.verified + seen.diverged + seen.unverified} verified` : "";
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
  forget();
  const mine = (shown = { of, awaited: true, problem: "" });
  try {
    const page = await (await call("POST", `ranges/${name}/report`, "text/html")).text();
    if (shown !== mine) return;
    $("report").hidden = false;
    $("report").srcdoc = page;
  } catch (error) {
    mine.problem = error.message;
  }
  mine.awaited = false;
  refresh();
}

async function look(isCurrent) {
  const name = location.hash.slice(1);
  const ranges = await (await call("GET", "ranges")).json();
  const range = ranges.find((it) => it.range === name);
  const busy = range?.state === "busy";
  if (!isCurrent()) return;
  list(ranges, name);
  if (!range || busy) {
    forget();
  } else {
    // An observation makes guests try connections, so there is one for each operation and no more.
    const of = `${name} ${range.last_operation?.operation_id}`;
    if (shown?.of !== of) observe(name, of);
  }
  $("name").textContent = range ? name : "";
  $("status").textContent =
    busy ? "An operation is running."
    : range ? (shown.awaited ? "Observing…" : "")
    : ranges.length === 0 ? "There is no range that this token may see."
    : name ? "There is no such range now." : "Choose a range.";
  $("observe").hidden = !shown || shown.awaited;
  $("progress").hidden = !busy;
  const said = busy ? await (await call("GET", `ranges/${name}/progress`)).json() : [];
  if (!isCurrent()) return;
  showProgress(said);
  $("problem").textContent = shown?.problem ?? "";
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
        if (!isCurrent()) return;
        $("problem").textContent = error instanceof TypeError ? "The server does not answer." : error.message;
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
$("observe").addEventListener("click", () => { forget(); refresh(); });
addEventListener("hashchange", () => { forget(); refresh(); });
refresh();
