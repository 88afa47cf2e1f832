// What the other scripts share.

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** @param {string} selector @param {ParentNode} within @returns {HTMLElement[]} */
export const all = (selector, within = document) =>
  [...within.querySelectorAll(selector)].map((found) => /** @type {HTMLElement} */ (found));

/** A login that has ended leads to the login page, and from there back here.
 * @param {string} url @param {RequestInit} options */
export async function ask(url, options = {}) {
  const response = await fetch(url, { ...options, headers: { "x-belay-script": "1" } });
  if (response.status === 401) location.reload();
  return response;
}

/** Storage may be turned off. @param {() => Storage} store @param {string} key @param {string} [value] */
export function remembered(store, key, value) {
  try {
    const old = store().getItem(key);
    if (value !== undefined) store().setItem(key, value);
    return old;
  } catch {
    return null;
  }
}
