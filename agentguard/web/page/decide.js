// The decisions. Each takes the plan that is on screen when it begins, and names that digest to the end.
import { ask, Refusal } from "./api.js";
import { discard, isOutdated, unsent, where } from "./comments.js";
import { button, count, digestOf, h, number, prose } from "./dom.js";
import { dialog, explain, toast } from "./notices.js";
import { emit, forget, isStopped, isViewed, plan, save, state, within } from "./state.js";

/** @typedef {{name: string, digest: string}} Named */

/** @param {Named} shown @param {string} verb @param {object} [details] @returns {Promise<Outcome>} */
const send = (shown, verb, details) => ask("decide", { verb, plan: shown.name, digest: shown.digest, ...details });

/** @param {string} doing @param {() => Promise<void>} work */
async function attempt(doing, work) {
  if (state.busy) return;
  state.busy = true;
  emit("marks");
  toast([`${doing}…`], { tone: "busy" });
  try {
    await work();
  } catch (error) {
    const code = error instanceof Refusal ? error.code : "";
    const unknown = code === "gone" && " It may have been carried out: `agentguard status` tells.";
    const stale = code === "stale_digest" && state.plan && [h("strong", {}, "The plan has changed, so nothing was done.")];
    toast(stale || [...explain(error), ...prose(unknown || "")], { tone: "bad" });
    setTimeout(() => emit("doubt"));
  } finally {
    state.busy = false;
    emit("marks");
  }
}

/** The core's words, less what only a terminal needs. @param {Outcome} outcome */
const said = ({ output }) => output.replace(/^The agent gets .* with its next result\.\n/, "")
  .replace(/^(.*?) `agentguard (undo|restore|rewind)[^`\n]*` \w+ that back\./, "$1").replace(/\nDigest \w+$/, "");

/** @param {string} title @param {Outcome} outcome @param {HTMLElement} [then] */
function finish(title, outcome, then) {
  state.outcome = { ...outcome, output: said(outcome), title, then };
  toast([]);
  if (state.plan) location.hash = "";
  else emit("reload");
}

/** @param {Outcome} outcome @param {Child} [action] */
function carryOn(outcome, action) {
  toast([said(outcome)], { action });
  emit("reload", outcome.digest);
}

/** The core adds the quote, since the page's lines are not masked. @param {Draft} draft */
function asComment(draft) {
  const { target, line, onOld, quote, text } = draft;
  if (isOutdated(draft)) return { place: target, text, earlier_line: quote ?? "" };
  return { place: line ? `${target}:${line}` : target, text, on_old: onOld };
}

/**
 * A verdict and its comments, as one decision.
 * @param {Plan} shown @param {string} verb @param {Draft[]} drafts @param {object} details
 */
async function sendWithComments(shown, verb, drafts, details) {
  const going = drafts.filter((draft) => unsent().includes(draft));
  const outcome = await send(shown, verb, { ...details, comments: going.map(asComment) });
  going.forEach((draft) => discard(draft));
  if (!outcome.refusal) return outcome;
  emit("redraw");
  throw new Refusal({ ...outcome.refusal, hint: `${outcome.refusal.hint} Your comments were sent.` });
}

/** @param {Draft[]} drafts */
const commentList = (drafts) => drafts.length && h("div", {},
  h("h3", {}, "Comments that go with it"),
  h("ul.sent", {}, drafts.map((draft) => {
    const item = h("li", {}, h("span", {}, h("code", {}, where(draft)), " ", draft.text), button(".plain", "Delete", () => {
      discard(draft);
      item.remove();
      emit("redraw");
    }));
    return item;
  })));

/** @param {string} label */
const messageField = (label) => h("label.field", {}, label, h("textarea", {
  name: "message",
  maxlength: "10000",
  input(event) {
    state.memory.message = event.target.value;
    save();
  },
}, state.memory.message));

/** @param {Plan} shown @param {string} verb @param {FormData} form */
async function sendWithWords(shown, verb, form) {
  const outcome = await sendWithComments(shown, verb, unsent(), { message: String(form.get("message")).trim() });
  Object.assign(state.memory, { message: "", drafts: [] });
  save();
  return outcome;
}

/** @param {string} name @param {Child[]} label */
const choice = (name, label) => h("label.choice", {}, h("input", { type: "checkbox", name }), h("span", {}, label));

/** @param {Plan} shown */
const actionList = ({ actions, always }) => [
  actions.length && h("ul.commands", {}, actions.map((it) => h("li", {}, h("code", {}, it.command)))),
  actions.length && h("p", {}, "What an action does outside the plan cannot be undone."),
  always.rules.length && choice("always", ["From now on, ", ...prose(always.meaning)]),
];

const mayDecide = () => Boolean(state.plan) && !isStopped() && !plan().empty;

export async function approve() {
  if (!mayDecide()) return;
  const shown = plan();
  const files = shown.files.filter((file) => file.kind !== "git");
  const viewed = files.filter(isViewed);
  const drafts = unsent();
  const form = await dialog("Approve this plan?", [
    h("p", {}, `This applies ${shown.extent} to your workspace, exactly as in `, digestOf(shown.digest), "."),
    shown.flags.length && h("p.caution", {}, `Flagged: ${shown.flags.map((it) => it.label.replace(/ \(.*/, "")).join("; ")}.`),
    !shown.submitted && h("p.caution", {}, "The agent has not submitted it, and may be halfway."),
    ...actionList(shown),
    viewed.length > 0 && viewed.length < files.length && choice("part", [
      `Apply only the ${number(viewed.length)} of ${count(files.length, "file")} that I marked as viewed. The rest, commits and actions wait.`]),
    commentList(drafts),
  ], "Approve and apply");
  if (!form) return;
  await attempt("Applying", async () => {
    const part = form.has("part") && { paths: viewed.flatMap((file) => file.paths) };
    const outcome = await sendWithComments(shown, "approve", drafts, part || { always: form.has("always") ? shown.always.rules : [] });
    if (!part && state.plan?.name === shown.name) forget();
    finish("Approved", outcome);
  });
}

export async function runActions() {
  if (!mayDecide()) return;
  const shown = plan();
  const body = [h("p", {}, "They run on the plan's files as they are. Nothing is applied."), ...actionList(shown)];
  const form = await dialog(`Run ${count(shown.actions.length, "action")} now?`, body, "Run");
  if (!form) return;
  await attempt("Running", async () => {
    finish("The actions ran", await send(shown, "actions", { always: form.has("always") ? shown.always.rules : [] }));
  });
}

export async function sendBack() {
  if (!mayDecide()) return;
  const shown = plan();
  const body = [h("p", {}, "The plan is kept, and the agent is asked to revise it."), messageField("Message to the agent"), commentList(unsent())];
  const form = await dialog("Send this plan back?", body, "Send back");
  if (form) await attempt("Sending", async () => carryOn(await sendWithWords(shown, "send_back", form)));
}

/** @param {string} name @param {Outcome} rejection */
const restoreButton = (name, { digest }) => button("", "Restore", () => attempt("Restoring", async () => {
  const outcome = await send({ name, digest: digest ?? "" }, "restore");
  state.outcome = null;
  carryOn(outcome);
}), { "data-key": "u" });

export async function rejectPlan() {
  if (!mayDecide()) return;
  const shown = plan();
  const body = [h("p", {}, `This drops ${shown.extent}. You can restore it.`), messageField("Why? The agent is told"), commentList(unsent())];
  const form = await dialog("Reject the whole plan?", body, "Reject plan", "danger");
  if (!form) return;
  await attempt("Rejecting", async () => {
    const outcome = await sendWithWords(shown, "reject", form);
    if (state.plan?.name === shown.name) forget();
    finish("Rejected", outcome, restoreButton(shown.name, outcome));
  });
}

/** @param {PlanFile} file @param {number} [hunk] */
export async function rejectPart(file, hunk) {
  if (!mayDecide()) return;
  const shown = plan();
  const drafts = unsent().filter((draft) => draft.path === file.path);
  const form = await dialog(hunk ? `Reject hunk ${hunk}?` : "Reject this change?", [
    h("p", {}, h("code", {}, file.from ? `${file.from} → ${file.name}` : file.name)),
    shown.git.length && h("p.caution", {}, "It also leaves the plan's commits. One that is left empty goes."),
    h("label.field", {}, "Why? The agent is told", h("textarea", { name: "message", maxlength: "10000" })),
    commentList(drafts),
  ], "Reject", "danger");
  if (!form) return;
  await attempt("Rejecting", async () => {
    const part = hunk ? { hunks: [`${file.path}:${hunk}`] } : { paths: file.paths };
    const outcome = await sendWithComments(shown, "reject", drafts, { ...part, message: String(form.get("message")).trim() });
    carryOn(outcome, restoreButton(shown.name, outcome));
  });
}

/** @param {Step} step */
export async function rewind({ step }) {
  const shown = plan();
  const body = [h("p", {}, "The plan becomes what it was after this step, and the agent is told. Later steps stay reachable.")];
  if (!await dialog(`Rewind to step ${step}?`, body, "Rewind")) return;
  await attempt("Rewinding", async () => {
    const outcome = await send(shown, "rewind", { step });
    history.pushState(null, "", within());
    carryOn(outcome);
  });
}

export const refresh = () => attempt("Merging", async () => carryOn(await send(plan(), "refresh")));

/** @param {string} path @param {"mine" | "plan"} keep */
export const resolve = (path, keep) => attempt("Resolving", async () => carryOn(await send(plan(), "resolve", { path, keep })));

/** @param {Undoable} last */
export async function undo({ redo, plan: name, digest, paths }) {
  const body = [h("p", {}, `This ${redo ? "applies again" : "takes back"} the changes to ${paths}, from the plan ${name}, `, digestOf(digest), ".")];
  if (!await dialog(redo ? "Redo this approval?" : "Undo this approval?", body, redo ? "Redo" : "Undo")) return;
  await attempt(redo ? "Redoing" : "Undoing", async () => {
    const outcome = await send({ name, digest }, redo ? "redo" : "undo").catch(async (error) => {
      if (!(error instanceof Refusal && error.code === "already_pushed")) throw error;
      toast([]);
      const warning = [h("p", {}, `The remote keeps it, since ${error.message}.`)];
      return await dialog("Undo what was pushed?", warning, "Undo here") && send({ name, digest }, "undo", { even_if_pushed: true });
    });
    if (outcome) finish(redo ? "Redone" : "Undone", outcome);
  });
}
