// Sends forms and applies filters without leaving the page.

import { refresh } from "./live.js";
import { all, ask, remembered } from "./shared.js";

let toastTimer = 0;

/** @param {string} message @param {boolean} fine */
export function toast(message, fine) {
  for (const box of all("#toast")) {
    [box.textContent, box.className] = [message.replaceAll("`", ""), fine ? "good" : "bad"];
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => box.replaceChildren(), fine ? 6000 : 15_000);
  }
}

/** @param {HTMLFormElement} form @param {HTMLElement | null} button */
function fieldsOf(form, button) {
  return new URLSearchParams(
    [...new FormData(form, button)].map(([name, value]) => [name, String(value)]).filter(([, value]) => value),
  );
}

let sending = false;

/** After an action, another target's button may move under the pointer. It takes no click until that can be seen. */
export function ignoreClicksBriefly() {
  document.body.dataset.settling = "";
  setTimeout(() => delete document.body.dataset.settling, 700);
}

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
    const card = form.closest("article, section");
    await refresh();
    if (response.ok) ignoreClicksBriefly();
    // The button has gone, and the keyboard goes on from where it was.
    const place = card?.isConnected ? card : document.getElementById("content");
    if (!document.activeElement?.checkVisibility() || document.activeElement === document.body) {
      place?.setAttribute("tabindex", "-1");
      if (place instanceof HTMLElement) place.focus({ preventScroll: true });
    }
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

// The second click of a double click is never a second decision, however long the system lets it take.
document.addEventListener("click", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.detail > 1 && target.closest("form[action^='/do/'] button")) event.preventDefault();
});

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
