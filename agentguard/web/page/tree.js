// The plan's files by folder, each with its counts and marks.
import { inOrder } from "./bidi.js";
import { KINDS } from "./card.js";
import { $$, counts, h, icon, number } from "./dom.js";
import { isRevised, isViewed } from "./looks.js";

/** @typedef {{folders: Map<string, Folder>, files: PlanFile[]}} Folder */

const MOST_OPEN = 400; // files. Past this, folders start closed
const RUN = 100;
const ROW = 27; // pixels, as in plan.css

/** @type {WeakMap<Element, PlanFile>} */
const fileOf = new WeakMap();

/** @param {PlanFile} file */
const names = (file) => (file.kind === "git" ? [file.name] : file.name.replace(/\/$/, "").split("/"));

/** @param {PlanFile[]} files */
function arrange(files) {
  /** @type {Folder} */
  const root = { folders: new Map(), files: [] };
  for (const file of files) {
    let folder = root;
    for (const name of names(file).slice(0, -1)) {
      if (!folder.folders.has(name)) folder.folders.set(name, { folders: new Map(), files: [] });
      folder = /** @type {Folder} */ (folder.folders.get(name));
    }
    folder.files.push(file);
  }
  return root;
}

/** @param {Folder} folder @returns {PlanFile[]} */
const flatten = (folder) => [...[...folder.folders.values()].flatMap(flatten), ...folder.files];

/** @param {PlanFile[]} files */
export const inTreeOrder = (files) => flatten(arrange(files));

const revisedMark = () => h("span.dot", { "role": "img", "aria-label": "Changed since you last looked" });

/** @param {string[]} flags */
const flagMark = (flags) =>
  flags.length && h("span.flagged", { "role": "img", "aria-label": "Look closely", "title": flags.join("; ") }, icon("warning"));

/** @param {PlanFile[]} files @param {(file: PlanFile) => unknown} open */
export function tree(files, open) {
  /** @param {PlanFile} file */
  function leaf(file) {
    const element = h("button.leaf", { type: "button", title: file.name, click: () => open(file) },
      h(`span.kind.${file.kind}`, { "role": "img", "aria-label": KINDS[file.kind] }, KINDS[file.kind][0]),
      h("span.name", {}, inOrder(names(file).at(-1) ?? "")),
      isRevised(file) && revisedMark(), flagMark(file.flags), counts(file));
    element.classList.toggle("viewed", isViewed(file));
    fileOf.set(element, file);
    return h("li", {}, element);
  }
  /** @param {string} name @param {Folder} folder @returns {HTMLElement} */
  function branch(name, folder) {
    const [only] = folder.folders;
    if (folder.folders.size === 1 && !folder.files.length) return branch(`${name}/${only[0]}`, only[1]);
    if (files.length <= MOST_OPEN) return h("details", { open: true }, h("summary", {}, h("span.name", {}, inOrder(name))), list(folder));
    const inside = flatten(folder);
    const marks = [inside.some(isRevised) && revisedMark(), flagMark([...new Set(inside.flatMap((file) => file.flags))])];
    const element = h("details", {}, h("summary", {}, h("span.name", {}, inOrder(name)), marks, h("span.counts", {}, number(inside.length))));
    element.addEventListener("toggle", () => element.append(list(folder)), { once: true });
    return element;
  }
  /** @param {Folder} folder */
  function list(folder) {
    const element = h("div", {}, [...folder.folders].map(([name, it]) => branch(name, it)));
    for (let at = 0; at < folder.files.length; at += RUN) {
      const run = h("ul.leaves", {}, folder.files.slice(at, at + RUN).map(leaf));
      run.style.setProperty("--guess", `${run.children.length * ROW}px`);
      element.append(run);
    }
    return element;
  }
  return list(arrange(files));
}

export function markTree() {
  for (const leaf of $$("#side .leaf")) leaf.classList.toggle("viewed", isViewed(/** @type {PlanFile} */ (fileOf.get(leaf))));
}

/** @param {PlanFile | undefined} file */
export function pointTo(file) {
  const [was] = $$("#side .leaf[aria-current]");
  if (was && fileOf.get(was) === file) return;
  was?.removeAttribute("aria-current");
  const leaf = $$("#side .leaf").find((it) => fileOf.get(it) === file);
  leaf?.setAttribute("aria-current", "true");
  if (!leaf?.closest("#side")?.matches(":hover, :focus-within")) leaf?.scrollIntoView({ block: "nearest" });
}
