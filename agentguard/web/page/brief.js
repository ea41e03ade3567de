// What comes before the diffs: risks first, then actions, commits, evidence, and last the agent's own words.
import { runActions } from "./approve.js";
import { inOrder } from "./bidi.js";
import { commitLinks } from "./commits.js";
import { choices, merge } from "./conflict.js";
import { $, button, code, count, counts, fillIfNew, h, icon, prose } from "./dom.js";
import { editBox, orphanedEdits } from "./editor.js";
import { extentOf } from "./extent.js";
import { actRow, rejectedIn } from "./history.js";
import { departed, isRevised } from "./looks.js";
import { few, panel } from "./panels.js";
import { visit } from "./position.js";
import { runsPanel } from "./runs.js";
import { plan, state } from "./state.js";

const MOST_PLACES = 6;
const MOST_REJECTED = 3;

function risks() {
  const { flags, cautions, conflicts, files } = plan();
  /** @param {Plan["flags"][0]["places"][0]} place */
  const placeView = ({ name, file }) => (file ? button(".link.path", inOrder(name), () => visit({ file })) : h("span.path", {}, inOrder(name)));
  const withoutCard = conflicts.filter((it) => it.isMerged && !files.some((file) => file.paths.includes(it.path)));
  return (flags.length || cautions.length || conflicts.length) && panel(".risks", "Look closely", h("ul", {},
    flags.map(({ label, places }) =>
      h("li", {}, icon("warning"), h("div.places", {}, h("span", {}, prose(label)), few(label, places, MOST_PLACES, placeView, "span")))),
    cautions.map((text) => h("li", {}, icon("warning"), h("span", {}, prose(text))))),
  conflicts.some((it) => !it.isMerged) && h("p.next", {}, button(".decides", "Merge my changes into the plan", merge),
    h("span", {}, "Your workspace changed after the agent began. Nothing in conflict can be applied.")),
  few("clashes", withoutCard, MOST_PLACES, (it) => h("p.next", {}, h("span.path", {}, inOrder(it.name)), choices(it)), "p"));
}

function actions() {
  const list = plan().actions.map((it) =>
    h("li.action", {}, code(`$ ${it.command}`), h("span.quiet", {}, it.cwd && `in ${it.cwd}/; `, it.reason)));
  return list.length && panel("", "Actions", h("ul", {}, list),
    h("p.next", {}, button(".decides", "Run now, apply nothing", runActions), h("span.quiet", {}, "Otherwise each runs once, after you approve.")));
}

function news() {
  const [revised, gone] = [plan().files.filter(isRevised).length, departed()];
  const parts = [revised && `${count(revised, "file")} changed`, gone && `${count(gone, "file")} left the plan`].filter(Boolean);
  return parts.length && h("p.since", {}, h("span.dot"), `Since you last looked: ${parts.join(", and ")}.`);
}

export function drawRejected() {
  const acts = $("#rejected") ? rejectedIn(state.inbox.history) : null;
  if (acts) fillIfNew($("#rejected"), acts, () => [acts.length && panel("", "Rejected from this plan", h("ul", {}, few("rejected", acts, MOST_REJECTED, actRow)))]);
}

export function brief() {
  const { files, git, summary } = plan();
  const sum = (/** @type {"added" | "removed"} */ key) => files.reduce((total, file) => total + file[key], 0);
  const extent = extentOf(plan());
  return [
    h("div.lead", {}, h("h1", {}, extent[0].toUpperCase() + extent.slice(1)), counts({ added: sum("added"), removed: sum("removed") }), news()),
    risks(),
    actions(),
    git.length && panel("", "Git", commitLinks(), h("ul.git", {}, git.map((line) => h("li", {}, h("span", {}, inOrder(line)))))),
    runsPanel(),
    panel(".half", "The agent says", summary ? h("blockquote", { tabindex: "0" }, summary) : h("p.quiet", {}, "Nothing yet.")),
    h("div", { id: "rejected" }),
    ...orphanedEdits().map(editBox),
  ];
}
