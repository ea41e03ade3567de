// The keyboard. A key either moves the focus, or presses the nearest control that names it in `data-key`.
import { fileOf } from "./card.js";
import { rejectPart } from "./decide.js";
import { $, $$, h } from "./dom.js";
import { wake } from "./lazy.js";
import { dialog } from "./notices.js";
import { topCard } from "./plan.js";

const HELP = [
  ["j k", "Next and previous file, or plan"], ["n p", "Next and previous hunk"], ["↓ ↑", "Line by line, from a hunk"],
  ["← →", "Old and new side"], ["e", "Show unchanged lines"], ["/", "Go to a file"], ["v", "Mark the file as viewed"],
  ["c C", "Comment on the line, or the file"], ["x X", "Reject the hunk, or the file"], ["s", "Unified or side by side"],
  ["t", "Files or steps"], ["i", "Inbox"], ["a", "Approve"], ["b", "Send back"], ["R", "Reject the plan"],
  ["u", "Undo, or restore"], ["Ctrl+Enter", "Confirm a dialog, or leave a comment"], ["?", "These keys"],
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
  if (row && file) rejectPart(file, Number(row.getAttribute("data-hunk")));
}

/** @type {Record<string, (() => unknown) | undefined>} */
const ANYWHERE = {
  "j": () => move(".file, a.plan", 1, "start"),
  "k": () => move(".file, a.plan", -1, "start"),
  "n": () => move(".hunk", 1, "center"),
  "p": () => move(".hunk", -1, "center"),
  "x": rejectHunk,
  "/": () => {
    document.body.classList.add("drawer");
    $("#find")?.focus();
  },
  "?": showHelp,
};

/** @type {Record<string, () => unknown>} */
const IN_A_DIFF = {
  ArrowDown: () => move(".row, .hunk, .gap", 1, "nearest"),
  ArrowUp: () => move(".row, .hunk, .gap", -1, "nearest"),
  ArrowLeft: () => $$(".row:focus-within .line").at(0)?.focus(),
  ArrowRight: () => $$(".row:focus-within .line").at(-1)?.focus(),
};

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog")) return;
  if (event.key === "Escape" && target.matches("#side *")) {
    document.body.classList.remove("drawer");
    $("#main").focus();
  }
  if (target.matches("textarea, input[type=search]")) return;
  const action = ANYWHERE[event.key] ?? (here()?.matches(".line, .hunk, .gap") ? IN_A_DIFF[event.key] : undefined);
  action?.();
  if (action || (event.key.length === 1 && press(event.key))) event.preventDefault();
}
