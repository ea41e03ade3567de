// Parts of a long review are built when they come near the screen.
import { $ } from "./dom.js";

const SETTLE = 40; // ms: what is only scrolled past is not fetched

/** @type {WeakMap<Element, () => Promise<void>>} */
const builders = new WeakMap();
/** @type {Set<Element>} */
const near = new Set();

const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) {
      near.add(target);
      setTimeout(() => near.has(target) && wake(target), SETTLE);
    } else near.delete(target);
  }
}, { root: $("#main"), rootMargin: "1200px 0px" });

/** @param {HTMLElement} element @param {number} height a guess, in pixels @param {() => Promise<void>} build */
export function lazy(element, height, build) {
  /** @type {Promise<void> | undefined} */
  let built;
  element.classList.add("asleep");
  element.style.setProperty("--guess", `${height}px`);
  builders.set(element, () => (built ??= build().finally(() => element.classList.remove("asleep"))));
  observer.observe(element);
  return element;
}

/** @param {Element} element */
export async function wake(element) {
  observer.unobserve(element);
  near.delete(element);
  await builders.get(element)?.();
}

export function forgetSleepers() {
  observer.disconnect();
  near.clear();
}
