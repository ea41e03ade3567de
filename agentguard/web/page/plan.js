// A plan's screen: the buttons that decide, the side bar, and the files of the whole, of a commit or of a step.
import { isWhole, part, within } from "./address.js";
import { ask } from "./api.js";
import { approve } from "./approve.js";
import { brief, drawRejected } from "./brief.js";
import { cardList } from "./card.js";
import { unsent } from "./comments.js";
import { commitHeading } from "./commits.js";
import { $, $$, blank, button, digestOf, fill, h, icon, number, standing } from "./dom.js";
import { explain } from "./notices.js";
import { rejectPlan, sendBack } from "./reject.js";
import { backToFiles, drawProgress, drawSide, openSide } from "./side.js";
import { emit, isStopped, plan, prefersSplit, state } from "./state.js";
import { stepHeading } from "./steps.js";
import { inTreeOrder } from "./tree.js";

function tools() {
  /** @param {string} label @param {boolean} split */
  const option = (label, split) => button("", label, () => {
    localStorage.setItem("layout", split ? "split" : "unified");
    emit("redraw");
  }, { "aria-pressed": String(split === prefersSplit()), "data-key": split !== prefersSplit() && "s" });
  const drawer = () => $("#contents").setAttribute("aria-expanded", String(document.body.classList.toggle("drawer")));
  return [
    h("div.switch", { "role": "group", "aria-label": "Layout" }, option("Unified", false), option("Side by side", true)),
    button(".plain", icon("list"), drawer, { "id": "contents", "aria-label": "Files, commits and steps", "aria-expanded": "false" }),
    button(".plain", icon("search"), () => openSide(true), { "aria-label": "Search", "title": "Search the plan (Ctrl+F)" }),
  ];
}

/** All that can change while the digest stays. */
export function drawStanding() {
  const { empty, submitted, conflicts, digest } = plan();
  const isClashing = conflicts.some((it) => it.isMerged);
  fill($("#standing"), !empty && [isClashing ? h("span.chip.warn", {}, "In conflict") : standing(submitted), digestOf(digest)]);
  if ($("#brief")) fill($("#brief"), brief());
  drawRejected();
  drawMarks();
}

function drawEmpty() {
  const past = plan().steps.at(-1);
  fill($("#main"), blank("check", "This plan is empty", h("p", {}, "Nothing in it waits for you."),
    h("p", {}, h("a.button", { href: "#" }, "Back to the inbox"), " ", past && h("a.button", { href: within({ step: String(past.step) }) }, "See its steps"))),
  h("div.inbox", { id: "rejected" }));
}

/** A step's or a commit's own diff. */
async function drawPart() {
  const [wanted, files] = [part(), h("div", { id: "files" })];
  const [step, commit] = [plan().steps.find((it) => it.step === wanted.step), plan().commits.find((it) => it.oid === wanted.commit)];
  const none = commit ? "This commit changes no file." : "This step changed no file: only actions or git's data, or it records a decision of yours.";
  fill($("#main"), step && stepHeading(step), commit && commitHeading(commit), files);
  try {
    /** @type {PlanFile[]} */
    const made = await ask("part", { plan: plan().name, digest: plan().digest, ...wanted });
    if (files.isConnected) fill(files, made.length ? cardList(made, wanted) : h("p.quiet", {}, none));
  } catch (error) {
    fill(files, h("p.failure", {}, explain(error)));
  }
}

/** Into an empty frame. It resolves once the files are on the page. */
export function drawPlan() {
  $("#crumbs").append(h("strong", {}, plan().name), h("span", { id: "standing" }));
  const drawn = isWhole() ? Promise.resolve() : drawPart();
  if (plan().empty && isWhole()) drawEmpty();
  else {
    $("#tools").prepend(...tools());
    // Approval is of the whole plan, so it is offered only where the whole plan is shown.
    fill($("#decisions"), !isWhole() ? h("a.button", { href: backToFiles() }, "Back to the whole plan") : [
      button(".decides", "Reject", rejectPlan, { "aria-label": "Reject the plan", "data-key": "R" }),
      button(".decides", ["Send back", h("span.chip", { id: "unsent" })], sendBack, { "data-key": "b" }),
      button(".primary.decides", "Approve", approve, { "data-key": "a" }),
    ]);
    drawSide();
    if (isWhole()) fill($("#main"), h("div", { id: "brief" }), h("div", { id: "files" }, cardList(inTreeOrder(plan().files), {})));
  }
  drawStanding();
  return drawn;
}

export function drawMarks() {
  document.body.classList.toggle("stopped", isStopped());
  for (const element of $$("#decisions .decides, .lead .decides, #brief .decides")) element.toggleAttribute("disabled", isStopped());
  if (!state.plan || !$("#unsent")) return;
  fill($("#unsent"), unsent().length && number(unsent().length));
  drawProgress();
}
