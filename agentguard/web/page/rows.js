// The rows of a diff.
import { ask } from "./api.js";
import { apart, inOrder, isProse, stretches } from "./bidi.js";
import { commentBox, draftsOn, startComment } from "./comments.js";
import { $, button, count, h } from "./dom.js";
import { covers, editBox, editsOf, startEdit } from "./editor.js";
import { explain, toast } from "./notices.js";
import { pictureView } from "./pictures.js";
import { rejectPart } from "./reject.js";
import { emit } from "./state.js";
import { showWhy } from "./why.js";

const STRIDE = 20;
const MOST_AT_ONCE = 1000;
/** @type {Record<string, [string, string]>} */
const MARKS = { "+": ["add", "+"], "-": ["remove", "−"], " ": ["same", ""], "\\": ["aside", ""] };

/** Opens a gap around a line, if it hides that one. @type {WeakMap<Element, (line: number) => Promise<void> | undefined>} */
export const openerOf = new WeakMap();

/** @param {Line} line */
const textOf = (line) => line.text.map(([text]) => text).join("");

/** The pieces between two offsets. @param {Piece[]} pieces @param {number} start @param {number} end @returns {Piece[]} */
function between(pieces, start, end) {
  let at = 0;
  return pieces.flatMap(([text, colour, changed]) => {
    const kept = text.slice(Math.max(0, start - at), Math.max(0, end - at));
    at += text.length;
    return kept ? [[kept, colour, changed]] : [];
  });
}

/** @param {PlanFile} file @param {Line} line */
function codeView(file, line) {
  /** @param {Piece} piece */
  function pieceView([text, colour, changed]) {
    const tag = changed ? (line.kind === "+" ? "ins" : "del") : "span";
    return colour || changed ? h(colour ? `${tag}.t-${colour}` : tag, {}, text) : text;
  }
  const isWords = (/** @type {Piece} */ [, colour]) => colour === "comment" || colour === "string";
  const ends = stretches(textOf(line), (start, end) => isProse(file.path) || between(line.text, start, end).every(isWords));
  return h("span.code", {}, ends.flatMap((end, at) => {
    const views = between(line.text, ends[at - 1] ?? 0, end).map(pieceView);
    return at % 2 ? [apart(...views)] : views;
  }));
}

/** @param {Shown} shown @param {Line | null} line @param {("old" | "new")[]} sides whose numbers it shows @param {Edit[]} edits */
function lineView(shown, line, sides, edits) {
  if (!line) return h("div.nothing");
  const [kind, sign] = MARKS[line.kind];
  const side = line.kind === "-" ? "old" : "new";
  const numbers = sides.map((it) => h("span", { "data-number": String(line[it] || "") }));
  const comment = () => startComment(/** @type {HTMLElement} */ (view.parentElement), shown.file, line[side], side === "old", textOf(line));
  const subject = `${side === "old" ? "old " : ""}line ${line[side]}`;
  const gutter = line[side] && shown.commentable.includes(side)
    ? button(".gutter", numbers, comment, { "tabindex": "-1", "aria-label": `Comment on ${subject}`, "data-key": "c" })
    : h("span.gutter", {}, numbers);
  const why = shown.isOwn && sign && line[side]
    && button(".ask", [], () => showWhy(view, shown.file, line), { "tabindex": "-1", "aria-label": `Why ${subject}?`, "data-key": "w" });
  const view = h(`div.line.${kind}`, { "tabindex": "-1", "data-place": line.place }, gutter, h("span.sign", {}, sign), codeView(shown.file, line), why);
  if (edits.some((edit) => covers(edit, line.place))) view.classList.add("covered");
  return view;
}

/** @param {Shown} shown @param {Line} gap */
function gapView(shown, gap) {
  /** @param {number} skip @param {number} size */
  const some = (skip, size) => ({ ...gap, old: gap.old + skip, new: gap.new + skip, size });
  /** @param {number} skip @param {number} size */
  const open = (skip, size) => async () => {
    try {
      const wanted = some(skip, size);
      const rows = await ask("context", { ...shown.question, old: wanted.old, new: wanted.new, size });
      const [above, below] = [some(0, skip), some(skip + size, gap.size - skip - size)].map((it) => (it.size ? [gapView(shown, it)] : []));
      const [opened, hadFocus] = [rowViews(shown, rows), view.contains(document.activeElement)];
      view.replaceWith(...above, ...opened, ...below);
      if (hadFocus) opened.map((it) => $(".line", it)).find(Boolean)?.focus({ preventScroll: true });
      emit("rows");
    } catch (error) {
      toast(explain(error), { tone: "bad" });
    }
  };
  const isLong = gap.size > 2 * STRIDE;
  const view = h("div.gap", { tabindex: "-1" },
    isLong && button(".plain", `↓ Next ${STRIDE}`, open(0, STRIDE), { "data-key": "e" }),
    isLong && button(".plain", `↑ Previous ${STRIDE}`, open(gap.size - STRIDE, STRIDE)),
    gap.size <= MOST_AT_ONCE
      ? button(".plain", `Show ${count(gap.size, "unchanged line")}`, open(0, gap.size), { "data-key": "e" })
      : h("span", {}, count(gap.size, "unchanged line")));
  openerOf.set(view, (line) => {
    const skip = Math.max(0, line - gap.new - STRIDE / 2);
    return gap.new <= line && line < gap.new + gap.size ? open(skip, Math.min(2 * STRIDE, gap.size - skip))() : undefined;
  });
  return view;
}

/** @param {Shown} shown @param {Line} line */
function hunkView({ file, isOwn }, line) {
  const edit = () => startEdit(view, file, line.new, line.new + line.size - 1);
  const view = h("div.hunk", { "tabindex": "-1", "data-hunk": isOwn && String(line.hunk) }, h("span", {}, textOf(line)),
    isOwn && line.size && button(".plain.decides", "Edit", edit, { "aria-label": `Edit hunk ${line.hunk}`, "data-key": "E" }),
    isOwn && file.kind === "modify" && button(".plain.decides", `Reject hunk ${line.hunk}`, () => rejectPart(file, line.hunk)));
  return view;
}

/** What spans both columns. @type {Record<string, (shown: Shown, line: Line) => HTMLElement>} */
const WHOLE = {
  "gap": gapView,
  "hunk": hunkView,
  "old picture": (_, line) => pictureView("Before", textOf(line)),
  "new picture": (_, line) => pictureView("After", textOf(line)),
  "title": (_, line) => h("div.title", { "tabindex": "-1", "data-place": line.place }, inOrder(textOf(line))),
  "note": (_, line) => h("div.note", { "tabindex": "-1", "data-place": line.place }, inOrder(textOf(line))),
};

/** @param {Shown} shown @param {Row[]} rows */
export function rowViews(shown, rows) {
  const drafts = shown.commentable.length ? draftsOn(shown.file.path).filter((it) => it.version === shown.file.version) : [];
  const edits = shown.isOwn ? editsOf(shown.file).filter((it) => !it.inConflict) : [];
  return rows.flatMap((row) => {
    const first = /** @type {Line} */ (row[0] ?? row[1]);
    if (first.kind in WHOLE) return [WHOLE[first.kind](shown, first)];
    const view = h("div.row", {}, row.map((line, at) => lineView(shown, line, row.length > 1 ? [at ? "new" : "old"] : ["old", "new"], edits)));
    if (shown.isOwn && first.hunk) view.dataset.hunk = String(first.hunk);
    const [left, right] = [row[0], row.at(-1)];
    const isHere = (/** @type {Draft} */ { line, onOld }) =>
      line && (onOld ? left?.kind === "-" && left.old === line && shown.commentable.includes("old") : right?.new === line);
    return [...edits.filter((it) => it.first === right?.new).map(editBox), view, ...drafts.filter(isHere).map(commentBox)];
  });
}
