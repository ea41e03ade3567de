// A conflict: the person's side beside the plan's, and the ways to settle it.
import { ask } from "./api.js";
import { button, code, fill, h } from "./dom.js";
import { editBox, editsOf, startEdit } from "./editor.js";
import { explain } from "./notices.js";
import { attempt, carryOn, mayDecide, send } from "./sending.js";
import { emit, plan } from "./state.js";

/** What clashes is then shown, so the core's advice is not. */
export const merge = () => mayDecide() && attempt("Merging", async () => {
  const outcome = await send(plan(), "refresh");
  const left = outcome.output.includes("Still in conflict");
  const output = left ? "Some of your changes clash with the plan's. Choose a side, or edit, at each file in conflict." : outcome.output;
  carryOn({ ...outcome, output }, { tone: left ? "warn" : undefined });
});

/** @param {Conflict} conflict */
export function choices({ path, name }) {
  /** @param {string} label @param {string} keep */
  const choice = (label, keep) => button(".decides", label,
    () => mayDecide() && attempt("Settling", async () => carryOn(await send(plan(), "resolve", { path, keep }))), { title: `In all that clashes in ${name}` });
  return [choice("Keep mine", "mine"), choice("Keep the plan's", "plan")];
}

/** @param {PlanFile} file @param {Clashing} clash */
function clashView(file, { first, last, mine, plan: plans, both }) {
  /** @param {string} title @param {string[]} lines */
  const side = (title, lines) => h("div.side", {}, h("h3", {}, title), lines.length ? h("pre", {}, code(lines.join("\n"))) : h("p.quiet", {}, "No lines"));
  const sides = h("div.sides", {}, side("Mine", mine), side("The plan's", plans));
  return h("div.clash", {},
    h("div.hunk", { tabindex: "-1" }, h("span", {}, `Lines ${first} to ${last}`),
      button(".plain.decides", "Edit both into one", () => startEdit(sides, file, first, last, both), { "data-key": "E" })),
    sides,
    editsOf(file).filter((it) => it.inConflict && it.first === first).map(editBox));
}

/** Above the file's diff. @param {PlanFile} file */
export function conflictView(file) {
  const conflict = plan().conflicts.find((it) => file.paths.includes(it.path));
  if (!conflict) return null;
  const [sides, words] = [h("div"), h("span", {}, conflict.isMerged ? "Your changes clash with the plan's." : "You have changed this file too.")];
  if (conflict.isMerged) {
    ask("sides", { plan: plan().name, digest: plan().digest, path: conflict.path }).then((/** @type {Clashing[]} */ found) => {
      fill(sides, found.map((clash) => clashView(file, clash)));
      if (!found.length) words.append(" The diff leads from yours to the plan's.");
      emit("rows");
    }, (error) => fill(sides, h("p.failure", {}, explain(error))));
  }
  return h("div.conflict", {}, h("p.next", {}, words, h("span.choices", {}, !conflict.isMerged && button(".decides", "Merge my changes", merge), choices(conflict))), sides);
}
