// The timeline of the calls that changed the plan, and one step's own diff.
import { ask } from "./api.js";
import { cardList } from "./card.js";
import { rewind } from "./decide.js";
import { button, command, fill, h, when } from "./dom.js";
import { explain } from "./notices.js";
import { plan, within } from "./state.js";

const standsAt = () => plan().steps.findLast((it) => it.digest === plan().digest);

/** @param {number} chosen */
export const timeline = (chosen) => h("ol.timeline", {}, plan().steps.map((it) => h("li", {},
  h("a", { "href": within({ step: String(it.step) }), "aria-current": it.step === chosen && "step" },
    h("span.number", {}, String(it.step)),
    h("span", {}, h("strong", {}, it.tool), it === standsAt() && h("span.chip.news", {}, "Now"), h("code", {}, it.about), when(it.time))))));

/** @param {Step} step */
export function stepView(step) {
  const files = h("div", { id: "files" });
  const none = h("p.quiet", {}, "This step changed no file: only actions or git's data, or it records a decision of yours.");
  ask("step", { plan: plan().name, digest: plan().digest, step: step.step }).then(
    (/** @type {PlanFile[]} */ made) => fill(files, made.length ? cardList(made, step.step) : none),
    (error) => fill(files, h("p.failure", {}, explain(error))));
  return [
    h("div.lead", {}, h("h1", {}, `Step ${step.step}: ${step.tool}`), h("span.quiet", {}, when(step.time)),
      step !== standsAt() && button(".decides.end", "Rewind to this step", () => rewind(step))),
    h("p.about", {}, command(step.about)),
    files,
  ];
}
