// Hebrew and Arabic read from the right, but must not swap the words of code: `cp A B` would read `cp B A`.
// So each word is set apart, and only in prose, a comment or a string is a whole phrase.

const LETTER = "[\\u0590-\\u08ff\\ufb1d-\\ufdff\\ufe70-\\ufefc\\u{10800}-\\u{10fff}\\u{1e800}-\\u{1efff}]";
const ANY = new RegExp(LETTER, "u");
const WORD = new RegExp(`${LETTER}(?:${LETTER}|\\p{M})*`, "gu");
const BETWEEN = /^[ \d,.:;!?()-]*$/;
const PROSE = /\.(md|markdown|txt|rst|adoc|tex|po|html?|srt)$|(^|\/)(readme|license|changelog)$/i;

/** @param {string} path */
export const isProse = (path) => PROSE.test(path);

/**
 * The text cut into stretches, of which the odd ones read from the right. Returns where each ends.
 * @param {string} text @param {(start: number, end: number) => boolean} joins whether words on both sides of this are one phrase
 */
export function stretches(text, joins) {
  /** @type {number[]} */
  const ends = [];
  for (const { 0: word, index } of ANY.test(text) ? text.matchAll(WORD) : []) {
    const last = ends.at(-1);
    if (last !== undefined && BETWEEN.test(text.slice(last, index)) && joins(last, index)) ends.pop();
    else ends.push(index);
    ends.push(index + word.length);
  }
  return [...ends, text.length];
}

/** @param {...(Node | string)} content */
export function apart(...content) {
  const element = document.createElement("bdi");
  element.append(...content);
  return element;
}

/** A name, a command or other code. @param {string} text */
export const inOrder = (text) => stretches(text, () => false)
  .map((end, at, ends) => (at % 2 ? apart(text.slice(ends[at - 1], end)) : text.slice(ends[at - 1] ?? 0, end)));
