// One file's diff, fetched a page at a time.
import { ask } from "./api.js";
import { inOrder } from "./bidi.js";
import { $, $$, button, fill, h } from "./dom.js";
import { lazy, wake } from "./lazy.js";
import { isRevised, lastSeen } from "./looks.js";
import { explain } from "./notices.js";
import { openerOf, rowViews } from "./rows.js";
import { emit, isSplit, plan, state } from "./state.js";

export const LINE = 20; // pixels, as in diff.css

/** @type {WeakMap<Element, Shown>} */
const shownIn = new WeakMap();

/** The ways in which it can be shown, each with its label. @param {PlanFile} file @param {boolean} isWhole */
function viewsOf(file, isWhole) {
  const isNotebook = file.path.endsWith(".ipynb");
  const views = new Map([["best", isNotebook ? "By cell" : "Whole change"]]);
  if (isNotebook) views.set("raw", "Raw diff");
  if (isWhole && isRevised(file) && lastSeen(file)?.entry !== undefined) views.set("since", "Since you last looked");
  if (isWhole && plan().conflicts.some((it) => it.path === file.path && it.hasMine)) views.set("mine", "What you changed");
  return views;
}

/** @param {HTMLElement} body @param {PlanFile} file @param {Part} part @returns {Promise<void>} */
export async function loadDiff(body, file, part) {
  const isWhole = !part.step && !part.commit;
  const [views, chosen] = [viewsOf(file, isWhole), state.view.diffs.get(file.path) ?? "best"];
  const view = views.has(chosen) ? chosen : "best";
  const since = view === "since" ? lastSeen(file)?.entry : undefined;
  const split = isSplit() && (view === "since" || !["add", "delete"].includes(file.kind));
  const source = view === "mine" ? undefined : file.paths[1];
  const question = { plan: plan().name, digest: plan().digest, ...part, path: file.path, source, view, since, split };
  /** @type {DiffPage} */
  let first;
  try {
    first = await ask("file", question);
  } catch (error) {
    return fill(body, failure(error, () => loadDiff(body, file, part)));
  }
  if (!body.isConnected) return;
  const hasLines = !part.step && !first.byCell && file.kind !== "git" && view !== "mine";
  /** @type {Shown} */
  const shown = { file, question, commentable: !hasLines ? [] : view === "since" ? ["new"] : ["old", "new"], isOwn: hasLines && isWhole && view !== "since" };
  /** @param {string} name */
  async function choose(name) {
    state.view.diffs.set(file.path, name);
    await loadDiff(body, file, part);
    $("[aria-pressed=true]", body)?.focus();
  }
  const pages = [h("div.page", {}, rowViews(shown, first.rows))];
  for (let page = 1; page * first.perPage < first.total; page++) {
    const element = h("div.page");
    const size = Math.min(first.perPage, first.total - page * first.perPage);
    pages.push(lazy(element, size * LINE, () => loadPage(element, shown, page)));
  }
  shownIn.set(body, shown);
  body.style.setProperty("--digits", String(Math.max(3, String(first.lastLine).length)));
  const isBare = !first.notes.length && first.rows.every(([line]) => line?.kind === "gap");
  fill(body,
    views.size > 1 && h("div.views", {}, h("div.switch", {},
      [...views].map(([name, label]) => button("", label, () => choose(name), { "aria-pressed": String(name === view) })))),
    first.notes.map((note) => h("div.note", {}, inOrder(note))),
    isBare && h("div.note", {}, "The content is the same."),
    pages);
  emit("rows");
}

/** @param {HTMLElement} element @param {Shown} shown @param {number} page */
async function loadPage(element, shown, page) {
  try {
    const { rows } = await ask("file", { ...shown.question, page });
    if (element.isConnected) fill(element, rowViews(shown, rows));
    emit("rows");
  } catch (error) {
    fill(element, failure(error, () => loadPage(element, shown, page)));
  }
}

/** Loads or opens what holds that line. Returns it, or else what is nearest. @param {HTMLElement} body @param {string} place */
export async function findLine(body, place) {
  const [shown, find] = [shownIn.get(body), () => $(`[data-place="${CSS.escape(place)}"]`, body)];
  if (find() || !shown) return find();
  const page = $$(".page", body)[(await ask("file", { ...shown.question, line: place })).found];
  if (page) await wake(page);
  for (const gap of page && !find() ? $$(".gap", page) : []) await openerOf.get(gap)?.(Number(place));
  return find() ?? page;
}

/** @param {unknown} error @param {() => unknown} again */
const failure = (error, again) =>
  h("div.failure", { role: "alert" }, h("p", {}, "This part is not shown. ", explain(error)), button("", "Try again", again));
