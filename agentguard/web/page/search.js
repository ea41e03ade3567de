// Searching the whole plan. The browser's own find sees only what has been loaded, so this takes its keys.
import { address, within } from "./address.js";
import { ask } from "./api.js";
import { inOrder } from "./bidi.js";
import { $, $$, button, fill, h, icon, number } from "./dom.js";
import { filesNamed } from "./finder.js";
import { explain } from "./notices.js";
import { visit } from "./position.js";
import { narrow, plan, state } from "./state.js";

const SETTLE = 120; // ms after a key
const AROUND = 40; // characters
const MOST_NAMES = 20;
let timer = 0;

const search = () => state.view.search;
const question = () => JSON.stringify([plan().name, plan().digest, state.loaded.all, search().text]);

/** In all that the page holds itself: names, the summary, actions, commits, commands and prompts. @param {string} wanted @returns {Hit[]} */
function inWords(wanted) {
  /** @param {string} group @param {string} text @param {() => unknown} go @returns {Hit[]} */
  function hit(group, text, go, label = "") {
    const at = text.toLowerCase().indexOf(wanted.toLowerCase());
    const end = at + wanted.length;
    return at < 0 ? [] : [{ group, label, go, excerpt: [text.slice(Math.max(0, at - AROUND), at), text.slice(at, end), text.slice(end, end + AROUND)] }];
  }
  /** @param {Record<string, string>} [parts] */
  const to = (parts) => () => {
    document.body.classList.remove("drawer");
    location.hash = within(parts);
    $("#main").scrollTo(0, 0);
  };
  const { summary, actions, commits, evidence, steps } = plan();
  return [
    ...hit("The agent says", summary, to()),
    ...actions.flatMap((it) => hit("Actions", it.command, to())),
    ...commits.flatMap((it) => hit("Commits", `${it.subject} ${it.body}`, to({ commit: it.oid }))),
    ...evidence.flatMap((it) => hit("Commands that ran", it.command, to())),
    ...steps.flatMap((it) => (it.verb ? [] : hit("Prompts", it.about, to({ step: String(it.step) }), String(it.step)))),
    ...filesNamed(wanted).slice(0, MOST_NAMES).flatMap(({ name, from }) => hit("Names", from ? `${from} → ${name}` : name, () => visit({ file: name }))),
  ];
}

/** @param {Match} match @returns {Hit} */
const inFile = ({ file, line, mark, excerpt }) => ({
  group: file, label: line.startsWith("row") ? "" : line.replace("old", ""), mark, excerpt,
  go: () => visit({ file, line }, { isMatch: true, takesFocus: narrow.matches }),
});

/** Unless the hits are already those of this text and this version. */
async function run() {
  clearTimeout(timer);
  const [asked, { text }] = [question(), search()];
  if (search().answered === asked) return;
  try {
    const found = text ? await ask("search", { plan: plan().name, digest: plan().digest, all: Boolean(address().all), text }) : { matches: [], hasMore: false };
    if (!state.plan || asked !== question() || search().answered === asked) return;
    const hits = [...found.matches.map(inFile), ...(text ? inWords(text) : [])];
    const chosen = JSON.stringify(search().hits[search().at]); // it stays chosen when the plan is unfolded or reloaded
    Object.assign(search(), { answered: asked, hits, hasMore: found.hasMore, at: hits.findIndex((it) => JSON.stringify(it) === chosen) });
    drawHits();
  } catch (error) {
    if ($("#hits")) fill($("#hits"), h("p", {}, explain(error)));
  }
}

/** @param {number} at */
function choose(at) {
  search().at = at;
  $$("#hits .hit").forEach((it, index) => (it.ariaCurrent = index === at ? "true" : null));
  $("#hits [aria-current]")?.scrollIntoView({ block: "nearest" });
  search().hits[at].go();
}

/** @param {1 | -1} way */
export async function nextHit(way) {
  await run();
  const { hits, at } = search();
  if (hits.length) choose((Math.max(at, way < 0 ? 0 : -1) + way + hits.length) % hits.length);
}

function drawHits() {
  const { hits, hasMore, text, at: chosen } = search();
  if (!$("#hits")) return;
  /** @param {Hit} hit @param {number} at */
  const view = ({ group, label, mark, excerpt: [before, match, after] }, at) => [
    group !== hits[at - 1]?.group && h("h3", {}, inOrder(group)),
    button(`.hit${mark === "+" ? ".add" : mark === "-" ? ".remove" : ""}`,
      [label && h("span.quiet", {}, mark?.trim(), label), h("code", {}, inOrder(before), h("mark", {}, inOrder(match)), inOrder(after))],
      () => choose(at), { "aria-current": at === chosen && "true", "id": `hit-${at}` }),
  ];
  const total = hits.length === 1 ? "1 match" : `${number(hits.length)} matches`;
  fill($("#total"), !text ? "In every file, folded or not" : hasMore ? `The first ${total}. Type on to narrow them` : hits.length ? total : "No match");
  fill($("#hits"), hits.flatMap(view));
}

/** @param {() => void} close */
export function searchPanel(close) {
  const field = h("input", {
    "type": "search", "id": "search", "placeholder": "Search the plan", "aria-label": "Search the plan", "maxlength": "1000", "value": search().text,
    input({ target }) {
      search().text = target.value;
      clearTimeout(timer);
      timer = setTimeout(() => state.plan && run(), SETTLE);
    },
    keydown: (event) => event.key === "Enter" && nextHit(event.shiftKey ? -1 : 1),
  });
  return [
    h("div.searching", { role: "search" }, field, button(".plain", icon("cross"), close, { "aria-label": "Close the search" })),
    h("p.quiet", { id: "total", role: "status" }),
    h("nav.tree", { "id": "hits", "aria-label": "Matches" }),
  ];
}

/** Once the panel is on the page. */
export function resumeSearch() {
  if (search().answered === question()) drawHits();
  else run();
}
