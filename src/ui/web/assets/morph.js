// Changes a page into a newer copy of itself.

/** Makes `old` like `next` in place, so that focus, selection, scrolling and what has been typed all stay.
 * @param {Node} old @param {Node} next */
export function morph(old, next) {
  if (!(old instanceof Element && next instanceof Element)) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return;
  }
  // An open question stays as it was asked, so what is confirmed is what was read.
  if (old.matches("[data-keep], details.menu[open]")) return;
  // The daemon opens a step once, when it starts or fails. Only the reader closes one.
  const opens = next.hasAttribute("open") && !old.hasAttribute("data-opened");
  if (opens) for (const name of ["open", "data-opened"]) old.setAttribute(name, "");
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (["open", "data-opened", "tabindex"].includes(name) || old.getAttribute(name) === value) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  /** @param {Node} node */
  const key = (node) => `${node.nodeName} ${node instanceof Element ? node.id || `.${node.classList[0]}` : ""}`;
  /** How many more nodes of each key there are than there should be. @type {Map<string, number>} */
  const surplus = new Map();
  /** @param {Node} node @param {number} by */
  const count = (node, by) => surplus.set(key(node), (surplus.get(key(node)) ?? 0) + by);
  /** @param {Node} node */
  const isSpare = (node) => (surplus.get(key(node)) ?? 0) > 0;
  for (const child of old.childNodes) count(child, 1);
  for (const child of next.childNodes) count(child, -1);
  for (const child of [...old.children]) if (child.id && isSpare(child)) child.remove();
  let cursor = old.firstChild;
  for (const child of [...next.childNodes]) {
    while (cursor && key(cursor) !== key(child) && isSpare(cursor)) {
      count(cursor, -1);
      cursor = drop(cursor);
    }
    const named =
      child instanceof Element && child.id ? [...old.children].find((own) => key(own) === key(child)) : null;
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
