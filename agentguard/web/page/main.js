// Which screen the address names, and watching the server. A plan that moves on is never swapped in unasked.
import { ask, hasToken, Refusal, takeToken } from "./api.js";
import { $, blank, button, fill, h, icon, prose } from "./dom.js";
import { drawHosts } from "./hosts.js";
import { announce, drawInbox } from "./inbox.js";
import { onKey, showHelp } from "./keys.js";
import { forgetSleepers } from "./lazy.js";
import { banner, explain, toast } from "./notices.js";
import { drawMarks, drawPlan, drawStanding, followScroll, keepPlace } from "./plan.js";
import { adoptOtherTab, link, narrow, place, recall, state } from "./state.js";

const RETRY_SECONDS = 2;
const OUTDATED = "You see the earlier version, which can no longer be approved.";
const NEWS = {
  ahead: ["The running client has written more.", "Your decisions cover what you see here, and its later work stays in the plan."],
  moved: ["This plan has changed since you opened it.", OUTDATED],
  gone: ["This plan was applied or dropped elsewhere.", OUTDATED],
};
let turn = 0; // a later load makes an earlier one's answer worthless
let isLoading = false;
let loaded = { all: false, stamp: "" };

function toggleTheme() {
  const isDark = (localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  localStorage.setItem("theme", isDark ? "light" : "dark");
  document.documentElement.style.colorScheme = isDark ? "light" : "dark";
}

function drawTitle() {
  const waiting = state.inbox.plans.filter((plan) => plan.submitted).length;
  document.title = (waiting ? `(${waiting}) ` : "") + [state.plan?.name, state.inbox.workspace.name, "agentguard"].filter(Boolean).join(" · ");
}

function drawFrame() {
  const { name } = state.inbox.workspace;
  forgetSleepers();
  drawTitle();
  document.body.classList.remove("drawer");
  $("#side").hidden = true;
  fill($("#crumbs"), h("a.brand", { "href": "#", "aria-label": "agentguard inbox", "data-key": "i" }, icon("shield"), h("span", {}, "agentguard")),
    name && h("a.workspace", { href: "#" }, name));
  fill($("#tools"), button(".plain", icon("theme"), toggleTheme, { "aria-label": "Light or dark", "title": "Light or dark" }),
    button(".plain", icon("keys"), showHelp, { "aria-label": "Keys", "title": "Keys (?)" }));
  $("#main").scrollTo(0, 0); // the risks come first
  for (const id of ["#decisions", "#side", "#main"]) fill($(id));
  $("#main").focus();
}

function redraw() {
  if (!state.plan) return;
  const comeBack = keepPlace();
  drawFrame();
  drawPlan();
  comeBack();
}

/** @param {string} title @param {unknown} error */
function drawFailure(title, error) {
  state.plan = null;
  drawFrame();
  fill($("#main"), blank("warning", title, h("p", {}, explain(error))));
}

/** @param {News} news */
function setNews(news) {
  const [what, means] = news === "none" ? [] : NEWS[news];
  const action = news === "gone" ? h("a.button", { href: "#" }, "Back to the inbox") : button("", "Show the new version", () => load(), { "data-key": "r" });
  state.news = news;
  banner("moved", what ? [h("strong", {}, what), " ", means] : undefined, action);
  drawMarks();
}

/** @param {unknown} [error] */
function setTrouble(error) {
  state.troubled = Boolean(error);
  banner("trouble", error ? explain(error) : undefined);
  drawMarks();
}

/** @param {{own?: string | null, digest?: string}} [options] `own`: the digest that the person's decision left */
async function load({ own, digest } = {}) {
  const [mine, { plan: name, all }] = [++turn, place()];
  const waiting = () => state.inbox.plans.find((it) => it.name === name);
  const stamp = waiting()?.stamp ?? "";
  const isOpen = Boolean(name) && state.plan?.name === name;
  isLoading = true;
  try {
    const request = name ? ask("plan", { plan: name, digest: digest ?? (isOpen ? own : null), all: Boolean(all) }) : ask("history");
    const answer = await request.finally(() => (isLoading &&= mine !== turn));
    if (mine !== turn) return;
    const comeBack = name && state.plan?.name === name ? keepPlace() : null;
    if (name || state.plan || !$(".inbox")) {
      state.plan = name ? answer : null;
      drawFrame();
    }
    setNews(digest || (isOpen && own && state.news === "ahead") ? state.news : "none");
    if (!name) return drawInbox(answer);
    state.outcome = null;
    loaded = { all: Boolean(all), stamp };
    recall(own === answer.digest);
    drawPlan();
    comeBack?.();
    if (state.news === "ahead" || waiting()?.stamp !== stamp || waiting()?.digest !== answer.digest) await compare();
  } catch (error) {
    if (mine !== turn) return;
    if (error instanceof Refusal && error.code === "empty_plan") location.replace("#");
    else if (error instanceof Refusal && error.code === "stale_digest" && isOpen) setNews("moved");
    else if (state.plan && name) toast(explain(error), { tone: "bad" });
    else drawFailure("This cannot be shown", error);
  }
}

/** Whether the plan on screen is still the server's. */
async function compare() {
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
  setNews(news);
  if (!now || differs || now.stamp === loaded.stamp) return;
  /** @type {Plan} */
  const fresh = await ask("plan", { plan: shown.name, digest: shown.digest, all: loaded.all });
  if (!isSame()) return;
  loaded.stamp = now.stamp;
  state.plan = fresh;
  if (JSON.stringify(fresh.files) === JSON.stringify(shown.files)) drawStanding();
  else redraw();
}

function route() {
  if (place().token) return location.reload();
  const { plan: name, all } = place();
  if (!state.plan || state.plan.name !== name) return load();
  if (loaded.all !== Boolean(all)) return load({ digest: state.plan.digest });
  drawFrame();
  drawPlan();
}

async function watch() {
  let isStarted = false;
  let hasFailed = false;
  for (;;) {
    try {
      const before = state.inbox;
      state.inbox = await ask("inbox", { stamp: hasFailed ? "" : before.stamp });
      setTrouble();
      drawHosts(state.inbox.hosts);
      drawTitle();
      if (!isStarted) {
        const [only, second] = state.inbox.plans;
        if (isFirstVisit && only && !second) history.replaceState(null, "", link({ plan: only.name, ...place() }));
        isStarted = true;
        await load();
      } else if (hasFailed || before.stamp !== state.inbox.stamp) {
        announce(before.plans);
        await (state.plan ? compare() : load());
      }
      hasFailed = false;
    } catch (error) {
      hasFailed = true;
      if (isStarted) setTrouble(error);
      else drawFailure("The review cannot be opened", error);
      if (error instanceof Refusal && error.code === "refused") return;
      await new Promise((resolve) => setTimeout(resolve, RETRY_SECONDS * 1000));
    }
  }
}

const isFirstVisit = takeToken();
document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
addEventListener("hashchange", route);
addEventListener("focus", () => state.plan && adoptOtherTab() && redraw());
narrow.addEventListener("change", redraw);
document.addEventListener("keydown", onKey);
document.addEventListener("redraw", redraw);
document.addEventListener("marks", drawMarks);
document.addEventListener("reload", (event) => load({ own: /** @type {CustomEvent} */ (event).detail }));
document.addEventListener("doubt", () => compare().catch(() => null)); // `watch` says what is wrong
$("#main").addEventListener("scrollend", followScroll);
drawFrame();
if (hasToken()) {
  fill($("#main"), h("p.loading", { role: "status" }, "Loading…"));
  watch();
} else {
  const how = "Open the whole address that `agentguard review --web` printed, with the part after the #.";
  fill($("#main"), blank("shield", "This page needs its token", h("p", {}, prose(how))));
}
