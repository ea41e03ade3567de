// The rows of a diff.
import { ask } from "./api.js";
import { commentBox, draftsAt, startComment } from "./comments.js";
import { rejectPart } from "./decide.js";
import { $, button, count, fill, h } from "./dom.js";
import { explain, toast } from "./notices.js";

const STRIDE = 20;
const MOST_AT_ONCE = 1000;
/** @type {Record<string, [string, string]>} */
const MARKS = { "+": ["add", "+"], "-": ["remove", "−"], " ": ["same", ""], "\\": ["aside", ""] };

/** @param {Line} line */
const textOf = (line) => line.text.map(([text]) => text).join("");

/** @param {Line} line */
function code(line) {
  const element = h("span.code");
  for (const [text, colour, changed] of line.text) {
    const tag = changed ? (line.kind === "+" ? "ins" : "del") : "span";
    element.append(colour || changed ? h(colour ? `${tag}.t-${colour}` : tag, {}, text) : text);
  }
  return element;
}

/** @param {Shown} shown @param {Line | null} line @param {("old" | "new")[]} sides whose numbers it shows */
function lineView(shown, line, sides) {
  if (!line) return h("div.nothing");
  const [kind, sign] = MARKS[line.kind];
  const side = line.kind === "-" ? "old" : "new";
  const numbers = sides.map((it) => h("span", { "data-number": String(line[it] || "") }));
  const comment = () => startComment(/** @type {HTMLElement} */ (view.parentElement), shown.file, line[side], side === "old", textOf(line));
  const label = `Comment on ${side === "old" ? "old " : ""}line ${line[side]}`;
  const gutter = line[side] && shown.commentable.includes(side)
    ? button(".gutter", numbers, comment, { "tabindex": "-1", "aria-label": label, "data-key": "c" })
    : h("span.gutter", {}, numbers);
  const view = h(`div.line.${kind}`, { tabindex: "-1" }, gutter, h("span.sign", {}, sign), code(line));
  return view;
}

/** @param {Shown} shown @param {Line} gap */
function gapView(shown, gap) {
  /** @param {number} skip @param {number} size */
  const part = (skip, size) => ({ ...gap, old: gap.old + skip, new: gap.new + skip, size });
  /** @param {number} skip @param {number} size */
  const open = (skip, size) => async () => {
    try {
      const wanted = part(skip, size);
      const rows = await ask("context", { ...shown.question, old: wanted.old, new: wanted.new, size });
      const [above, below] = [part(0, skip), part(skip + size, gap.size - skip - size)].map((it) => (it.size ? [gapView(shown, it)] : []));
      const opened = rowViews(shown, rows);
      view.replaceWith(...above, ...opened, ...below);
      $(".line", opened[0]).focus({ preventScroll: true });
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
  return view;
}

/** @param {Shown} _ @param {Line} line */
function pictureView(_, line) {
  const [side, address] = [line.kind === "old picture" ? "Before" : "After", textOf(line)];
  const [caption, frame, image] = [h("figcaption", {}, side), h("div"), new Image()];
  image.alt = `${side} the change`;
  image.src = address;
  image.decode().then(() => {
    const { naturalWidth: width, naturalHeight: height } = image;
    caption.append(h("span.quiet", {}, ` ${width} × ${height}`));
    if (!address.startsWith("data:image/svg")) return fill(frame, image);
    // As pixels, so that not even "open in a new tab" makes a document of it.
    const canvas = /** @type {HTMLCanvasElement} */ (h("canvas", { "role": "img", "aria-label": image.alt }));
    const scale = Math.min(devicePixelRatio, 2000 / Math.max(width, height));
    Object.assign(canvas, { width: width * scale, height: height * scale });
    canvas.style.width = `${width}px`;
    canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
    fill(frame, canvas);
  }, () => fill(frame, "The browser cannot draw this picture."));
  return h(`figure.${side.toLowerCase()}`, {}, caption, frame);
}

/** What spans both columns. @type {Record<string, (shown: Shown, line: Line) => HTMLElement>} */
const WHOLE = {
  "gap": gapView,
  "old picture": pictureView,
  "new picture": pictureView,
  "title": (_, line) => h("div.title", {}, textOf(line)),
  "note": (_, line) => h("div.note", {}, textOf(line)),
  "hunk": (shown, line) => h("div.hunk", { "tabindex": "-1", "data-hunk": shown.hasHunks && String(line.hunk) }, h("span", {}, textOf(line)),
    shown.hasHunks && button(".plain.decides", `Reject hunk ${line.hunk}`, () => rejectPart(shown.file, line.hunk))),
};

/** @param {Shown} shown @param {Row[]} rows */
export function rowViews(shown, rows) {
  return rows.flatMap((row) => {
    const first = /** @type {Line} */ (row[0] ?? row[1]);
    if (first.kind in WHOLE) return [WHOLE[first.kind](shown, first)];
    const view = h("div.row", {}, row.map((line, at) => lineView(shown, line, row.length > 1 ? [at ? "new" : "old"] : ["old", "new"])));
    if (shown.hasHunks && first.hunk) view.dataset.hunk = String(first.hunk);
    const [left, right] = [row[0], row.at(-1)];
    const drafts = [
      ...(left?.kind === "-" && left.old && shown.commentable.includes("old") ? draftsAt(shown.file, left.old, true) : []),
      ...(right?.new && shown.commentable.includes("new") ? draftsAt(shown.file, right.new, false) : []),
    ];
    return [view, ...drafts.map(commentBox)];
  });
}
