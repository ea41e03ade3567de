// The keyboard. A key either moves the focus, or presses the nearest control that names it in `data-key`.
import { fileOf } from "./card.js";
import { $, $$, h } from "./dom.js";
import { takeBackLatest } from "./history.js";
import { wake } from "./lazy.js";
import { dialog } from "./notices.js";
import { topCard } from "./position.js";
import { rejectPart } from "./reject.js";
import { nextHit } from "./search.js";
import { closeSearch, openSide } from "./side.js";
import { state } from "./state.js";

const HELP = [
  ["j k", "Next and previous file, or plan"], ["n p", "Next and previous hunk"], ["↓ ↑", "Line by line, from a hunk"],
  ["← →", "Old and new side"], ["e", "Show unchanged lines"], ["/", "Go to a file"], ["Ctrl+F f", "Search the plan"],
  ["Ctrl+G F3", "Next match; with Shift, the previous"], ["v", "Mark the file as viewed"], ["w", "Why the line is there"], ["E", "Edit the hunk"],
  ["c C", "Comment on the line, or the file"], ["x X", "Reject the hunk, or the file"], ["s", "Unified or side by side"],
  ["t", "Files, commits or steps"], ["r", "Show the new version"], ["i h", "Inbox, and history"], ["a", "Approve"], ["b", "Send back"], ["R", "Reject the plan"],
  ["u", "Take back the latest decision"], ["Esc", "Leave a field, or close a dialog"], ["?", "These keys"],
];

export const showHelp = () => dialog("Keys", [h("dl.keys", {}, HELP.map(([keys, meaning]) =>
  h("div", {}, h("dt", {}, keys.split(" ").map((key) => h("kbd", {}, key))), h("dd", {}, meaning))))]);

/** The focus, if it is on screen: a key never acts on what the person has scrolled away from. */
function here() {
  const [focus, screen] = [/** @type {HTMLElement} */ (document.activeElement), $("#main").getBoundingClientRect()];
  const { top, bottom } = focus.getBoundingClientRect();
  return focus.matches("#main *") && bottom > screen.top && top < screen.bottom ? focus : undefined;
}

/** @param {string} selector @param {1 | -1} way @param {ScrollLogicalPosition} block */
async function move(selector, way, block) {
  const from = here()?.closest(selector) ?? here();
  const start = from ?? topCard();
  const side = way > 0 ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const isAhead = (/** @type {HTMLElement} */ it) => !start || (!from && it === start) || Boolean(start.compareDocumentPosition(it) & side);
  const isStop = (/** @type {HTMLElement} */ it) => isAhead(it) && it.offsetParent !== null && !(it.matches(".page") && it.contains(start ?? null));
  for (;;) {
    const stops = $$(`#main :is(${selector}, ${selector.includes(".file") ? ".batch" : ""}.asleep)`);
    const next = way > 0 ? stops.find(isStop) : stops.findLast(isStop);
    if (!next) return;
    await wake(next);
    if (next.matches(selector)) {
      next.scrollIntoView({ block });
      return (next.matches(".row") ? $$(".line", next).at(-1) : next)?.focus({ preventScroll: true });
    }
  }
}

/** @param {string} key */
function press(key) {
  const selector = `[data-key="${CSS.escape(key)}"]`;
  const file = here()?.closest(".file") ?? topCard();
  const near = here()?.closest(".line, .gap")?.querySelector(selector);
  const ofFile = key === "c" ? `[data-key="C"]` : selector;
  const control = near ?? file?.querySelector(ofFile) ?? $$(selector).findLast((it) => !it.closest(".file"));
  /** @type {HTMLElement | undefined} */ (control)?.click();
  return Boolean(control);
}

function rejectHunk() {
  const [row, element] = [here()?.closest("[data-hunk]"), here()?.closest(".file")];
  const file = element && fileOf.get(element);
  if (row && file?.kind === "modify") rejectPart(file, Number(row.getAttribute("data-hunk")));
}

function editHunk() {
  const number = here()?.closest("[data-hunk]")?.getAttribute("data-hunk");
  const hunk = here()?.closest(".clash") ?? here()?.closest(".file")?.querySelector(number ? `.hunk[data-hunk="${number}"]` : ".hunk");
  if (hunk) $("[data-key=E]", hunk)?.click();
}

/** @type {Record<string, (() => unknown) | undefined>} */
const ANYWHERE = {
  "j": () => move(".file, a.plan", 1, "start"),
  "k": () => move(".file, a.plan", -1, "start"),
  "n": () => move(".hunk", 1, "center"),
  "p": () => move(".hunk", -1, "center"),
  "x": rejectHunk,
  "E": editHunk,
  "/": () => openSide(false),
  "f": () => openSide(true),
  "u": takeBackLatest,
  "?": showHelp,
};

/** @type {Record<string, () => unknown>} */
const IN_A_DIFF = {
  ArrowDown: () => move(".row, .hunk, .gap", 1, "nearest"),
  ArrowUp: () => move(".row, .hunk, .gap", -1, "nearest"),
  ArrowLeft: () => $$(".row:focus-within .line").at(0)?.focus(),
  ArrowRight: () => $$(".row:focus-within .line").at(-1)?.focus(),
};

/** The browser's own keys for finding. Returns whether it took one. @param {KeyboardEvent} event */
function takeFind({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  const letter = (ctrlKey || metaKey) && !altKey ? key.toLowerCase() : "";
  const isNext = key === "F3" || letter === "g";
  if (!isNext || !state.plan || !state.view.search.text) return (isNext || (letter === "f" && !shiftKey)) && openSide(true);
  nextHit(shiftKey ? -1 : 1);
  return true;
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const target = /** @type {HTMLElement} */ (event.target);
  if ($("dialog[open]")) return;
  if (takeFind(event)) return event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape" && target.matches("#side *") && state.view.search.isOpen) closeSearch();
  else if (event.key === "Escape" && target.matches("#side *")) {
    document.body.classList.remove("drawer");
    $("#main").focus();
  }
  if (target.matches("textarea, input[type=search]")) return;
  const action = ANYWHERE[event.key] ?? (here()?.matches(".line, .hunk, .gap") ? IN_A_DIFF[event.key] : undefined);
  action?.();
  if (action || (event.key.length === 1 && press(event.key))) event.preventDefault();
}
