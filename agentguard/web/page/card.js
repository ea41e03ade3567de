// One file of a plan, a step or a commit: its heading, its flags, and the room for its diff.
import { within } from "./address.js";
import { inOrder } from "./bidi.js";
import { commentBox, looseDrafts, startComment } from "./comments.js";
import { conflictView } from "./conflict.js";
import { LINE, loadDiff } from "./diff.js";
import { $, $$, button, count, counts, fill, h, icon, prose } from "./dom.js";
import { editBox, looseEdits } from "./editor.js";
import { lazy, wake } from "./lazy.js";
import { isRevised, isViewed, lastSeen, setViewed } from "./looks.js";
import { rejectPart } from "./reject.js";
import { emit, plan } from "./state.js";

const HEAD = 46; // pixels, as in diff.css
const MARGIN = 14;
const BATCH = 25; // a plan of one batch is loaded at once, for a screen reader
/** @type {Record<string, string>} */
export const KINDS = {
  add: "Added", delete: "Deleted", modify: "Modified", mode: "Mode", rename: "Renamed", install: "Installed", ignored: "Ignored by git", git: "Git",
};
/** Of the rows that stand for a whole folder. @type {Record<string, string | undefined>} */
export const FOLDERS = {
  install: "An approved install wrote these, under a folder that git ignores. Whatever another call wrote there is shown on its own.",
  ignored: "It is applied only if you say so when you approve.",
};

/** @type {WeakMap<Element, PlanFile>} */
export const fileOf = new WeakMap();
/** @type {WeakMap<Element, PlanFile[]>} */
const filesOf = new WeakMap();
/** Loads a card's diff, if that has not been done or `anew`. @type {WeakMap<Element, (anew?: boolean) => unknown>} */
export const loaderOf = new WeakMap();

/** @param {Part} part */
const isWhole = (part) => !part.step && !part.commit;

/** @param {PlanFile} file @param {Part} part */
const guessHeight = (file, part) => HEAD + (isWhole(part) && isViewed(file) ? 0 : (file.added + file.removed + 8) * LINE);

/** In batches, since the browser's work on each frame grows with what it watches. @param {PlanFile[]} files @param {Part} part */
export function cardList(files, part) {
  /** @type {HTMLElement[]} */
  const batches = [];
  for (let at = 0; at < files.length; at += BATCH) {
    const [some, element] = [files.slice(at, at + BATCH), h("div.batch")];
    const height = some.reduce((sum, file) => sum + guessHeight(file, part) + MARGIN, 0);
    filesOf.set(element, some);
    batches.push(lazy(element, height, async () => fill(element, some.map((file) => card(file, part)))));
  }
  if (batches.length) wake(batches[0]).then(() => $$(".file", batches[0]).slice(0, batches.length > 1 ? 2 : BATCH).forEach(wake));
  return batches;
}

/** @param {string} name */
export async function findCard(name) {
  const batch = $$("#files .batch").find((it) => filesOf.get(it)?.some((file) => file.name === name));
  if (batch) await wake(batch);
  return batch && $$(".file", batch).find((it) => fileOf.get(it)?.name === name);
}

/** @param {PlanFile} file @param {Part} part */
function card(file, part) {
  const element = h("article.file", { "tabindex": "-1", "aria-label": file.name });
  fileOf.set(element, file);
  return lazy(element, guessHeight(file, part), async () => {
    if (!element.isConnected) return;
    const [top, body, isFolded] = [h("div"), h("div.diff"), isWhole(part) && isViewed(file)];
    /** @type {unknown} */
    let loading;
    const open = (anew = false) => (loading = (!anew && loading) || (FOLDERS[file.kind] ? fill(body, folder(file)) : loadDiff(body, file, part)));
    loaderOf.set(element, open);
    fill(top, file.flags.map((flag) => h("p.flag", {}, icon("warning"), h("span", {}, prose(flag)))));
    fill(element, heading(file, part, top), h("div.body", {},
      top, !part.step && looseDrafts(file).map(commentBox), ...(isWhole(part) ? [looseEdits(file).map(editBox), conflictView(file)] : []), body));
    element.classList.toggle("viewed", isFolded);
    emit("rows");
    if (!isFolded) await open();
  });
}

/** @param {PlanFile} file */
const viewedBox = (file) => h("input", {
  "type": "checkbox",
  "checked": isViewed(file),
  "data-key": "v",
  change({ target }) {
    const element = target.closest(".file");
    setViewed(file, target.checked);
    element.classList.toggle("viewed", target.checked);
    element.scrollIntoView({ block: "nearest" });
    element.focus({ preventScroll: true });
    loaderOf.get(element)?.();
  },
});

/** @param {PlanFile} file @param {Part} part @param {HTMLElement} top */
function heading(file, part, top) {
  function comment() {
    const element = /** @type {HTMLElement} */ (top.closest(".file"));
    if (element.matches(".viewed")) $("input", element).click();
    startComment(top, file);
  }
  const isFile = file.kind !== "git" && !FOLDERS[file.kind];
  const steps = file.steps.map((it) => h("a", {
    "href": within({ step: String(it), file: file.name }), "aria-label": `Step ${it}`, "title": plan().steps.find((one) => one.step === it)?.about,
  }, String(it)));
  return h("div.head", {},
    h("h2", {}, file.from && h("span.quiet", {}, inOrder(`${file.from} → `)), inOrder(file.name)),
    !["modify", "git"].includes(file.kind) && h(`span.chip.${file.kind}`, {}, KINDS[file.kind]),
    counts(file),
    isWhole(part) && isRevised(file) && h("span.chip.news", {}, lastSeen(file) ? "Revised" : "New"),
    !part.step && h("div.controls", {},
      steps.length && h("span.steps", {}, steps.length > 1 ? "Steps" : "Step", steps),
      isFile && button(".plain", icon("comment"), comment, { "aria-label": "Comment on this file", "title": "Comment on this file", "data-key": "C" }),
      isWhole(part) && file.kind !== "git" && button(".plain.decides", "Reject", () => rejectPart(file), { "aria-label": `Reject ${file.name}`, "data-key": "X" }),
      isWhole(part) && h("label", {}, viewedBox(file), "Viewed")));
}

/** @param {PlanFile} file */
const folder = (file) => h("div.folded", {},
  h("p", {}, file.meaning),
  h("p.quiet", {}, FOLDERS[file.kind]),
  h("a.button", { href: within({ all: "1" }) }, `Show all ${count(file.paths.length, "file")}`));
