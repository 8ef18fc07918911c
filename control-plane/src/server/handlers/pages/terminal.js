// A terminal for each of some machines, with a button to choose among them.
import { API, button, element, setText } from "./common.js";

const LEAVE_HINT = "F6 moves the focus out of the terminal.";
const NO_XTERM = "This server was started without xterm.js, so it cannot show a terminal. Tell whoever runs it.";
const NOT_OPENED = "The terminal could not be opened. The server may be away, or too many may be open on this machine.";
// What a phone's keyboard lacks.
const KEYS = { Esc: "\x1b", Tab: "\t", "^C": "\x03", "^D": "\x04", "←": "\x1b[D", "↑": "\x1b[A", "↓": "\x1b[B", "→": "\x1b[C" };
// The server's limit on a message is 64 KiB, and each byte may be sent as two.
const PIECE = 16_384;
// A tab in the background draws so slowly that a flood would fill its memory.
const MOST_UNDRAWN = 8 << 20;

let loading;

function loadXterm() {
  loading ??= new Promise((loaded, failed) => {
    const style = Object.assign(document.createElement("link"), { rel: "stylesheet", onload: loaded, onerror: failed });
    style.href = new URL("xterm.css", import.meta.url);
    document.head.append(style);
  }).then(() => Promise.all([import("./xterm.mjs"), import("./addon-fit.mjs")]));
  return loading;
}

const bytesOf = (text) => Uint8Array.from(text, (character) => character.charCodeAt(0));

// One shell. It stays on the screen when it has ended, and Enter starts another.
class Shell {
  constructor([{ Terminal }, { FitAddon }], screen, url, token, changed) {
    Object.assign(this, { screen, url, token, changed, undrawn: 0 });
    this.terminal = new Terminal({ fontSize: innerWidth < 700 ? 12 : 14, scrollback: 5000 });
    this.fit = new FitAddon();
    this.terminal.loadAddon(this.fit);
    this.terminal.open(screen.firstChild);
    this.terminal.onData((keys) => this.type(new TextEncoder().encode(keys)));
    this.terminal.onBinary((keys) => this.type(bytesOf(keys)));
    this.terminal.onResize(() => this.sendSize());
    this.observer = new ResizeObserver(() => screen.hidden || this.fit.fit());
    this.observer.observe(screen);
    this.fit.fit();
    this.connect();
  }

  connect() {
    const url = new URL(this.url);
    url.protocol = url.protocol.replace("http", "ws");
    url.searchParams.set("rows", this.terminal.rows);
    url.searchParams.set("columns", this.terminal.cols);
    const socket = new WebSocket(url, ["plumbline.terminal", `bearer.${this.token}`]);
    Object.assign(this, { socket, ending: null, waiting: [] });
    let ending = NOT_OPENED;
    socket.onopen = () => {
      ending = "The connection was lost.";
      this.waiting.splice(0).forEach((bytes) => socket.send(bytes));
    };
    socket.onmessage = ({ data }) => {
      const { stdout, stderr, exit, failed } = JSON.parse(data);
      if (exit !== undefined) ending = `The shell has ended with status ${exit}.`;
      else if (failed) ending = `The terminal has ended: ${failed.diagnostics.map((it) => it.message).join("; ")}.`;
      else this.draw(bytesOf(atob(stdout ?? stderr)));
    };
    socket.onclose = () => {
      this.ending = `${ending} Press Enter in it to start a new one.`;
      this.changed();
    };
    this.changed();
  }

  reconnect() {
    if (!this.ending) return;
    // A program that was cut off may have left the mouse or the other screen on.
    this.terminal.reset();
    this.connect();
  }

  draw(bytes) {
    if (this.undrawn > MOST_UNDRAWN) {
      this.hasSkipped = true;
      return;
    }
    if (this.hasSkipped) this.terminal.write("\r\n[some output came too fast to be shown]\r\n");
    this.hasSkipped = false;
    this.undrawn += bytes.length;
    this.terminal.write(bytes, () => { this.undrawn -= bytes.length; });
  }

  send(bytes) {
    if (this.socket.readyState === WebSocket.CONNECTING) this.waiting.push(new Uint8Array(bytes));
    if (this.socket.readyState === WebSocket.OPEN) this.socket.send(new Uint8Array(bytes));
  }

  type(bytes) {
    if (this.ending) {
      if (bytes[0] === 13) this.reconnect();
      return;
    }
    for (let at = 0; at < bytes.length; at += PIECE) {
      this.send([...bytes.subarray(at, at + PIECE)].flatMap((byte) => (byte === 255 ? [255, 0] : [byte])));
    }
  }

  sendSize() {
    const { rows, cols } = this.terminal;
    this.send([255, 1, rows >> 8, rows & 255, cols >> 8, cols & 255]);
  }

  close() {
    this.socket.onclose = null;
    this.socket.close();
    this.observer.disconnect();
    this.terminal.dispose();
  }
}

export class Terminals {
  // `user` may be null. Each machine's shell starts when it is first chosen.
  constructor(parent, { token, range, instances, user }) {
    Object.assign(this, { parent, token, range, user, shells: new Map() });
    this.buttons = new Map(instances.map((name) => [name, button(name, () => this.choose(name))]));
    this.status = Object.assign(element("span", ""), { role: "status" });
    const keys = Object.entries(KEYS).map(([label, sent]) => button(label, () => this.press(sent)));
    this.keys = element("div", "bar keys", ...keys);
    parent.replaceChildren(element("div", "bar", ...this.buttons.values(), this.status), this.keys);
    this.choose(instances[0]);
  }

  async choose(name) {
    this.chosen = name;
    this.buttons.forEach((each, its) => { each.ariaPressed = its === name; });
    const xterm = await loadXterm().catch(() => setText(this.status, NO_XTERM));
    if (!xterm || this.chosen !== name) return;
    this.shells.forEach((shell, its) => { shell.screen.hidden = its !== name; });
    if (!this.shells.has(name)) this.shells.set(name, this.open(xterm, name));
    this.showStatus();
    this.shells.get(name).terminal.focus();
  }

  open(xterm, name) {
    const screen = element("div", "screen", element("div", ""));
    this.keys.before(screen);
    const url = new URL(`ranges/${this.range}/instances/${name}/terminal`, API);
    if (this.user) url.searchParams.set("user", this.user);
    const shell = new Shell(xterm, screen, url, this.token, () => this.showStatus());
    shell.terminal.textarea.ariaLabel = `Terminal on ${name}. ${LEAVE_HINT}`;
    // Tab and Escape belong to the shell, so another key must lead out.
    shell.terminal.attachCustomKeyEventHandler((event) => {
      if (event.key !== "F6" || event.shiftKey) return true;
      event.preventDefault();
      this.buttons.get(name).focus();
      return false;
    });
    return shell;
  }

  press(keys) {
    const { terminal } = this.shells.get(this.chosen) ?? {};
    terminal?.input(keys);
    terminal?.focus();
  }

  showStatus() {
    setText(this.status, this.shells.get(this.chosen)?.ending ?? LEAVE_HINT);
  }

  // Starts a new shell in place of each that has ended.
  reconnect() {
    this.shells.forEach((shell) => shell.reconnect());
  }

  close() {
    this.chosen = null;
    this.shells.forEach((shell) => shell.close());
    this.parent.replaceChildren();
  }
}
