// One file of a plan or of a step: its heading, and its diff, fetched a page at a time.
import { ask } from "./api.js";
import { commentBox, looseDrafts, startComment } from "./comments.js";
import { rejectPart } from "./decide.js";
import { $, $$, button, count, counts, fill, h, icon, prose } from "./dom.js";
import { lazy, wake } from "./lazy.js";
import { explain } from "./notices.js";
import { rowViews } from "./rows.js";
import { isRevised, isSplit, isViewed, lastSeen, plan, setViewed, within } from "./state.js";

const LINE = 20; // pixels, as in diff.css
const HEAD = 46;
const MARGIN = 14;
const BATCH = 25; // a plan of one batch is loaded at once, for a search or a screen reader
const MOST_STEPS = 4;
/** @type {Record<string, string>} */
export const KINDS = {
  add: "Added", delete: "Deleted", modify: "Modified", mode: "Mode", rename: "Renamed", install: "Installed", git: "Git",
};

/** @type {WeakMap<Element, PlanFile>} */
export const fileOf = new WeakMap();

/** @type {{files: PlanFile[], element: HTMLElement}[]} */
let batches = [];

/** @param {PlanFile} file @param {number} [step] */
const guessHeight = (file, step) => HEAD + (!step && isViewed(file) ? 0 : (file.added + file.removed + 8) * LINE);

/** In batches, since the browser's work on each frame grows with what it watches. @param {PlanFile[]} files @param {number} [step] */
export function cardList(files, step) {
  batches = [];
  for (let at = 0; at < files.length; at += BATCH) {
    const [some, element] = [files.slice(at, at + BATCH), h("div.batch")];
    const height = some.reduce((sum, file) => sum + guessHeight(file, step) + MARGIN, 0);
    batches.push({ files: some, element: lazy(element, height, async () => fill(element, some.map((file) => card(file, step)))) });
  }
  if (batches.length) wake(batches[0].element).then(() => $$(".file", batches[0].element).slice(0, batches.length > 1 ? 2 : BATCH).forEach(wake));
  return batches.map(({ element }) => element);
}

/** @param {string} path */
export async function findCard(path) {
  const batch = batches.find(({ files }) => files.some((file) => file.path === path));
  if (batch) await wake(batch.element);
  return batch && $$(".file", batch.element).find((it) => fileOf.get(it)?.path === path);
}

/** @param {PlanFile} file @param {number} [step] */
function card(file, step) {
  const element = h("article.file", { "tabindex": "-1", "aria-label": file.name });
  const isFolded = !step && isViewed(file);
  fileOf.set(element, file);
  return lazy(element, guessHeight(file, step), async () => {
    const [top, body] = [h("div"), h("div.diff")];
    const open = () => (file.kind === "install" ? fill(body, install(file)) : load(body, file, step, "best"));
    fill(element, heading(file, step, top, open), h("div.body", {}, top, !step && looseDrafts(file).map(commentBox), body));
    if (!step) fill(top, file.flags.map((flag) => h("p.flag", {}, icon("warning"), h("span", {}, prose(flag)))));
    element.classList.toggle("viewed", isFolded);
    if (!isFolded) await open();
  });
}

/** @param {PlanFile} file @param {number | undefined} step @param {HTMLElement} top @param {() => unknown} open */
function heading(file, step, top, open) {
  const viewed = h("input", {
    "type": "checkbox",
    "checked": isViewed(file),
    "data-key": "v",
    change({ target }) {
      const element = target.closest(".file");
      setViewed(file, target.checked);
      element.classList.toggle("viewed", target.checked);
      element.scrollIntoView({ block: "nearest" });
      element.focus({ preventScroll: true });
      if (!$(".diff > *", element)) open();
    },
  });
  const comment = () => {
    if (isViewed(file)) viewed.click();
    startComment(top, file);
  };
  const isFile = !["git", "install"].includes(file.kind);
  const steps = file.steps.slice(-MOST_STEPS).map((it) =>
    h("a", { "href": within({ step: String(it) }), "aria-label": `Step ${it}`, "title": plan().steps.find((one) => one.step === it)?.about }, String(it)));
  return h("div.head", {},
    h("h2", {}, file.from && h("span.quiet", {}, `${file.from} → `), file.name),
    !["modify", "git"].includes(file.kind) && h(`span.chip.${file.kind}`, {}, KINDS[file.kind]),
    counts(file),
    !step && isRevised(file) && h("span.chip.news", {}, lastSeen(file) ? "Revised" : "New"),
    !step && h("div.controls", {},
      steps.length && h("span.steps", {}, steps.length > 1 ? "Steps" : "Step", file.steps.length > MOST_STEPS && " …", steps),
      isFile && button(".plain", icon("comment"), comment, { "aria-label": "Comment on this file", "title": "Comment on this file", "data-key": "C" }),
      file.kind !== "git" && button(".plain.decides", "Reject", () => rejectPart(file), { "aria-label": `Reject ${file.name}`, "data-key": "X" }),
      h("label", {}, viewed, "Viewed")));
}

/** @param {PlanFile} file */
const install = (file) => h("div.install", {},
  h("p", {}, file.meaning),
  h("p.quiet", {}, "An approved install wrote these, under a folder that git ignores. Whatever another call wrote there is shown on its own."),
  h("a.button", { href: within({ all: "1" }) }, `Show all ${count(file.paths.length, "file")}`));

/** @param {HTMLElement} body @param {PlanFile} file @param {number | undefined} step @param {string} view @returns {Promise<void>} */
async function load(body, file, step, view) {
  const since = !step && isRevised(file) ? lastSeen(file)?.entry : undefined;
  const split = isSplit() && (view === "since" || !["add", "delete"].includes(file.kind));
  const question = { plan: plan().name, digest: plan().digest, step, path: file.path, source: file.paths[1], view, since, split };
  /** @type {DiffPage} */
  let first;
  try {
    first = await ask("file", question);
  } catch (error) {
    return fill(body, failure(error, () => load(body, file, step, "best")));
  }
  const isOwnDiff = !step && !first.byCell && file.kind !== "git";
  /** @type {Shown} */
  const shown = {
    file,
    question,
    commentable: !isOwnDiff ? [] : view === "since" ? ["new"] : ["old", "new"],
    hasHunks: isOwnDiff && view !== "since" && file.kind === "modify",
  };
  const hasCells = first.byCell || view === "raw" || (view === "since" && file.path.endsWith(".ipynb"));
  const views = [
    ["best", hasCells ? "By cell" : "Whole change"],
    ...(hasCells ? [["raw", "Raw diff"]] : []),
    ...(since !== undefined ? [["since", "Since you last looked"]] : []),
  ];
  /** @param {string} name */
  const choose = (name) => load(body, file, step, name).then(() => $("[aria-pressed=true]", body)?.focus());
  const pages = [h("div.page", {}, rowViews(shown, first.rows))];
  for (let page = 1; page * first.perPage < first.total; page++) {
    const element = h("div.page");
    const size = Math.min(first.perPage, first.total - page * first.perPage);
    pages.push(lazy(element, size * LINE, () => loadPage(element, shown, page)));
  }
  body.style.setProperty("--digits", String(Math.max(3, String(first.lastLine).length)));
  const isBare = !first.notes.length && first.rows.every(([line]) => line?.kind === "gap");
  fill(body,
    views.length > 1 && h("div.views", {}, h("div.switch", {},
      views.map(([name, label]) => button("", label, () => choose(name), { "aria-pressed": String(name === view) })))),
    first.notes.map((note) => h("div.note", {}, note)),
    isBare && h("div.note", {}, "The content is the same."),
    pages);
}

/** @param {HTMLElement} element @param {Shown} shown @param {number} page */
async function loadPage(element, shown, page) {
  try {
    fill(element, rowViews(shown, (await ask("file", { ...shown.question, page })).rows));
  } catch (error) {
    fill(element, failure(error, () => loadPage(element, shown, page)));
  }
}

/** @param {unknown} error @param {() => unknown} again */
const failure = (error, again) =>
  h("div.failure", { role: "alert" }, h("p", {}, "This part is not shown. ", explain(error)), button("", "Try again", again));
