// The timeline of the calls that changed the plan, and what stands above one step's own diff.
import { within } from "./address.js";
import { inOrder } from "./bidi.js";
import { button, command, h, when } from "./dom.js";
import { dialog } from "./notices.js";
import { attempt, carryOn, send } from "./sending.js";
import { plan } from "./state.js";

/** Its prompt, its command, or what it did to which files. @param {Step} step */
export const stepTitle = ({ verb, about }) => (verb ? [`${verb} `, command(about)] : [h("q", { dir: "auto" }, about)]);

/** @param {Step} step */
const standing = ({ step, inForce }) => (step === plan().standsAt ? h("span.chip.news", {}, "Now") : !inForce && h("span.chip", {}, "Taken back"));

/** @param {number} chosen */
export const timeline = (chosen) => h("ol.timeline", {}, plan().steps.map((it) => h("li", {},
  h("a", { "id": `step-${it.step}`, "href": within({ step: String(it.step) }), "aria-current": it.step === chosen && "step" },
    h("span.number", {}, String(it.step)),
    h("span", {}, h("span.subject", {}, it.verb && h("strong", {}, `${it.verb} `), it.verb ? inOrder(it.about) : it.about), when(it.time), standing(it))))));

/** @param {Step} step */
async function rewind({ step }) {
  const shown = plan();
  const body = [h("p", {}, "The plan becomes what it was after this step, and the agent is told. Later steps stay reachable.")];
  if (!await dialog(`Rewind to step ${step}?`, body, "Rewind")) return;
  await attempt("Rewinding", async () => {
    const outcome = await send(shown, "rewind", { step });
    history.pushState(null, "", within());
    carryOn(outcome);
  });
}

/** @param {Step} step */
export const stepHeading = (step) => [
  h("div.lead", {}, h("h1", {}, `Step ${step.step}`), when(step.time), standing(step),
    step.step !== plan().standsAt && button(".decides.end", "Rewind to this step", () => rewind(step))),
  h("p.about", {}, stepTitle(step), !step.verb && h("span.chip", { title: "The client reported this. Nothing has checked it." }, "The prompt, by the client's word")),
];
