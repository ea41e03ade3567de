// Where the person is in a diff. The address follows the line at the top of the screen, and leads back to it.
import { address, isWhole, link, within } from "./address.js";
import { fileOf, findCard, loaderOf } from "./card.js";
import { findLine } from "./diff.js";
import { $, $$ } from "./dom.js";
import { wake } from "./lazy.js";
import { explain, toast } from "./notices.js";
import { pin } from "./pin.js";
import { plan, state } from "./state.js";
import { pointTo } from "./tree.js";
import { isTyping } from "./typing.js";

const EDGE = 110; // pixels: just under a file's heading
/** The address is left alone until it ends, and a later one cuts it short. @type {object | null} */
let journey = null;

const edge = () => $("#main").getBoundingClientRect().top + EDGE;

/** The first that reaches below the edge. @param {HTMLElement[]} all */
function atEdge(all, y = edge()) {
  let [low, high] = [0, all.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (all[middle].getBoundingClientRect().bottom < y) low = middle + 1;
    else high = middle;
  }
  return all.at(low);
}

export const topCard = () => atEdge($$("#files .file"), edge() - EDGE / 2);

/** Null above the files, and undefined in what has not loaded. @returns {(Spot & {offset: number}) | null | undefined} */
function here() {
  const card = topCard();
  const file = card && fileOf.get(card);
  if (!file || card.getBoundingClientRect().top > edge() || !$("#main").scrollTop) return null;
  const page = card.matches(".viewed") ? undefined : atEdge($$(".page", card));
  if (card.matches(".asleep") || page?.matches(".asleep")) return undefined;
  const line = page && $$(".line", page).find((it) => it.getBoundingClientRect().bottom > edge() + 2);
  return { file: file.name, line: line?.dataset.place, offset: line ? line.getBoundingClientRect().top - edge() : 0 };
}

/** Puts the place into the address. */
export function notePlace() {
  const found = state.plan && !journey && address().plan === plan().name && $("#files") ? here() : undefined;
  if (found === undefined) return;
  const spot = found && { file: found.file, line: found.line };
  const now = link({ ...address(), file: spot?.file, line: spot?.line });
  if (now !== location.hash) history.replaceState(null, "", now);
  if (isWhole()) state.view.spot = spot;
  const chosen = $("#files .file:focus");
  const top = chosen?.getBoundingClientRect().top;
  const card = top > 0 && top < innerHeight ? chosen : topCard();
  if (card) pointTo(fileOf.get(card));
}

/** @param {HTMLElement} card @param {string} line */
async function lineIn(card, line) {
  const { path } = /** @type {PlanFile} */ (fileOf.get(card));
  const needsRaw = path.endsWith(".ipynb") && !line.startsWith("row") && state.view.diffs.get(path) !== "raw";
  if (needsRaw) state.view.diffs.set(path, "raw");
  card.classList.remove("viewed");
  await loaderOf.get(card)?.(needsRaw);
  return findLine($(".diff", card), line);
}

/** @param {Spot} spot @param {{offset?: number, isMatch?: boolean, takesFocus?: boolean}} [how] */
export async function goTo({ file, line }, { offset = 0, isMatch = false, takesFocus = false } = {}) {
  const mine = (journey = {});
  try {
    const card = await findCard(file);
    if (!card || journey !== mine) return;
    card.scrollIntoView();
    await wake(card);
    const target = (line && card.isConnected && await lineIn(card, line)) || card;
    if (journey !== mine || !card.isConnected) return;
    pin(target, () => {
      target.scrollIntoView(); // which lays out what the browser had skipped
      if (target !== card) $("#main").scrollBy(0, target.getBoundingClientRect().top - edge() - offset);
    });
    $(".found")?.classList.remove("found");
    if (isMatch && target !== card) target.classList.add("found");
    if (takesFocus || !isTyping()) target.focus({ preventScroll: true });
    pointTo(fileOf.get(card));
  } catch (error) {
    toast(explain(error), { tone: "bad" });
  } finally {
    if (journey === mine) {
      journey = null;
      notePlace();
    }
  }
}

/** To where the address says, once `drawn` has put the files on the page. @param {Promise<unknown>} [drawn] @param {number} [offset] */
export async function arrive(drawn, offset = 0) {
  const [mine, { file, line }] = [(journey = {}), address()];
  await drawn;
  if (journey !== mine) return;
  journey = null;
  if (file) await goTo({ file, line }, { offset, isMatch: state.view.search.isOpen && !offset });
}

/** Before a redraw. Returns how far the address's line is from the edge. */
export function keepPlace() {
  notePlace();
  return (!journey && here()?.offset) || 0;
}

/** To a place in the whole plan, from any screen of it. A folded file is unfolded. @param {Spot} spot @param {Parameters<typeof goTo>[1]} [how] */
export function visit(spot, how) {
  const isListed = plan().files.some((it) => it.name === spot.file);
  document.body.classList.remove("drawer");
  if (isListed && isWhole()) return goTo(spot, how);
  notePlace();
  journey = {};
  location.hash = within({ ...spot, ...(isListed ? {} : { all: "1" }) });
}
