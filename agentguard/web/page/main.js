// Starting the page, following its address, and watching the server.
import { address, link } from "./address.js";
import { ask, hasToken, Refusal, takeToken } from "./api.js";
import { drawRejected } from "./brief.js";
import { $, $$, blank, h, prose } from "./dom.js";
import { drawHosts } from "./hosts.js";
import { announce } from "./inbox.js";
import { onKey } from "./keys.js";
import { wake } from "./lazy.js";
import { compare, load } from "./loading.js";
import { adoptOtherTabs, save, takeLeftovers } from "./memory.js";
import { banner, clearFailure, explain } from "./notices.js";
import { drawMarks } from "./plan.js";
import { arrive, notePlace } from "./position.js";
import { drawRunning } from "./running.js";
import { drawTitle, isDrawn, show, showFailure, showPlan } from "./screen.js";
import { narrow, prefersSplit, state } from "./state.js";
import { leaveDock } from "./typing.js";

const RETRY_SECONDS = 2;
const SETTLE = 100; // ms after scrolling or loading
const HEAD_START = 1000; // ms, at most, that the first diff has the server to itself
let settling = 0;

/** @param {unknown} [error] */
function setTrouble(error) {
  if (state.troubled && !error) clearFailure();
  state.troubled = Boolean(error);
  banner("trouble", error ? explain(error) : undefined);
  drawMarks();
}

function route() {
  if (address().token) return location.reload();
  const { plan: name, all } = address();
  clearFailure();
  if (!state.plan || state.plan.name !== name) return load();
  if (state.loaded.all !== Boolean(all)) return load({ digest: state.plan.digest });
  return isDrawn() ? arrive() : showPlan();
}

/** A plan is shown before the inbox is asked for, which has to look at every plan. */
async function start() {
  const { workspace, names } = await ask("opening");
  state.inbox.workspace = workspace;
  if (isFirstVisit && names.length === 1 && !address().view) history.replaceState(null, "", link({ plan: names[0], ...address() }));
  takeLeftovers();
  if (!address().plan) return;
  await load();
  await Promise.race([Promise.all($$("#files .file").slice(0, 1).map(wake)), new Promise((late) => setTimeout(late, HEAD_START))]);
}

async function watch() {
  let known = state.inbox; // a decision also brings `state.inbox` up to date
  let [isStarted, hasFailed] = [false, false];
  for (;;) {
    const before = known;
    try {
      if (!isStarted) await start();
      isStarted = true;
      known = state.inbox = await ask("inbox", { stamp: hasFailed ? "" : before.stamp });
      setTrouble();
      for (const draw of [drawHosts, drawRunning, drawRejected, drawTitle]) draw();
      if (hasFailed || before.stamp !== known.stamp) {
        if (before.stamp) announce(before.plans);
        save();
        await (state.plan ? compare() : load());
      }
      hasFailed = false;
    } catch (error) {
      hasFailed = true;
      if (isStarted) setTrouble(error);
      else showFailure("The review cannot be opened", error);
      if (error instanceof Refusal && error.code === "refused") return;
      await new Promise((resolve) => setTimeout(resolve, RETRY_SECONDS * 1000));
    }
  }
}

function notePlaceSoon() {
  clearTimeout(settling);
  settling = setTimeout(() => state.plan && isDrawn() && notePlace(), SETTLE);
}

const isFirstVisit = takeToken();
history.scrollRestoration = "manual";
document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
addEventListener("hashchange", route);
addEventListener("focus", () => state.plan && adoptOtherTabs().then((any) => any && showPlan(), () => null)); // `watch` says what is wrong
addEventListener("beforeunload", (event) => state.troubled && state.unsaved.size && event.preventDefault());
narrow.addEventListener("change", () => prefersSplit() && showPlan());
document.addEventListener("keydown", onKey);
document.addEventListener("click", (event) => /** @type {Element} */ (event.target).closest("a") && notePlace(), { capture: true });
document.addEventListener("redraw", showPlan);
document.addEventListener("marks", drawMarks);
document.addEventListener("rows", leaveDock);
document.addEventListener("rows", notePlaceSoon);
document.addEventListener("reload", (event) => load({ own: /** @type {CustomEvent} */ (event).detail }));
document.addEventListener("doubt", () => compare().catch(() => null));
$("#main").addEventListener("scroll", notePlaceSoon, { passive: true });
if (hasToken()) {
  show("loading", h("p.loading", { role: "status" }, "Loading…"));
  watch();
} else {
  const how = "Open the whole address that `agentguard review --web` printed, with the part after the #.";
  show("failure", blank("shield", "This page needs its token", h("p", {}, prose(how))));
}
