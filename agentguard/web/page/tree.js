// The plan's files by folder, each with its counts and marks.
import { KINDS } from "./card.js";
import { $$, counts, h, icon } from "./dom.js";
import { isRevised, isViewed } from "./state.js";

/** @typedef {{folders: Map<string, Folder>, files: PlanFile[]}} Folder */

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

/** @param {PlanFile[]} files @param {(file: PlanFile) => unknown} open */
export function tree(files, open) {
  /** @param {PlanFile} file */
  function leaf(file) {
    const element = h("button.leaf", { type: "button", title: file.name, click: () => open(file) },
      h(`span.kind.${file.kind}`, { "role": "img", "aria-label": KINDS[file.kind] }, KINDS[file.kind][0]),
      h("span.name", {}, names(file).at(-1)),
      isRevised(file) && h("span.dot", { "role": "img", "aria-label": "Changed since you last looked" }),
      file.flags.length && h("span.flagged", { "role": "img", "aria-label": "Look closely", "title": file.flags.join("; ") }, icon("warning")),
      counts(file));
    fileOf.set(element, file);
    return h("li", {}, element);
  }
  /** @param {string} name @param {Folder} folder @returns {HTMLElement} */
  function branch(name, folder) {
    const [only] = folder.folders;
    if (folder.folders.size === 1 && !folder.files.length) return branch(`${name}/${only[0]}`, only[1]);
    return h("li", {}, h("details", { open: true }, h("summary", {}, name), list(folder)));
  }
  /** @param {Folder} folder */
  const list = (folder) => h("ul", {}, [...folder.folders].map(([name, it]) => branch(name, it)), folder.files.map(leaf));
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
