// Building the page. A string becomes a text node, and the server's policy forbids parsing one as markup.
import { inOrder } from "./bidi.js";

/** @param {string} selector @param {ParentNode} [within] */
export const $ = (selector, within = document) => /** @type {HTMLElement} */ (within.querySelector(selector));

/** @param {string} selector @param {ParentNode} [within] */
export const $$ = (selector, within = document) =>
  /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

/**
 * @param {string} what `tag.class.class`
 * @param {Record<string, string | boolean | undefined | ((event: any) => unknown)>} attributes
 * @param {...(Child | Child[])} children
 */
export function h(what, attributes = {}, ...children) {
  const [tag, ...classes] = what.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** @param {HTMLElement} element @param {...(Child | Child[])} children */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) if (child) element.append(child);
}

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/** Only when `data` has changed, so that a button keeps its focus. @param {HTMLElement} element @param {unknown} data @param {() => Child[]} view */
export function fillIfNew(element, data, view) {
  if (drawnFrom.get(element) === JSON.stringify(data)) return;
  drawnFrom.set(element, JSON.stringify(data));
  fill(element, view());
}

/**
 * @param {string} classes each with its dot
 * @param {Child | Child[]} label
 * @param {(event: MouseEvent) => unknown} click
 * @param {Parameters<typeof h>[1]} [attributes]
 */
export const button = (classes, label, click, attributes) =>
  h(`button${classes}`, { type: "button", click, ...attributes }, label);

const ICONS = {
  shield: "M8 1.5l5.5 2v4.5c0 3-2.3 5.2-5.5 6.5-3.2-1.3-5.5-3.5-5.5-6.5V3.5zM5.5 8l1.8 1.8 3.2-3.6",
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.01",
  check: "M3 8.5l3.2 3.2L13 4.5",
  cross: "M4 4l8 8M12 4l-8 8",
  clock: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 5v3l2 1.5",
  comment: "M2.5 3h11v8H8l-3 2.5V11H2.5z",
  theme: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 2v12M10 3v10M12 4v8",
  keys: "M1.5 4h13v8h-13zM4 6.5h.01M6.7 6.5h.01M9.3 6.5h.01M12 6.5h.01M5 9.5h6",
  search: "M7 2.5a4.5 4.5 0 100 9 4.5 4.5 0 000-9zM10.3 10.3l3.4 3.4",
  play: "M4.5 2.8l8.5 5.2-8.5 5.2z",
  list: "M2.5 4h11M2.5 8h11M2.5 12h11",
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  path.setAttribute("d", ICONS[name]);
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.append(path);
  return svg;
}

const numbers = new Intl.NumberFormat("en");
/** @type {Intl.DateTimeFormatOptions} */
const TIME = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };

export const number = numbers.format;

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {string} time */
export function when(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return time && h("time", { datetime: time }, date.toLocaleString(undefined, { ...TIME, year }));
}

/** @param {string} digest */
export const digestOf = (digest) => h("code.digest", { title: `Digest ${digest}` }, digest.slice(0, 12));

/** @param {boolean} submitted */
export const standing = (submitted) =>
  submitted ? h("span.chip.good", {}, "Submitted") : h("span.chip", {}, "Not submitted");

/** @param {{added: number, removed: number}} lines */
export const counts = ({ added, removed }) =>
  h("span.counts", {}, added && h("span.added", {}, `+${number(added)}`), removed && h("span.removed", {}, `−${number(removed)}`));

/** A page with nothing else to show. @param {keyof typeof ICONS} sign @param {string} title @param {...Child} rest */
export const blank = (sign, title, ...rest) => h("div.blank", {}, icon(sign), h("h1", {}, title), rest);

/** @param {string} text */
export const code = (text) => h("code", {}, inOrder(text));

const LONGEST_COMMAND = 120;

/** A long one keeps both its ends, since it can end in `|| true`. @param {string} text */
export function command(text) {
  if (text.length <= LONGEST_COMMAND) return code(text);
  const more = button(".link.more", "show all", () => fill(element, inOrder(text)));
  const element = h("code", {}, inOrder(text.slice(0, LONGEST_COMMAND / 2 - 10)), more, inOrder(text.slice(10 - LONGEST_COMMAND / 2)));
  return element;
}

/** The core's sentences set commands in backticks. @param {string} text */
export const prose = (text) => text.split("`").map((part, at) => (at % 2 ? code(part) : part));
