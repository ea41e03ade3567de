// Comments are kept at every key, and wait until a decision sends them.
import { part } from "./address.js";
import { $, button, code, h } from "./dom.js";
import { allOf, newId, remember } from "./memory.js";
import { emit, plan } from "./state.js";

const LONGEST = 19_000;
const LONGEST_QUOTE = 4000; // far more than the agent gets: a secret that is cut could not be masked

/** @returns {Draft[]} */
const drafts = () => allOf("draft");

export const unsent = () => drafts().filter((draft) => draft.text.trim());

/** Its line's number may no longer mean that line. @param {Draft} draft */
export const isOutdated = (draft) => !draft.commit && !plan().files.some((it) => it.path === draft.path && it.version === draft.version);

/** @param {Draft} draft */
export const where = ({ name, line, commit }) => [commit?.oid.slice(0, 7), name + (line ? `:${line}` : "")].filter(Boolean).join(" ");

/** @param {Draft} draft @param {Plan} [shown] */
export function discard(draft, shown) {
  remember(`draft ${draft.id}`, null, shown);
  emit("marks");
}

/** Those that were opened and left empty. */
export const discardEmpty = () => drafts().filter((draft) => !draft.text.trim()).forEach((draft) => discard(draft));

/** @param {Draft} draft */
export function commentBox(draft) {
  const shown = plan();
  const subject = draft.line ? `${draft.onOld ? "old " : ""}line ${draft.line}` : draft.path ? "this file" : "this commit";
  const leave = () => {
    /** @type {HTMLElement} */ (box.previousElementSibling?.querySelector(".line") ?? box.closest(".file") ?? $("#main")).focus();
    if (!draft.text.trim()) remove();
  };
  const remove = () => {
    discard(draft, shown);
    box.remove();
  };
  const field = h("textarea", {
    "aria-label": `Comment on ${subject}`,
    "placeholder": "What should the agent do differently?",
    "maxlength": String(LONGEST),
    "dir": "auto",
    input(event) {
      draft.text = event.target.value;
      remember(`draft ${draft.id}`, draft, shown);
      emit("marks");
    },
    keydown(event) {
      if (event.key === "Escape" || (event.key === "Enter" && (event.ctrlKey || event.metaKey))) leave();
    },
  }, draft.text);
  const old = isOutdated(draft) && draft.line;
  const box = h("div.writing.comment", { "data-id": draft.id },
    h("div", {}, h("strong", {}, `Comment on ${subject}`), old && h("span.chip.warn", {}, "Earlier version"),
      h("span.quiet", {}, "Goes with your decision"), button(".plain", "Delete", remove)),
    old && code(draft.quote), field);
  return box;
}

/** Of the plan, or of the commit that is on screen. @param {string} path */
export function draftsOn(path) {
  const found = drafts().filter((it) => it.path === path);
  return found.length ? found.filter((it) => it.commit?.oid === part().commit) : found;
}

/** Those that have no line to stand under. @param {PlanFile} file */
export const looseDrafts = (file) => draftsOn(file.path).filter((it) => !it.line || it.version !== file.version);

/** @param {HTMLElement} after @param {PlanFile | null} file none, for the whole commit */
export function startComment(after, file, line = 0, onOld = false, quote = "") {
  const { path, version, ...names } = file ?? { path: "", version: "", name: "", from: "", paths: [] };
  const [target, name] = onOld && names.from ? [names.paths[1], names.from] : [path, names.name];
  const open = plan().commits.find((it) => it.oid === part().commit);
  const commit = open && { oid: open.oid, label: `${open.oid.slice(0, 10)} (${open.subject})` };
  const draft = { id: newId(), path, name, version, target, line, onOld, quote: quote.slice(0, LONGEST_QUOTE), text: "", commit };
  remember(`draft ${draft.id}`, draft);
  const box = commentBox(draft);
  after.after(box);
  $("textarea", box).focus();
}
