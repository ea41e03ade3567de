// The boxes above the diffs.
import { button, h, number } from "./dom.js";
import { state } from "./state.js";

/** @param {string} classes @param {string} title @param {...(Child | Child[])} body */
export const panel = (classes, title, ...body) => h(`section.panel${classes}`, { "aria-label": title }, h("h2", {}, title), ...body);

/**
 * The first few, and a button for the rest.
 * @template T @param {string} name of the list @param {T[]} items @param {number} most @param {(item: T) => HTMLElement} view
 */
export function few(name, items, most, view, tag = "li") {
  if (items.length <= most + 1 || state.view.opened.has(name)) return items.map(view);
  const more = h(tag, {}, button(".link", `Show ${number(items.length - most)} more`, () => {
    const rest = document.createDocumentFragment();
    for (const item of items.slice(most)) rest.append(view(item));
    state.view.opened.add(name);
    /** @type {HTMLElement | null} */
    const first = rest.querySelector("a, button");
    more.replaceWith(rest);
    first?.focus();
  }));
  return [...items.slice(0, most).map(view), more];
}
