// What comes before the diffs: risks first, then actions, evidence, commits, and last the agent's own words.
import { refresh, resolve, runActions } from "./decide.js";
import { button, command, count, counts, h, icon, number, prose } from "./dom.js";
import { departed, isRevised, plan } from "./state.js";

const MOST_PLACES = 6;
const MOST_LINES = 6;

/** @param {string} classes @param {string} title @param {...(Child | Child[])} body */
const panel = (classes, title, ...body) => h(`section.panel${classes}`, { "aria-label": title }, h("h2", {}, title), ...body);

/** The first few, and a button for the rest. @template T @param {T[]} items @param {number} most @param {(item: T) => HTMLElement} view */
function few(items, most, view, tag = "li") {
  if (items.length <= most + 1) return items.map(view);
  const more = h(tag, {}, button(".link", `Show ${number(items.length - most)} more`, () => {
    const rest = document.createDocumentFragment();
    for (const item of items.slice(most)) rest.append(view(item));
    more.replaceWith(rest);
  }));
  return [...items.slice(0, most).map(view), more];
}

/** @param {(path: string) => unknown} open */
function risks(open) {
  const { flags, cautions, conflicts, clashes } = plan();
  /** @param {Plan["flags"][0]["places"][0]} place */
  const placeView = ({ name, path }) => (path ? button(".link.path", name, () => open(path)) : h("span.path", {}, name));
  return (flags.length || cautions.length) && panel(".risks", "Look closely", h("ul", {},
    flags.map(({ label, places }) =>
      h("li", {}, icon("warning"), h("div.places", {}, h("span", {}, prose(label)), few(places, MOST_PLACES, placeView, "span")))),
    cautions.map((text) => h("li", {}, icon("warning"), h("span", {}, prose(text))))),
  conflicts && h("p.next", {}, button(".decides", "Merge my changes into the plan", refresh),
    h("span", {}, "Your workspace changed after the agent began. Nothing in conflict can be applied.")),
  few(clashes, MOST_PLACES, ({ path, name }) => h("p.next", {}, h("span.path", {}, name),
    button(".decides", "Keep mine", () => resolve(path, "mine")), button(".decides", "Keep the plan's", () => resolve(path, "plan"))), "p"));
}

function actions() {
  const list = plan().actions.map((it) =>
    h("li.action", {}, h("code", {}, `$ ${it.command}`), h("span.quiet", {}, it.cwd && `in ${it.cwd}/; `, it.reason)));
  return list.length && panel("", "Actions", h("ul", {}, list),
    h("p.next", {}, button(".decides", "Run now, apply nothing", runActions), h("span.quiet", {}, "Otherwise each runs once, after you approve.")));
}

function evidence() {
  /** @param {Plan["evidence"][0]} it */
  const view = (it) => h(`li.${it.fails ? "failed" : it.current ? "passed" : "outdated"}`, {},
    icon(it.fails ? "cross" : it.current ? "check" : "clock"),
    h("div", {}, command(it.command), it.cwd !== "." && ` in ${it.cwd}`, " ", h("span.ending", {}, it.ending)));
  const runs = plan().evidence.toReversed().sort((a, b) => Number(b.fails) - Number(a.fails));
  const most = Math.max(MOST_LINES, runs.filter((it) => it.fails).length);
  return panel(".half.evidence", "Commands that ran",
    runs.length ? h("ul", {}, few(runs, most, view)) : h("p.quiet", {}, "None. No test has run on this plan."));
}

function news() {
  const [revised, gone] = [plan().files.filter(isRevised).length, departed()];
  const parts = [revised && `${count(revised, "file")} changed`, gone && `${count(gone, "file")} left the plan`].filter(Boolean);
  return parts.length && h("p.since", {}, h("span.dot"), `Since you last looked: ${parts.join(", and ")}.`);
}

/** @param {(path: string) => unknown} open */
export function brief(open) {
  const { extent, files, git, summary } = plan();
  const sum = (/** @type {"added" | "removed"} */ key) => files.reduce((total, file) => total + file[key], 0);
  return h("div", { id: "brief" },
    h("div.lead", {}, h("h1", {}, extent[0].toUpperCase() + extent.slice(1)), counts({ added: sum("added"), removed: sum("removed") }), news()),
    risks(open),
    actions(),
    git.length && panel("", "Git", h("ul.git", {}, git.map((line) => h("li", {}, line)))),
    evidence(),
    panel(".half", "The agent says", summary ? h("blockquote", { tabindex: "0" }, summary) : h("p.quiet", {}, "Nothing yet.")));
}
