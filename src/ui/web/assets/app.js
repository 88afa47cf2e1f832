// Starts the other scripts on a page that has a login. Pages work without any of them.

import "./keys.js";
import { ignoreClicksBriefly, toast } from "./forms.js";
import { countSeconds, stayCurrent } from "./live.js";
import { followLogs } from "./logs.js";
import { all, remembered } from "./shared.js";

document.addEventListener("click", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  for (const menu of all("details.menu[open]")) if (!menu.contains(target)) menu.removeAttribute("open");
  if (target.matches("[data-close], details.menu")) {
    target.closest("details")?.removeAttribute("open");
    target.closest("details")?.querySelector("summary")?.focus();
  }
  if (target.matches("[data-keys]")) document.querySelector("dialog")?.showModal();
  if (target.matches("button[data-theme]")) {
    document.documentElement.dataset.theme = target.dataset.theme;
    remembered(() => localStorage, "theme", target.dataset.theme);
  }
});

const message = remembered(() => sessionStorage, "toast", "");
if (message) {
  toast(message, true);
  ignoreClicksBriefly();
}
// A page that has made a choice of its own keeps to it when it is fetched again.
for (const choice of all("[data-address]")) history.replaceState(null, "", choice.dataset.address);
for (const step of all("details[open]")) step.dataset.opened = "";
setInterval(countSeconds, 1000);
setInterval(followLogs, 700);
followLogs();
stayCurrent();
