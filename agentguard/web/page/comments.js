// Comments stay in the browser, saved at every key, until a decision sends them.
import { $, button, h } from "./dom.js";
import { emit, plan, save, state } from "./state.js";

const LONGEST = 19_000;
const LONGEST_QUOTE = 4000; // far more than the agent gets: a secret that is cut could not be masked

export const unsent = () => state.memory.drafts.filter((draft) => draft.text.trim());

/** Its line's number may no longer mean that line. @param {Draft} draft */
export const isOutdated = (draft) => !plan().files.some((it) => it.path === draft.path && it.version === draft.version);

/** @param {Draft} draft */
export const where = (draft) => draft.name + (draft.line ? `:${draft.line}` : "");

/** @param {Draft} draft */
export function discard(draft) {
  state.memory.drafts = state.memory.drafts.filter((it) => it !== draft);
  save();
  emit("marks");
}

/** @param {Draft} draft */
export function commentBox(draft) {
  const subject = draft.line ? `${draft.onOld ? "old " : ""}line ${draft.line}` : "this file";
  const leave = () => {
    /** @type {HTMLElement | null} */ (box.previousElementSibling?.querySelector(".line") ?? box.closest(".file"))?.focus();
    if (!draft.text.trim()) remove();
  };
  const remove = () => {
    discard(draft);
    box.remove();
  };
  const field = h("textarea", {
    "aria-label": `Comment on ${subject}`,
    "placeholder": "What should the agent do differently?",
    "maxlength": String(LONGEST),
    input(event) {
      draft.text = event.target.value;
      save();
      emit("marks");
    },
    keydown(event) {
      if (event.key === "Escape" || (event.key === "Enter" && (event.ctrlKey || event.metaKey))) leave();
    },
  }, draft.text);
  const old = isOutdated(draft) && draft.line;
  const box = h("div.comment", {},
    h("div", {}, h("strong", {}, `Comment on ${subject}`), old && h("span.chip.warn", {}, "Earlier version"),
      h("span.quiet", {}, "Goes with your decision"), button(".plain", "Delete", remove)),
    old && h("code", {}, draft.quote), field);
  return box;
}

/** @param {PlanFile} file @param {number} line @param {boolean} onOld */
export const draftsAt = (file, line, onOld) =>
  unsent().filter((it) => it.path === file.path && it.version === file.version && it.line === line && it.onOld === onOld);

/** Those that have no line to stand under. @param {PlanFile} file */
export const looseDrafts = (file) =>
  unsent().filter((it) => it.path === file.path && (!it.line || it.version !== file.version));

/** @param {HTMLElement} after @param {PlanFile} file */
export function startComment(after, file, line = 0, onOld = false, quote = "") {
  const [target, name] = onOld && file.from ? [file.paths[1], file.from] : [file.path, file.name];
  const { path, version } = file;
  const draft = { path, name, version, target, line, onOld, quote: quote.slice(0, LONGEST_QUOTE), text: "" };
  state.memory.drafts = [...state.memory.drafts, draft];
  const box = commentBox(draft);
  after.after(box);
  $("textarea", box).focus();
}
