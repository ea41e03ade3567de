// The workspace's plans, the outcome of the last decision, and the history.
import { link } from "./address.js";
import { blank, button, count, digestOf, h, icon, standing, when } from "./dom.js";
import { actRow } from "./history.js";
import { emit, state } from "./state.js";

const MOST_RECENT = 5;

/** @param {Waiting} plan */
const planRow = (plan) => h("li", {}, h("a.plan", { id: `plan-${plan.name}`, href: link({ plan: plan.name }) },
  h("span.top", {}, h("strong", {}, plan.name), standing(plan.submitted), plan.clientRunning && h("span.chip", {}, "A client is running"),
    plan.conflicts && h("span.chip.warn", {}, count(plan.conflicts, "conflict")), when(plan.time)),
  plan.summary && h("span.summary", { dir: "auto" }, plan.summary),
  h("span.quiet", {}, `${plan.extent} · `, digestOf(plan.digest))));

function outcome() {
  if (!state.outcome) return null;
  const { title, output, failed } = state.outcome;
  const [first, ...rest] = output.split("\n");
  return h(`section.outcome${failed ? ".failed" : ""}`, { role: "status" }, icon(failed ? "warning" : "check"),
    h("div", {}, h("strong", {}, title, failed && ", but an action failed"), h("p", {}, first),
      rest.length && h("pre", { tabindex: "0" }, rest.join("\n"))));
}

export function inboxView() {
  const { plans, history } = state.inbox;
  const mayAsk = "Notification" in window && Notification.permission === "default";
  const notify = mayAsk && button(".end", "Notify me of new plans", () => Notification.requestPermission().then(() => emit("reload")));
  return h("div.inbox", {}, outcome(),
    plans.length
      ? [h("div.lead", {}, h("h1", {}, "Inbox"), notify), h("ul.cards", {}, plans.map(planRow))]
      : blank("shield", "No plan is waiting", h("p", {}, "When an agent changes something, its plan appears here. Your files stay as they are until you approve."), notify),
    history.length && [
      h("div.lead", {}, h("h2", {}, "Most recent"), h("a.end.link", { href: link({ view: "history" }) }, "The whole history")),
      h("ul.cards", {}, history.slice(0, MOST_RECENT).map(actRow)),
    ]);
}

/** @param {Act[]} acts */
export const historyView = (acts) => h("div.inbox", {}, outcome(), acts.length
  ? [h("div.lead", {}, h("h1", {}, "History")), h("ul.cards", {}, acts.map(actRow))]
  : blank("clock", "Nothing has been decided yet", h("p", {}, "Every approval and rejection will be listed here.")));

/** @param {Waiting[]} before */
export function announce(before) {
  const isKnown = (/** @type {Waiting} */ plan) => before.some((it) => it.submitted && it.name === plan.name && it.summary === plan.summary);
  if (!("Notification" in window) || Notification.permission !== "granted") return;
  for (const plan of state.inbox.plans.filter((it) => it.submitted && !isKnown(it))) {
    const note = new Notification(`${state.inbox.workspace.name}: plan ${plan.name} is submitted`, { body: plan.extent, tag: plan.digest });
    note.addEventListener("click", () => {
      window.focus();
      location.hash = link({ plan: plan.name });
    });
  }
}
