// Holds a line in place while what is above it loads and takes its true height, until the person scrolls.
// The browser's own anchoring can choose something else to hold, such as the part that is loading.
import { $, $$ } from "./dom.js";

/** @type {{target: HTMLElement, scroll: () => void, top: number, scrolled: number} | null} */
let pinned = null;

/** @param {HTMLElement} target @param {() => void} scroll puts it in its place */
function hold(target, scroll) {
  scroll();
  pinned = { target, scroll, top: target.getBoundingClientRect().top, scrolled: $("#main").scrollTop };
}

const hasMoved = () => pinned && Math.abs(pinned.target.getBoundingClientRect().top - pinned.top) > 1;

const resizing = new ResizeObserver(() => pinned?.target.offsetParent && hasMoved() && hold(pinned.target, pinned.scroll));

/** @param {HTMLElement} target @param {() => void} scroll */
export function pin(target, scroll) {
  hold(target, scroll);
  resizing.disconnect();
  for (const element of $$("#main > *")) resizing.observe(element);
}

$("#main").addEventListener("scroll", () => {
  if (!pinned || pinned.scrolled === $("#main").scrollTop) return;
  if (hasMoved()) pinned = null;
  else pinned.scrolled = $("#main").scrollTop;
}, { passive: true });
for (const name of ["wheel", "pointerdown", "keydown"]) $("#main").addEventListener(name, () => (pinned = null), { passive: true });
