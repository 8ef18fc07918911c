// A participant's page: their briefing, and a terminal on each of their machines.
import { $, OPERATION_MS, byName, element, explain, poller, request, setTag, setText } from "./common.js";
import { Terminals } from "./terminal.js";

const POLL_MS = 2_000;
const KEY = "plumbline-seat";
const REMARKS = {
  busy: "Your machines are being reset, started or stopped.",
  stopped: "Your machines are switched off. Your work is kept.",
  unavailable: "Your machines are not there now. Ask your teacher.",
};

// A fragment never reaches the server. It leaves the address bar too, which others in a room can read.
if (location.hash) {
  sessionStorage.setItem(KEY, location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}
const token = sessionStorage.getItem(KEY) ?? "";

let seat = null;
let terminals = null;
let wasRunning = true;
let resetProblem = "";

function refuse(reason) {
  terminals?.close();
  document.title = "plumbline";
  $("app").remove();
  $("refused").hidden = false;
  $("refused").textContent = reason;
}

function showBriefing(sections) {
  $("briefing").hidden = sections.length === 0;
  $("sections").replaceChildren(...sections.flatMap(({ heading, items }) =>
    [element("h3", "", heading), ...items.map((item) => element("p", "", item.trim()))]));
}

async function look(isCurrent) {
  const now = await (await request(token, "GET", "participation")).json();
  if (!isCurrent()) return;
  if (JSON.stringify(now.briefing) !== JSON.stringify(seat?.briefing)) showBriefing(now.briefing);
  seat = now;
  const isRunning = seat.state === "running";
  const end = seat.expires_at ? `This link works until ${new Date(seat.expires_at).toLocaleString()}.` : "";
  document.title = `${seat.name} · plumbline`;
  $("app").hidden = false;
  setText($("name"), seat.name);
  setTag($("state"), seat.state);
  setText($("status"), REMARKS[seat.state] ?? end);
  setText($("problem"), resetProblem);
  $("reset").hidden = !seat.may_reset;
  $("reset").ariaDisabled = !isRunning;
  if (isRunning && !wasRunning) terminals?.reconnect();
  if (isRunning) terminals ??= new Terminals($("terminals"), { ...seat, token, instances: seat.instances.sort(byName) });
  wasRunning = isRunning;
}

function fail(error) {
  if (error.status === 401) return refuse("This link has expired or was revoked. Ask your teacher for a new one.");
  if (error.status === 403) return refuse("This is not a participant's link.");
  wasRunning = false;
  $("app").hidden = false;
  setTag($("state"), "unknown");
  setText($("problem"), explain(error));
}

async function reset() {
  if ($("reset").ariaDisabled === "true" || !confirm("Reset your machines? Your work in them will be lost.")) return;
  resetProblem = "";
  const resetting = request(token, "POST", `ranges/${seat.range}/participation/reset`, { patience: OPERATION_MS });
  await resetting.catch((error) => { resetProblem = explain(error); });
  wasRunning = false;
  refresh();
}

const refresh = poller(POLL_MS, () => $("refused").hidden, look, fail);
$("reset").addEventListener("click", reset);
addEventListener("hashchange", () => location.reload());
if (/^\w+$/.test(token)) refresh();
else refuse("Open the whole link that your teacher gave you, with the part after #.");
