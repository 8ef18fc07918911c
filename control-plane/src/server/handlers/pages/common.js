// What all pages share: calls to the server, signing in, and polling. What the server sends is only
// ever set as text.

const ANSWER_MS = 8_000;
// Guests that are slow, or gone, make an operation or an observation take minutes.
export const OPERATION_MS = 30 * 60_000;
const KEY = "plumbline-token";

// A proxy may serve everything under a path of its own.
export const API = new URL("..", import.meta.url);
export const $ = (id) => document.getElementById(id);
export const byName = new Intl.Collator(undefined, { numeric: true }).compare;

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function button(label, act) {
  const made = element("button", "", label);
  // A button that is really disabled would drop the focus.
  made.addEventListener("click", () => made.ariaDisabled === "true" || act());
  return made;
}

// A screen reader says a live region again each time that it is written.
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

export function setTag(target, state) {
  target.className = `tag ${state}`;
  setText(target, state);
}

// An error has the answer's `status`, if there was an answer.
export async function request(token, method, path, { accept = "application/json", patience = ANSWER_MS } = {}) {
  const headers = { accept, authorization: `Bearer ${token}` };
  const response = await fetch(new URL(path, API), { method, headers, signal: AbortSignal.timeout(patience) });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.detail ?? `The server answered ${response.status}.`), { status: response.status });
}

export function explain(error) {
  return error.status ? error.message : "The server does not answer.";
}

// Returns a function that has `look` called now, and again and again until its next call takes over.
// `look` is told whether it is still wanted, and `fail` hears of its errors.
export function poller(pauseMs, isWanted, look, fail) {
  let turn = 0;
  return async () => {
    const mine = ++turn;
    const isCurrent = () => mine === turn && isWanted();
    while (isCurrent()) {
      if (!document.hidden) await look(isCurrent).catch((error) => isCurrent() && fail(error));
      await new Promise((resume) => setTimeout(resume, pauseMs));
    }
  };
}

const SIGN_IN = `<form id="sign-in" hidden>
  <h1>plumbline</h1>
  <p>Give a token with the role <code>auditor</code> or <code>operator</code>. It is kept until this tab is closed.</p>
  <label>Token <input id="token" type="password" autocomplete="off" required></label>
  <button>Sign in</button>
  <p id="refusal" role="alert"></p>
</form>`;

// The form that asks for a token. `changed` is called after each signing in or out.
export class Session {
  constructor(changed) {
    this.changed = changed;
    document.body.insertAdjacentHTML("afterbegin", SIGN_IN);
    $("sign-in").addEventListener("submit", (event) => {
      event.preventDefault();
      const token = $("token").value.trim();
      $("token").value = "";
      if (!/^[!-~]+$/.test(token)) return this.signOut("A token has only visible ASCII characters.");
      sessionStorage.setItem(KEY, token);
      this.show();
      $("leave").focus();
    });
    $("leave").addEventListener("click", () => {
      history.replaceState(null, "", location.pathname);
      this.signOut("");
    });
  }

  get token() {
    return sessionStorage.getItem(KEY);
  }

  show() {
    $("sign-in").hidden = this.token !== null;
    $("app").hidden = this.token === null;
    this.changed();
    if (this.token === null) $("token").focus();
  }

  signOut(reason) {
    sessionStorage.clear();
    document.title = "plumbline";
    $("refusal").textContent = reason;
    this.show();
  }

  async call(method, path, options) {
    const { token } = this;
    try {
      return await request(token, method, path, options);
    } catch (error) {
      if (error.status === 401 && token === this.token) this.signOut("The server does not take this token.");
      if (error.status === 403) error.message = "This needs a token with the role auditor or operator.";
      throw error;
    }
  }
}
