// The person's own edit of some lines. It is kept at every key, until it is saved or cancelled.
import { ask } from "./api.js";
import { $, $$, button, h } from "./dom.js";
import { allOf, isOpen, newId, remember } from "./memory.js";
import { explain, toast } from "./notices.js";
import { attempt, carryOn, mayDecide, send } from "./sending.js";
import { plan, state } from "./state.js";

/** @returns {Edit[]} */
export const unsavedEdits = () => allOf("edit");

/** @param {PlanFile} file */
export const editsOf = (file) => unsavedEdits().filter((it) => it.path === file.path && it.version === file.version);

/** Their lines have moved on, so they only keep the text. @param {PlanFile} file */
export const looseEdits = (file) => unsavedEdits().filter((it) => it.path === file.path && it.version !== file.version);

/** Those whose file has left the plan. */
export const orphanedEdits = () => unsavedEdits().filter((edit) => !plan().files.some((file) => file.path === edit.path));

/** @param {Edit} edit @param {string} place */
export const covers = (edit, place) => !edit.inConflict && edit.first <= Number(place) && Number(place) <= edit.last;

/** @param {Edit} edit @param {Element | null} card @param {boolean} isCovered */
function cover(edit, card, isCovered) {
  for (const line of card ? $$(".line", card) : []) if (covers(edit, line.dataset.place ?? "")) line.classList.toggle("covered", isCovered);
}

/** Whether its numbers count the lines of the plan on screen. @param {Edit} edit @param {Plan} shown the plan that it was begun in */
const fits = (edit, shown) => isOpen(shown) && plan().files.some((it) => it.path === edit.path && it.version === edit.version);

/** A box in the dock outlasts the screen that it was drawn for. @param {Edit} edit @param {Plan} shown */
async function save(edit, shown) {
  if (state.busy) return;
  if (!fits(edit, shown)) return toast(["This edit is of another plan or version, so it was not saved. Its text is kept there."], { tone: "bad" });
  if (!mayDecide()) return toast(["The plan has changed. Show the new version, and your text is still here."], { tone: "bad" });
  const { id, path, first, last, text, original } = edit;
  const deletes = !text && (original !== "" || edit.inConflict); // one empty line is an empty field too
  await attempt("Saving", async () => {
    const outcome = await send(plan(), "correct", { path, lines: [first, last], text: deletes ? "" : `${text}\n` });
    const now = isOpen(shown) ? state.memory[`edit ${id}`] : edit;
    if (now && now.text !== text) remember(`edit ${id}`, Object.assign(now, { original: text }), shown); // typed meanwhile
    else {
      remember(`edit ${id}`, null, shown);
      for (const box of $$(`.writing[data-id="${id}"]`)) box.remove();
    }
    carryOn(outcome);
  });
}

/** Tab would lead to "Save", which the next space would press. @param {KeyboardEvent} event @param {Edit} edit */
function indent(event, { text }) {
  event.preventDefault();
  document.execCommand("insertText", false, /^ /m.test(text) && !/^\t/m.test(text) ? "    " : "\t"); // which Ctrl+Z can take back
}

/** @param {Edit} edit */
export function editBox(edit) {
  const shown = plan();
  const isCurrent = fits(edit, shown);
  const subject = edit.first === edit.last ? `line ${edit.first}` : `lines ${edit.first} to ${edit.last}`;
  const leave = () => /** @type {HTMLElement} */ (box.closest(".file") ?? $("#main")).focus({ preventScroll: true });
  const cancel = () => {
    leave();
    if (isCurrent) cover(edit, box.closest(".file"), false);
    remember(`edit ${edit.id}`, null, shown);
    box.remove();
  };
  const field = /** @type {HTMLTextAreaElement} */ (h("textarea", {
    "aria-label": `Edit ${subject}`,
    "spellcheck": "false",
    "rows": String(Math.min(30, edit.text.split("\n").length + 1)),
    input() {
      edit.text = field.value;
      remember(`edit ${edit.id}`, edit, shown);
    },
    keydown(event) {
      if (event.key === "Escape") (edit.text === edit.original ? cancel : leave)();
      else if (isCurrent && event.key === "Enter" && (event.ctrlKey || event.metaKey)) save(edit, shown);
      else if (isCurrent && event.key === "Tab" && !event.shiftKey) indent(event, edit);
    },
  }));
  field.value = edit.text;
  const box = h("div.writing.editor", { "data-id": edit.id },
    h("div", {}, h("strong", {}, `Your edit of ${isCurrent ? "" : `${edit.name}, `}${subject}`), !isCurrent && h("span.chip.warn", {}, "Earlier version"),
      h("span.quiet", {}, isCurrent ? "Ctrl+Enter saves, and the agent is told. Esc leaves" : "The file has changed since. Edit it again, with this text at hand")),
    field,
    h("div.buttons", {}, isCurrent && button(".primary.decides", "Save", () => save(edit, shown)), button("", isCurrent ? "Cancel" : "Delete", cancel)));
  return box;
}

/**
 * @param {HTMLElement} after where it goes, unless its first line is on the page
 * @param {PlanFile} file @param {number} first @param {number} last @param {string} [both] the two sides, if it settles a conflict
 */
export async function startEdit(after, file, first, last, both) {
  const [{ name, digest }, { path, version }, card] = [plan(), file, /** @type {HTMLElement} */ (after.closest(".file"))];
  let original;
  try {
    original = both ?? (await ask("source", { plan: name, digest, path, first, last })).text;
  } catch (error) {
    return toast(explain(error), { tone: "bad" });
  }
  if (!after.isConnected) return;
  const open = editsOf(file).find((it) => it.first === first);
  if (open) return $(`.writing[data-id="${open.id}"] textarea`)?.focus();
  const earlier = looseEdits(file).find((it) => it.original === original); // the same lines, which have only moved
  const edit = { id: earlier?.id ?? newId(), path, name: file.name, version, first, last, original, text: earlier?.text ?? original, inConflict: both !== undefined };
  $(`.writing[data-id="${edit.id}"]`)?.remove();
  remember(`edit ${edit.id}`, edit);
  const [box, row] = [editBox(edit), !edit.inConflict && $(`.line[data-place="${first}"]`, card)?.parentElement];
  if (row) row.before(box);
  else after.after(box);
  cover(edit, card, true);
  $("textarea", box).focus();
}
