// The side bar: the files, the commits, the steps, or a search.
import { part, within } from "./address.js";
import { commitLine } from "./commits.js";
import { $, fill, h, number } from "./dom.js";
import { fileCount } from "./extent.js";
import { finder } from "./finder.js";
import { isViewed } from "./looks.js";
import { resumeSearch, searchPanel } from "./search.js";
import { plan, state } from "./state.js";
import { timeline } from "./steps.js";
import { markTree } from "./tree.js";
import { keepingFocus } from "./typing.js";

/** The whole plan, where the person left it. */
export const backToFiles = () => within(state.view.spot);

function tabs() {
  const [{ commits, steps }, { step, commit }] = [plan(), part()];
  const all = [
    { label: "Files", total: fileCount(plan().files), href: backToFiles(), isCurrent: !step && !commit },
    { label: "Commits", total: commits.length, href: within({ commit: commits[0]?.oid }), isCurrent: Boolean(commit) },
    { label: "Steps", total: steps.length, href: within({ step: String(steps.at(-1)?.step) }), isCurrent: Boolean(step) },
  ].filter((it, at) => it.total || !at);
  const next = all[(all.findIndex((it) => it.isCurrent) + 1) % all.length];
  return h("nav.tabs", { "aria-label": "Views" }, all.map((it) =>
    h("a", { "href": it.href, "aria-current": it.isCurrent && "page", "data-key": it === next && "t" }, it.label, h("span.chip", {}, number(it.total)))));
}

export function drawSide() {
  const { step, commit } = part();
  const { isOpen } = state.view.search;
  $("#side").hidden = false;
  fill($("#side"), tabs(), isOpen ? searchPanel(closeSearch) : commit ? commitLine(commit) : step ? timeline(step) : finder());
  $("#side [aria-current=step]")?.scrollIntoView({ block: "nearest" });
  if (isOpen) resumeSearch();
  drawProgress();
}

export function drawProgress() {
  if (!$(".progress")) return;
  const [viewed, total] = [plan().files.filter(isViewed), plan().files].map(fileCount);
  fill($(".progress span"), `${number(viewed)} of ${number(total)} viewed`);
  $(".progress progress").setAttribute("value", String(viewed / (total || 1)));
  markTree();
}

/** Opens it on the field for searching, or on that for going to a file. @param {boolean} searches */
export function openSide(searches) {
  if (!state.plan || $("#side").hidden) return false;
  if (state.view.search.isOpen !== searches) {
    state.view.search.isOpen = searches;
    keepingFocus(drawSide);
  }
  document.body.classList.add("drawer");
  const field = /** @type {HTMLInputElement | null} */ ($("#search, #find"));
  field?.focus();
  field?.select();
  return true;
}

export function closeSearch() {
  state.view.search.isOpen = false;
  drawSide();
  document.body.classList.remove("drawer");
  ($(".found") ?? $("#main")).focus({ preventScroll: true });
  $(".found")?.classList.remove("found");
}
