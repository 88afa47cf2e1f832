// Keeps a page up to date, follows logs, sends forms in place and adds keys. Pages work without it.
// Text from the daemon only ever becomes text nodes, or nodes that the daemon has rendered.

/** The most characters of one log that a page holds. */
const MOST_LOG = 1 << 20;
const root = document.documentElement;

/** @param {number} milliseconds */
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @param {string} selector @param {ParentNode} within @returns {HTMLElement[]} */
const all = (selector, within = document) => [...within.querySelectorAll(selector)].map((found) => /** @type {HTMLElement} */ (found));

/** A login that has ended leads to the login page, and from there back here.
 * @param {string} url @param {RequestInit} options */
async function ask(url, options = {}) {
  const response = await fetch(url, { ...options, headers: { "x-belay-script": "1" } });
  if (response.status === 401) location.reload();
  return response;
}

/** Storage may be turned off. @param {() => Storage} store @param {string} key @param {string} [value] */
function remembered(store, key, value) {
  try {
    const old = store().getItem(key);
    if (value !== undefined) store().setItem(key, value);
    return old;
  } catch {
    return null;
  }
}

// Live updates

/** Makes `old` like `next` in place, so that focus, selection, scrolling and what has been typed all stay.
 * @param {Node} old @param {Node} next */
function morph(old, next) {
  if (!(old instanceof Element && next instanceof Element)) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  // The daemon opens a step once, when it starts or fails. Only the reader closes one.
  const opens = next.hasAttribute("open") && !old.hasAttribute("data-opened");
  if (opens) for (const name of ["open", "data-opened"]) old.setAttribute(name, "");
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (["open", "data-opened"].includes(name) || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  /** @param {Node} node */
  const key = (node) => `${node.nodeName} ${node instanceof Element ? node.id : ""}`;
  const wanted = new Set([...next.children].map(key));
  for (const child of [...old.children]) if (child.id && !wanted.has(key(child))) child.remove();
  let cursor = old.firstChild;
  for (const child of [...next.childNodes]) {
    const named = child instanceof Element && child.id ? [...old.children].find((own) => key(own) === key(child)) : null;
    const match = named ?? (cursor && key(cursor) === key(child) ? cursor : null);
    if (!match) {
      old.insertBefore(child, cursor);
      continue;
    }
    while (cursor && cursor !== match && !(cursor instanceof Element && cursor.id)) cursor = drop(cursor);
    if (match === cursor) cursor = cursor.nextSibling;
    else old.insertBefore(match, cursor);
    morph(match, child);
  }
  while (cursor) cursor = drop(cursor);
}

/** @param {ChildNode} node */
function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

let latestRefresh = 0;
let refreshedAt = performance.now();

async function refresh() {
  const turn = ++latestRefresh;
  const response = await ask(location.href);
  const text = await response.text();
  if (turn !== latestRefresh) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  const generation = page.body.dataset.generation;
  if (!generation && response.status >= 500) throw new Error(`status ${response.status}`);
  if (!generation) return;
  // The daemon has been upgraded.
  if (all("script", page)[0]?.getAttribute("src") !== all("script")[0]?.getAttribute("src")) return location.reload();
  for (const id of ["top", "content"]) {
    const [old, next] = [document, page].map((within) => within.getElementById(id));
    if (old && next) morph(old, next);
  }
  [document.title, document.body.dataset.generation, refreshedAt] = [page.title, generation, performance.now()];
  for (const step of all("details[open]:not([data-opened])")) step.dataset.opened = "";
  followLogs();
}

/** A browser has few connections for each host, so a tab that is hidden holds none, and looks only now and then. */
async function stayCurrent() {
  let waiting = new AbortController();
  document.addEventListener("visibilitychange", () => waiting.abort());
  for (;;) {
    waiting = new AbortController();
    const woken = new Promise((resolve) => waiting.signal.addEventListener("abort", resolve));
    const sampling = all("[data-sampling]").length > 0;
    let [start, answers] = [performance.now(), true];
    try {
      if (document.hidden || sampling) await Promise.race([woken, pause(document.hidden ? 30_000 : 1000)]);
      else await ask(`/changes?after=${document.body.dataset.generation}`, { signal: waiting.signal }).catch(() => {});
      start = performance.now();
      await refresh();
    } catch {
      answers = false;
    }
    for (const notice of all("#offline")) notice.hidden = answers;
    // However busy the daemon is, a page takes no more than a fifth of its time.
    await pause(answers ? Math.min(10_000, Math.max(250, 4 * (performance.now() - start))) : 2000);
  }
}

function countSeconds() {
  for (const clock of all("[data-elapsed]")) {
    const seconds = Number(clock.dataset.elapsed) + Math.floor((performance.now() - refreshedAt) / 1000);
    if (seconds > 0 && seconds < 3600) {
      const parts = [seconds >= 60 && `${Math.floor(seconds / 60)}m`, seconds % 60 > 0 && `${seconds % 60}s`];
      clock.textContent = parts.filter(Boolean).join(" ");
    }
  }
}

// Logs

/** The parts of a log that are on the page, in order.
 * @typedef {{parts: {start: number, node: Text}[], end: number, busy: boolean, whole: boolean}} Shown */
/** @type {WeakMap<HTMLElement, Shown>} */
const logs = new WeakMap();

/** @param {HTMLElement} log @param {boolean} earlier */
async function readLog(log, earlier) {
  const shown = logs.get(log) ?? { parts: [], end: 0, busy: false, whole: false };
  const [pre] = all("pre", log);
  if (!pre || shown.busy || (shown.whole && !earlier && !("live" in log.dataset))) return;
  logs.set(log, shown);
  const atEnd = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 24;
  // Whoever has scrolled back is reading, and the text stays still for them.
  if (!earlier && !atEnd) return;
  shown.busy = true;
  try {
    const whole = !("live" in log.dataset);
    const response = await ask(`${log.dataset.log}?${earlier ? `before=${shown.parts[0]?.start}` : `from=${shown.end}`}`);
    if (!response.ok) return;
    const [start = 0, end = 0] = (response.headers.get("x-range") ?? "").split("-").map(Number);
    const part = { start, node: new Text(await response.text()) };
    const fromBottom = pre.scrollHeight - pre.scrollTop;
    if (earlier) {
      pre.prepend(part.node);
      shown.parts.unshift(part);
      pre.scrollTop = pre.scrollHeight - fromBottom;
    } else if (end > start) {
      if (start !== shown.end) for (const old of shown.parts.splice(0)) old.node.remove();
      pre.append(part.node);
      shown.parts.push(part);
      shown.end = end;
    }
    while (shown.parts.length > 1 && shown.end - (shown.parts[0]?.start ?? 0) > MOST_LOG) {
      const old = earlier ? shown.parts.pop() : shown.parts.shift();
      old?.node.remove();
      if (earlier && old) shown.end = old.start;
    }
    if (!earlier) pre.scrollTop = pre.scrollHeight;
    shown.whole = whole && !earlier;
    pre.classList.add("read");
    for (const button of all("[data-earlier]", log)) button.hidden = !shown.parts[0]?.start;
  } catch {
    // The next round tries again.
  } finally {
    shown.busy = false;
  }
}

function followLogs() {
  if (!document.hidden) for (const log of all("details[open] > [data-log]")) readLog(log, false);
}

// Forms

let toastTimer = 0;

/** @param {string} message @param {boolean} fine */
function toast(message, fine) {
  for (const box of all("#toast")) {
    [box.textContent, box.className] = [message.replaceAll("`", ""), fine ? "good" : "bad"];
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => box.replaceChildren(), fine ? 6000 : 15_000);
  }
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} button */
function fieldsOf(form, button) {
  return new URLSearchParams([...new FormData(form, button)].map(([name, value]) => [name, String(value)]).filter(([, value]) => value));
}

let sending = false;

/** @param {HTMLFormElement} form @param {HTMLElement | null} button */
async function send(form, button) {
  if (sending) return;
  sending = true;
  try {
    const url = button?.getAttribute("formaction") ?? form.action;
    const response = await ask(url, { method: "POST", body: fieldsOf(form, button) });
    /** @type {{message: string, next?: string}} */
    const { message, next } = await response.json();
    if (next && new URL(next, location.href).pathname !== location.pathname) {
      remembered(() => sessionStorage, "toast", message);
      return location.assign(next);
    }
    toast(message, response.ok);
    if (response.ok) form.closest("details.menu")?.removeAttribute("open");
    await refresh();
  } catch {
    toast("The daemon did not answer. Look at the page before you try again.", false);
  } finally {
    sending = false;
  }
}

/** @param {HTMLFormElement} form */
function filter(form) {
  history.replaceState(null, "", `${form.action}?${fieldsOf(form, null)}`.replace(/\?$/, ""));
  refresh().catch(() => {});
}

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.matches("[data-filter]")) filter(form);
  else if (form.matches("[action^='/do/']")) send(form, event.submitter);
  else return;
  event.preventDefault();
});

let typing = 0;

document.addEventListener("input", (event) => {
  const form = /** @type {HTMLInputElement} */ (event.target).form;
  clearTimeout(typing);
  if (form?.matches("[data-filter]")) typing = setTimeout(() => filter(form), 120);
});

document.addEventListener("toggle", followLogs, true);

document.addEventListener("click", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  for (const menu of all("details.menu[open]")) if (!menu.contains(target)) menu.removeAttribute("open");
  const log = target.closest("[data-earlier]")?.closest("[data-log]");
  if (log instanceof HTMLElement) readLog(log, true);
  if (target.matches("[data-keys]")) document.querySelector("dialog")?.showModal();
  if (target.matches("button[data-theme]")) {
    root.dataset.theme = target.dataset.theme;
    remembered(() => localStorage, "theme", root.dataset.theme);
  }
});

// Keys

/** Finds the link beside one in the grid, passing over cells that have none.
 * @param {Element} from @param {string} key */
function neighbour(from, key) {
  const cell = /** @type {HTMLTableCellElement} */ (from.closest("td, th"));
  const rows = /** @type {HTMLTableRowElement[]} */ (all(".grid tbody tr"));
  const across = key === "ArrowLeft" || key === "ArrowRight";
  const cells = across ? all("td, th", cell.parentElement ?? cell) : rows.flatMap((row) => row.cells[cell.cellIndex] ?? []);
  const links = cells.flatMap((own) => (across ? [own === cell ? from : all("a", own)[0]] : all("a", own))).filter(Boolean);
  return links[links.indexOf(from) + (key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1)];
}

let goingAt = Number.NEGATIVE_INFINITY;

document.addEventListener("keydown", (event) => {
  const [target, key] = [/** @type {HTMLElement} */ (event.target), event.key];
  if (key === "Escape") {
    target.closest("details.menu")?.querySelector("summary")?.focus();
    for (const menu of all("details.menu[open]")) menu.removeAttribute("open");
    if (target.id === "filter") target.blur();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input, select, textarea")) return;
  const isGoing = event.timeStamp - goingAt < 1500;
  goingAt = key === "g" ? event.timeStamp : Number.NEGATIVE_INFINITY;
  const rows = all("[data-row]");
  const row = rows.findIndex((own) => own === target || own.closest("tr")?.contains(target));
  /** @type {Element | null | undefined} */
  let next;
  if (isGoing) all("nav [data-key]").find((link) => link.dataset.key === key)?.click();
  else if (key === "?") document.querySelector("dialog")?.showModal();
  else if (key === "/") next = document.getElementById("filter");
  else if (key === "j" || key === "k") next = rows[Math.max(0, row + (key === "j" ? 1 : -1))];
  else if (key.startsWith("Arrow") && target.closest(".grid tbody")) next = neighbour(target, key);
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
});

// This runs before the page is drawn, so it never flashes in the other theme.
root.dataset.theme = remembered(() => localStorage, "theme") ?? "auto";

document.addEventListener("DOMContentLoaded", () => {
  if (!document.body.dataset.generation) return;
  const message = remembered(() => sessionStorage, "toast", "");
  if (message) toast(message, true);
  for (const step of all("details[open]")) step.dataset.opened = "";
  setInterval(countSeconds, 1000);
  setInterval(followLogs, 700);
  followLogs();
  stayCurrent();
});
