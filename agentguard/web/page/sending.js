// What all decisions share. Each takes the plan that is on screen when it begins, and names that digest to the end.
import { ask, Refusal } from "./api.js";
import { discard, isOutdated, unsent, where } from "./comments.js";
import { button, code, h } from "./dom.js";
import { remember } from "./memory.js";
import { explain, toast } from "./notices.js";
import { emit, isStopped, plan, state } from "./state.js";

export const mayDecide = () => Boolean(state.plan) && !isStopped() && !plan().empty;

/** @param {{name: string, digest: string}} shown @param {string} verb @param {object} [details] @returns {Promise<Outcome>} */
export const send = (shown, verb, details) => ask("decide", { verb, plan: shown.name, digest: shown.digest, ...details });

/** @param {string} doing @param {() => Promise<unknown>} work */
export async function attempt(doing, work) {
  if (state.busy) return;
  state.busy = true;
  emit("marks");
  toast([`${doing}…`], { tone: "busy" });
  try {
    await work();
  } catch (error) {
    const reason = error instanceof Refusal ? error.code : "";
    const stale = reason === "stale_digest" && state.plan && [h("strong", {}, "The plan has changed, so nothing was done."), " What you typed is kept."];
    toast(stale || [...explain(error), reason === "gone" && " It may have been carried out: the history tells."], { tone: "bad" });
    setTimeout(() => emit("doubt"));
  } finally {
    state.busy = false;
    emit("marks");
  }
}

/** After a decision that leads to the inbox. @param {string} title @param {Outcome} outcome */
export async function finish(title, outcome) {
  state.inbox = await ask("inbox").catch(() => state.inbox);
  state.outcome = { ...outcome, title };
  toast([]);
  if (state.plan) location.hash = "";
  else emit("reload");
}

/** After one that stays with the plan. @param {Outcome} outcome @param {Parameters<typeof toast>[1]} [how] */
export function carryOn(outcome, how) {
  toast([outcome.output], how);
  emit("reload", outcome.digest);
}

/** The core adds the quote, since the page's lines are not masked. @param {Draft} draft */
function asComment(draft) {
  const { target, line, onOld, quote, text, commit } = draft;
  if (commit) return { place: target, text, earlier_line: quote, commit: commit.label, line };
  if (isOutdated(draft)) return { place: target, text, earlier_line: quote };
  return { place: line ? `${target}:${line}` : target, text, on_old: onOld };
}

/**
 * A verdict and its comments, as one decision. If it fails, none is sent, and all stay as they are.
 * @param {Plan} shown @param {string} verb @param {Draft[]} drafts @param {object} details
 */
export async function sendWithComments(shown, verb, drafts, details) {
  const going = unsent().filter(({ id }) => drafts.some((it) => it.id === id));
  const [comments, onCommits] = [false, true].map((kind) => going.filter((it) => Boolean(it.commit) === kind).map(asComment));
  const outcome = await send(shown, verb, { ...details, comments, on_commits: onCommits });
  for (const draft of going) discard(draft, shown);
  return outcome;
}

/** @param {Draft[]} drafts */
export const commentList = (drafts) => drafts.length && h("div", {},
  h("h3", {}, "Comments that go with it"),
  h("ul.sent", {}, drafts.map((draft) => {
    const item = h("li", {}, h("span", {}, code(where(draft)), " ", h("bdi", {}, draft.text)), button(".plain", "Delete", () => {
      discard(draft);
      item.remove();
      emit("redraw");
    }));
    return item;
  })));

/** A dialog's field, whose text is kept until a decision has taken it. @param {string} label @param {string} key */
export function messageField(label, key) {
  const shown = plan();
  const input = (/** @type {{target: HTMLTextAreaElement}} */ { target }) => remember(`text ${key}`, target.value || null, shown);
  return h("label.field", {}, label, h("textarea", { name: "message", maxlength: "10000", dir: "auto", input }, state.memory[`text ${key}`]));
}

/**
 * A verdict with the words of a `messageField`.
 * @param {Plan} shown @param {string} verb @param {Draft[]} drafts @param {string} key @param {FormData} form @param {object} [details]
 */
export async function sendWithWords(shown, verb, drafts, key, form, details) {
  const outcome = await sendWithComments(shown, verb, drafts, { ...details, message: String(form.get("message")).trim() });
  remember(`text ${key}`, null, shown);
  return outcome;
}
