// The approvals and rejections, each with what takes it back.
import { ask, Refusal } from "./api.js";
import { inOrder } from "./bidi.js";
import { button, digestOf, h, when } from "./dom.js";
import { dialog, explain, toast } from "./notices.js";
import { attempt, carryOn, finish, send } from "./sending.js";
import { plan, state } from "./state.js";

const WORDS = {
  undo: { label: "Undo", doing: "Undoing", done: "Undone", question: "Undo this approval?", effect: "This takes back, in your workspace," },
  redo: { label: "Redo", doing: "Redoing", done: "Redone", question: "Redo this approval?", effect: "This applies again" },
  restore: { label: "Restore", doing: "Restoring", done: "Restored", question: "Restore what was rejected?", effect: "This brings back" },
};

/** @param {Act} act */
async function restore({ id, plan: name }) {
  const isOnScreen = state.plan?.name === name;
  const outcome = await send({ name, digest: isOnScreen ? plan().digest : "" }, "restore", { operation: id });
  return isOnScreen ? carryOn(outcome) : finish("Restored", outcome);
}

/** @param {Act} act @param {"undo" | "redo"} verb */
async function undo({ id, plan: name, digest }, verb) {
  const outcome = await send({ name, digest }, verb, { operation: id }).catch(async (error) => {
    if (!(error instanceof Refusal && error.code === "already_pushed")) throw error;
    toast([]);
    const warning = [h("p", {}, `The remote keeps it, since ${error.message}.`)];
    return await dialog("Undo what was pushed?", warning, "Undo here") && send({ name, digest }, verb, { operation: id, even_if_pushed: true });
  });
  if (outcome) await finish(WORDS[verb].done, outcome);
}

/** @param {Act} act */
async function takeBack(act) {
  const { verb, what, plan: name, digest } = act;
  if (!verb) return;
  const { label, doing, question, effect } = WORDS[verb];
  if (!await dialog(question, [h("p", {}, `${effect} `, inOrder(what), `, from the plan ${name}, `, digestOf(digest), ".")], label)) return;
  await attempt(doing, () => (verb === "restore" ? restore(act) : undo(act, verb)));
}

/** @returns {Promise<Act[]>} */
const current = async () => (await ask("inbox")).history;

/** The rejection that was made on this version. @param {Plan} shown */
export const restoreRejection = (shown) => attempt("Restoring", async () => {
  const act = (await current()).find((it) => it.verb === "restore" && it.plan === shown.name && it.digest === shown.digest);
  return act ? restore(act) : toast(["That has been restored."]);
});

/** In the open plan, or else anywhere. It may have been at a terminal, a moment ago. */
export async function takeBackLatest() {
  try {
    const acts = await current();
    const [latest] = state.plan ? rejectedIn(acts) : acts;
    if (latest && !document.querySelector("dialog")) await takeBack(latest);
  } catch (error) {
    toast(explain(error), { tone: "bad" });
  }
}

/** From the open plan, and not from an earlier one of its name. Ids sort by age. @param {Act[]} acts */
export const rejectedIn = (acts) =>
  acts.filter((it) => it.plan === plan().name && it.verb === "restore" && (it.id > plan().beginning || (plan().empty && it.id === plan().beginning)));

/** @param {Act} act */
export const actRow = (act) => h("li.past", {},
  h("span", {}, h("strong", {}, act.act), !state.plan && ` from ${act.plan}`, act.what && ": ", inOrder(act.what),
    h("span.quiet.by", {}, when(act.time), ` by ${act.by} · `, digestOf(act.digest))),
  act.verb && button(".decides", WORDS[act.verb].label, () => takeBack(act), { id: `act-${act.id}` }));
