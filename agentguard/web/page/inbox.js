// The workspace's plans, the outcome of the last decision, and what can be undone.
import { undo } from "./decide.js";
import { $, blank, button, count, digestOf, fill, h, icon, standing, when } from "./dom.js";
import { link, state } from "./state.js";

/** @param {Waiting} plan */
const planRow = (plan) => h("li", {}, h("a.plan", { href: link({ plan: plan.name }) },
  h("span.top", {}, h("strong", {}, plan.name), standing(plan.submitted), plan.clientRunning && h("span.chip", {}, "A client is running"),
    plan.conflicts && h("span.chip.warn", {}, count(plan.conflicts, "conflict")), when(plan.time)),
  plan.summary && h("span.summary", {}, plan.summary),
  h("span.quiet", {}, `${plan.extent} · `, digestOf(plan.digest))));

/** @param {Undoable} last */
const historyRow = (last) => h("li.past", {},
  h("span", {}, h("strong", {}, last.redo ? "Undone" : "Applied"), ` from ${last.plan}: `, h("span.quiet", {}, last.paths)),
  button("", last.redo ? "Redo" : "Undo", () => undo(last), { "data-key": !last.redo && "u" }));

function outcome() {
  if (!state.outcome) return null;
  const { title, output, failed, then } = state.outcome;
  const [first, ...rest] = output.split("\n");
  return h(`section.outcome${failed ? ".failed" : ""}`, { role: "status" }, icon(failed ? "warning" : "check"),
    h("div", {}, h("strong", {}, title, failed && ", but an action failed"), h("p", {}, first),
      rest.length && h("pre", { tabindex: "0" }, rest.join("\n"))), then);
}

/** @param {Undoable[]} history */
export function drawInbox(history) {
  const { plans } = state.inbox;
  const focused = document.activeElement?.getAttribute("href");
  const mayAsk = "Notification" in window && Notification.permission === "default";
  const notify = mayAsk && button(".end", "Notify me of new plans", () => Notification.requestPermission().then(() => drawInbox(history)));
  fill($("#main"), h("div.inbox", {}, outcome(),
    plans.length
      ? [h("div.lead", {}, h("h1", {}, "Inbox"), notify), h("ul.cards", {}, plans.map(planRow))]
      : blank("shield", "No plan is waiting", h("p", {}, "When an agent changes something, its plan appears here. Your files stay as they are until you approve."), notify),
    history.length && [h("h2", {}, "Most recent"), h("ul.cards", {}, history.map(historyRow))]));
  if (focused) $(`#main a[href="${CSS.escape(focused)}"]`)?.focus();
}

/** @param {Waiting[]} before */
export function announce(before) {
  const isKnown = (/** @type {Waiting} */ plan) => before.some((it) => it.submitted && it.name === plan.name && it.digest === plan.digest);
  if (!("Notification" in window) || Notification.permission !== "granted") return;
  for (const plan of state.inbox.plans.filter((it) => it.submitted && !isKnown(it))) {
    const note = new Notification(`${state.inbox.workspace.name}: plan ${plan.name} is submitted`, { body: plan.extent, tag: plan.digest });
    note.addEventListener("click", () => {
      window.focus();
      location.hash = link({ plan: plan.name });
    });
  }
}
