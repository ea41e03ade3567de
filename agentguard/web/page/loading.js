// Loading what the address names, and keeping it current. A plan that moves on is never swapped in unasked.
import { address } from "./address.js";
import { ask, Refusal } from "./api.js";
import { discardEmpty } from "./comments.js";
import { button, h } from "./dom.js";
import { historyView, inboxView } from "./inbox.js";
import { noteLook } from "./looks.js";
import { adopt, isOpen, save } from "./memory.js";
import { banner, clearFailure, explain, toast } from "./notices.js";
import { drawMarks, drawStanding } from "./plan.js";
import { show, showFailure, showPlan } from "./screen.js";
import { freshView, state } from "./state.js";
import { keepingFocus } from "./typing.js";

const OUTDATED = "You see the earlier version, which can no longer be approved.";
const NEWS = {
  ahead: ["The running client has written more.", "Your decisions cover what you see here, and its later work stays in the plan."],
  moved: ["This plan has changed since you opened it.", OUTDATED],
  gone: ["This plan was applied or dropped elsewhere.", OUTDATED],
};
let turn = 0; // a later load makes an earlier one's answer worthless
let isLoading = false;
let comparing = Promise.resolve();

/** @param {News} news @param {string} [summary] the agent's, now */
function setNews(news, summary) {
  const [what, means] = news === "none" ? [] : NEWS[news];
  const action = news === "gone" ? h("a.button", { href: "#" }, "Back to the inbox") : button("", "Show the new version", () => load(), { "data-key": "r" });
  const words = summary && !state.plan?.summary.startsWith(summary) && h("span.words", {}, "The agent now says: ", h("q", { dir: "auto" }, summary));
  state.news = news;
  banner("moved", what ? [h("strong", {}, what), " ", means, words] : undefined, action);
  drawMarks();
}

/** @param {Plan} answer @param {boolean} isOwn the person's own decision made this version */
function take(answer, isOwn) {
  const isAnother = !isOpen(answer);
  state.plan = answer;
  if (isAnother) {
    state.view = freshView();
    adopt();
    discardEmpty();
  }
  noteLook(isOwn);
}

/** The inbox, or the history. @param {number} mine */
async function loadWorkspace(mine) {
  if (!state.inbox.stamp) state.inbox = await ask("inbox");
  const acts = address().view === "history" && await ask("history");
  if (mine !== turn) return;
  state.plan = null;
  setNews("none");
  if (acts) show("history", historyView(acts));
  else show("inbox", inboxView());
}

/** @param {{own?: string | null, digest?: string}} [options] `own`: the digest that the person's decision left */
export async function load({ own, digest } = {}) {
  const [mine, { plan: name, all }] = [++turn, address()];
  const waiting = () => state.inbox.plans.find((it) => it.name === name);
  const stamp = waiting()?.stamp ?? "";
  const wasOpen = Boolean(name) && state.plan?.name === name;
  isLoading = Boolean(name);
  try {
    if (!name) return await loadWorkspace(mine);
    if (!wasOpen) await save();
    const answer = await ask("plan", { plan: name, digest: digest ?? (wasOpen ? own : null), all: Boolean(all) }).finally(() => (isLoading &&= mine !== turn));
    if (mine !== turn) return;
    take(answer, own === answer.digest);
    Object.assign(state, { outcome: null, loaded: { all: Boolean(all), stamp } });
    setNews(digest || (wasOpen && own && state.news === "ahead") ? state.news : "none");
    clearFailure();
    showPlan();
    const isInDoubt = state.news === "ahead" || waiting()?.stamp !== stamp || waiting()?.digest !== answer.digest;
    if (isInDoubt && state.inbox.stamp) await compare(); // the first inbox brings that about anyway
  } catch (error) {
    if (mine !== turn) return;
    if (error instanceof Refusal && error.code === "empty_plan") location.replace("#");
    else if (error instanceof Refusal && error.code === "stale_digest" && wasOpen) setNews("moved");
    else if (state.plan && name) toast(explain(error), { tone: "bad" });
    else showFailure("This cannot be shown", error);
  }
}

/** One at a time, or an earlier one's answer would make a later one give up its news. */
export const compare = () => (comparing = comparing.then(compareNow, compareNow));

/** Whether the plan on screen is still the server's. */
async function compareNow() {
  const [shown, mine] = [state.plan, turn];
  if (!shown || state.busy || isLoading) return;
  const rowIn = (/** @type {Inbox} */ inbox) => inbox.plans.find((it) => it.name === shown.name);
  const isDecidable = async () => (await ask("standing", { plan: shown.name, digest: shown.digest })).decidable;
  if (state.news === "ahead" && rowIn(state.inbox)?.digest !== shown.digest && await isDecidable()) return; // which saves a snapshot
  const now = rowIn(await ask("inbox"));
  const differs = now ? now.digest !== shown.digest : !shown.empty;
  const news = !differs ? "none" : await isDecidable() ? "ahead" : now ? "moved" : "gone";
  const isSame = () => mine === turn && state.plan === shown && !state.busy;
  if (!isSame()) return;
  setNews(news, now?.summary);
  if (!now || differs || now.stamp === state.loaded.stamp) return;
  /** @type {Plan} */
  const fresh = await ask("plan", { plan: shown.name, digest: shown.digest, all: state.loaded.all });
  if (!isSame()) return;
  state.loaded.stamp = now.stamp;
  take(fresh, false);
  if (fresh.flags.length < shown.flags.length) clearFailure();
  const drawnOnce = (/** @type {Plan} */ it) => JSON.stringify([it.beginning, it.files, it.conflicts, it.steps]);
  const whole = (/** @type {Plan} */ it) => JSON.stringify({ ...it, memory: null });
  if (drawnOnce(fresh) !== drawnOnce(shown)) showPlan();
  else if (whole(fresh) !== whole(shown)) keepingFocus(drawStanding);
}
