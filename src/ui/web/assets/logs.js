// Shows the end of each log that is open, and follows it. Its text only ever becomes text nodes.

import { all, ask } from "./shared.js";

/** The most bytes of one log that a page holds. */
const MOST_LOG = 1 << 20;

/** The parts of a log that are on the page, in order, and the last read that has been asked for.
 * @typedef {{parts: {start: number, node: Text}[], end: number, whole: boolean, reading?: Promise<void>}} Shown */
/** @type {WeakMap<HTMLElement, Shown>} */
const logs = new WeakMap();

/** Reads take turns, so a click during a slow one is not lost.
 * @param {HTMLElement} log @param {boolean} earlier */
function queueRead(log, earlier) {
  const shown = logs.get(log) ?? { parts: [], end: 0, whole: false };
  logs.set(log, shown);
  const reading = Promise.resolve(shown.reading)
    .then(() => readLog(log, shown, earlier))
    .finally(() => {
      if (shown.reading === reading) delete shown.reading;
    });
  shown.reading = reading;
}

/** @param {HTMLElement} log @param {Shown} shown @param {boolean} earlier */
async function readLog(log, shown, earlier) {
  const [pre] = all("pre", log);
  if (!pre || (earlier ? !shown.parts[0]?.start : shown.whole && !("live" in log.dataset))) return;
  const atEnd = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 24;
  // Whoever has scrolled back is reading: lines are added below for as long as none has to go from above.
  const isReading = !earlier && !atEnd;
  const [newer] = all("[data-newer]", log);
  if (isReading && !newer?.hidden) return;
  try {
    const whole = !("live" in log.dataset);
    const response = await ask(
      `${log.dataset.log}?${earlier ? `before=${shown.parts[0]?.start}` : `from=${shown.end}`}`,
    );
    if (!response.ok) return;
    const [start = 0, end = 0] = (response.headers.get("x-range") ?? "").split("-").map(Number);
    const part = { start, node: new Text(await response.text()) };
    const height = pre.scrollHeight;
    const isHeldBack =
      isReading && end > start && (start !== shown.end || end - (shown.parts[0]?.start ?? 0) > MOST_LOG);
    if (newer && !earlier) newer.hidden = !isHeldBack;
    if (isHeldBack) return;
    if (earlier) {
      pre.prepend(part.node);
      shown.parts.unshift(part);
      pre.scrollTop = pre.scrollHeight - height - pre.clientHeight / 2;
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
    if (!earlier && !isReading) pre.scrollTop = pre.scrollHeight;
    shown.whole = whole && !earlier;
    pre.toggleAttribute("data-read", true);
    for (const button of all("[data-earlier]", log)) button.hidden = !shown.parts[0]?.start;
  } catch {
    // The next round tries again.
  }
}

export function followLogs() {
  if (document.hidden) return;
  for (const log of all("details[open] > [data-log]")) if (!logs.get(log)?.reading) queueRead(log, false);
}

document.addEventListener("toggle", followLogs, true);

document.addEventListener("click", (event) => {
  const button = /** @type {HTMLElement} */ (event.target).closest("[data-earlier], [data-newer]");
  const log = button?.closest("[data-log]");
  if (!button || !(log instanceof HTMLElement)) return;
  const earlier = button.matches("[data-earlier]");
  if (!earlier) for (const pre of all("pre", log)) pre.scrollTop = pre.scrollHeight;
  queueRead(log, earlier);
});
