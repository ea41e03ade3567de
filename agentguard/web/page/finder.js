// "Go to a file": the tree, or the files that a text names, best first.
import { inOrder } from "./bidi.js";
import { button, fill, h, number } from "./dom.js";
import { visit } from "./position.js";
import { plan, state } from "./state.js";
import { tree } from "./tree.js";

const MOST_LISTED = 200;

/** As the server spells one, for a file inside a folded folder. @param {string} path */
const nameOf = (path) => path.replaceAll("\\", "\\\\");

/** Lower is better. @param {string} name @param {string} text */
function rank(name, text) {
  const [whole, wanted] = [name.toLowerCase(), text.toLowerCase()];
  const tests = [name === text, whole === wanted, whole.endsWith(`/${wanted}`), `/${whole}`.includes(`/${wanted}`), whole.includes(wanted)];
  return tests.includes(true) ? tests.indexOf(true) : Infinity;
}

/** By their names, a renamed one's old name, and those in folded folders. @param {string} typed */
export function filesNamed(typed) {
  const text = typed.trim().replace(/^(\.\/)+/, "");
  return plan().files
    .flatMap((file) => [{ name: file.name, from: file.from }, ...(file.meaning ? file.paths.map((path) => ({ name: nameOf(path), from: undefined })) : [])])
    .map((it) => ({ ...it, rank: Math.min(rank(it.name, text), it.from ? rank(it.from, text) + 0.5 : Infinity) }))
    .filter((it) => it.rank < Infinity)
    .sort((a, b) => a.rank - b.rank || a.name.length - b.name.length);
}

/** @param {string} file */
const open = (file) => visit({ file }, { takesFocus: true });

function listed() {
  if (!state.view.fileFilter.trim()) return [tree(plan().files, (file) => open(file.name))];
  const found = filesNamed(state.view.fileFilter);
  return [
    h("ul", {}, found.slice(0, MOST_LISTED).map(({ name, from }) =>
      h("li", {}, button(".hit", h("span", {}, from && h("span.quiet", {}, inOrder(`${from} → `)), inOrder(name)), () => open(name))))),
    !found.length && h("p.quiet", {}, "No file matches."),
    found.length > MOST_LISTED && h("p.quiet", {}, `And ${number(found.length - MOST_LISTED)} more. Type on to narrow them.`),
  ];
}

export function finder() {
  const files = h("nav.tree", { "aria-label": "Files" }, listed());
  /** @param {{target: HTMLInputElement}} event */
  function input({ target }) {
    state.view.fileFilter = target.value;
    fill(files, listed());
  }
  /** @param {KeyboardEvent} event */
  function keydown({ key }) {
    const [best] = key === "Enter" ? filesNamed(state.view.fileFilter) : [];
    if (best) open(best.name);
  }
  return [
    h("input", { "type": "search", "id": "find", "placeholder": "Go to a file", "aria-label": "Go to a file", "value": state.view.fileFilter, input, keydown }),
    files,
    h("label.progress", {}, h("span"), h("progress")),
  ];
}
