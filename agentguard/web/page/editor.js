// The person's own edit of some lines. It is kept at every key, until it is saved or cancelled.
import { ask } from "./api.js";
import { $, $$, button, h } from "./dom.js";
import { allOf, newId, remember } from "./memory.js";
import { explain, toast } from "./notices.js";
import { attempt, carryOn, mayDecide, send } from "./sending.js";
import { plan } from "./state.js";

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

/** @param {Edit} edit */
async function save(edit) {
  if (!mayDecide()) return toast(["The plan has changed. Show the new version, and your text is still here."], { tone: "bad" });
  const shown = plan();
  await attempt("Saving", async () => {
    const outcome = await send(shown, "correct", { path: edit.path, lines: [edit.first, edit.last], text: edit.text && `${edit.text}\n` });
    remember(`edit ${edit.id}`, null, shown);
    $(`.writing[data-id="${edit.id}"]`)?.remove();
    carryOn(outcome);
  });
}

/** @param {Edit} edit */
export function editBox(edit) {
  const shown = plan();
  const isCurrent = shown.files.some((it) => it.path === edit.path && it.version === edit.version);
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
    keydown: (event) => event.key === "Escape" && (edit.text === edit.original ? cancel() : leave()),
  }));
  field.value = edit.text;
  const box = h("div.writing.editor", { "data-id": edit.id },
    h("div", {}, h("strong", {}, `Your edit of ${isCurrent ? "" : `${edit.name}, `}${subject}`), !isCurrent && h("span.chip.warn", {}, "Earlier version"),
      h("span.quiet", {}, isCurrent ? "Changes the plan, and the agent is told" : "The file has changed since. Edit it again, with this text at hand")),
    field,
    h("div.buttons", {}, isCurrent && button(".primary.decides", "Save", () => save(edit)), button("", isCurrent ? "Cancel" : "Delete", cancel)));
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
