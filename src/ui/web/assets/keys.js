// Keyboard shortcuts.

import { all } from "./shared.js";

/** Finds the link beside one in the grid, passing over cells that have none.
 * @param {Element} from @param {string} key */
function neighbour(from, key) {
  const cell = /** @type {HTMLTableCellElement} */ (from.closest("td, th"));
  const rows = /** @type {HTMLTableRowElement[]} */ (all(".grid tbody tr"));
  const across = key === "ArrowLeft" || key === "ArrowRight";
  const cells = across
    ? all("td, th", cell.parentElement ?? cell)
    : rows.flatMap((row) => row.cells[cell.cellIndex] ?? []);
  const links = cells
    .flatMap((own) => (across ? [own === cell ? from : all("a", own)[0]] : all("a", own)))
    .filter(Boolean);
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
  if (isGoing)
    all("nav [data-key]")
      .find((link) => link.dataset.key === key)
      ?.click();
  else if (key === "?") document.querySelector("dialog")?.showModal();
  else if (key === "/") next = document.getElementById("filter");
  else if (key === "j" || key === "k") next = rows[Math.max(0, row + (key === "j" ? 1 : -1))];
  else if (key.startsWith("Arrow") && target.closest(".grid tbody")) next = neighbour(target, key);
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
});
