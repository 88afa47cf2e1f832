// Keeps the page up to date.

import { followLogs } from "./logs.js";
import { morph } from "./morph.js";
import { all, ask, pause } from "./shared.js";

let latestRefresh = 0;
let refreshedAt = performance.now();

export async function refresh() {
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
export async function stayCurrent() {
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

export function countSeconds() {
  for (const clock of all("[data-elapsed]")) {
    const seconds = Number(clock.dataset.elapsed) + Math.floor((performance.now() - refreshedAt) / 1000);
    if (seconds > 0 && seconds < 3600) {
      const parts = [seconds >= 60 && `${Math.floor(seconds / 60)}m`, seconds % 60 > 0 && `${seconds % 60}s`];
      clock.textContent = parts.filter(Boolean).join(" ");
    }
  }
}
