// A plan's screen: the buttons that decide, the side bar, and the files or a step.
import { brief } from "./brief.js";
import { cardList, fileOf, findCard } from "./card.js";
import { unsent } from "./comments.js";
import { approve, rejectPlan, sendBack } from "./decide.js";
import { $, $$, blank, button, digestOf, fill, h, icon, number, standing } from "./dom.js";
import { wake } from "./lazy.js";
import { stepView, timeline } from "./steps.js";
import { emit, isSplit, isStopped, isViewed, narrow, place, plan, state, within } from "./state.js";
import { inTreeOrder, markTree, pointTo, tree } from "./tree.js";

/** The file at the top of the screen. */
export function topCard() {
  const [all, edge] = [$$("#files .file"), $("#main").getBoundingClientRect().top + 60];
  let [low, high] = [0, all.length - 1];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (all[middle].getBoundingClientRect().bottom < edge) low = middle + 1;
    else high = middle;
  }
  return all.at(low);
}

/** @param {string} path @param {number} [offset] how far into it */
export async function openFile(path, offset = 0) {
  const element = await findCard(path);
  if (!element) return;
  document.body.classList.remove("drawer");
  element.scrollIntoView();
  await wake(element);
  element.scrollIntoView();
  $("#main").scrollBy(0, Math.min(offset, element.offsetHeight));
  element.focus({ preventScroll: true });
  pointTo(fileOf.get(element));
}

/** Returns how to come back to the same place once the plan is drawn anew. */
export function keepPlace() {
  const [element, top] = [topCard(), $("#main").scrollTop];
  const offset = element ? $("#main").getBoundingClientRect().top - element.getBoundingClientRect().top : 0;
  const path = element && top > 0 && fileOf.get(element)?.path;
  return () => (path && plan().files.some((it) => it.path === path) ? openFile(path, offset) : $("#main").scrollTo(0, top));
}

function fileList() {
  const files = h("nav.tree", { "aria-label": "Files" }, tree(plan().files, (file) => openFile(file.path)));
  /** @param {{target: HTMLInputElement}} event */
  function input({ target }) {
    const found = plan().files.filter((file) => file.name.toLowerCase().includes(target.value.toLowerCase()));
    fill(files, found.length ? tree(found, (file) => openFile(file.path)) : h("p.quiet", {}, "No file matches."));
  }
  /** @param {KeyboardEvent} event */
  const keydown = (event) => event.key === "Enter" && $(".leaf", files)?.click();
  return [
    h("input", { "type": "search", "id": "find", "placeholder": "Go to a file", "aria-label": "Go to a file", input, keydown }),
    files,
    h("label.progress", {}, h("span"), h("progress", { max: String(plan().files.length || 1) })),
  ];
}

/** @param {Step | undefined} step */
function side(step) {
  const { files, steps } = plan();
  /** @param {string} label @param {number} total @param {string} href @param {boolean} isCurrent */
  const tab = (label, total, href, isCurrent) =>
    h("a", { href, "aria-current": isCurrent && "page", "data-key": !isCurrent && "t" }, label, h("span.chip", {}, number(total)));
  return [
    h("nav.tabs", { "aria-label": "Views" }, tab("Files", files.length, within(), !step),
      steps.length && tab("Steps", steps.length, within({ step: String(steps.at(-1)?.step) }), Boolean(step))),
    ...(step ? [timeline(step.step)] : fileList()),
  ];
}

function layoutSwitch() {
  /** @param {string} label @param {boolean} split */
  const option = (label, split) => button("", label, () => {
    localStorage.setItem("layout", split ? "split" : "unified");
    emit("redraw");
  }, { "aria-pressed": String(split === isSplit()), "data-key": split !== isSplit() && "s" });
  return !narrow.matches && h("div.switch", { "role": "group", "aria-label": "Layout" }, option("Unified", false), option("Side by side", true));
}

/** All that can change while the digest stays. */
export function drawStanding() {
  fill($("#standing"), !plan().empty && [standing(plan().submitted), digestOf(plan().digest)]);
  $("#brief")?.replaceWith(brief(openFile));
}

export function drawPlan() {
  const step = plan().steps.find((it) => String(it.step) === place().step);
  const drawer = () => $("#contents").setAttribute("aria-expanded", String(document.body.classList.toggle("drawer")));
  $("#crumbs").append(h("strong", {}, plan().name), h("span", { id: "standing" }));
  if (plan().empty && !step) {
    const past = plan().steps.at(-1);
    return fill($("#main"), blank("check", "This plan is empty", h("p", {}, "Nothing in it waits for you."),
      h("p", {}, h("a.button", { href: "#" }, "Back to the inbox"), " ", past && h("a.button", { href: within({ step: String(past.step) }) }, "See its steps"))));
  }
  $("#tools").prepend(layoutSwitch() || button(".plain", icon("list"), drawer, { "id": "contents", "aria-label": "Files and steps", "aria-expanded": "false" }));
  // Approval is of the whole plan, so it is offered only where the whole plan is shown.
  fill($("#decisions"), step ? h("a.button", { href: within() }, "Back to the whole plan") : [
    button(".decides", "Reject", rejectPlan, { "aria-label": "Reject the plan", "data-key": "R" }),
    button(".decides", ["Send back", h("span.chip", { id: "unsent" })], sendBack, { "data-key": "b" }),
    button(".primary.decides", "Approve", approve, { "data-key": "a" }),
  ]);
  $("#side").hidden = false;
  fill($("#side"), side(step));
  fill($("#main"), step ? stepView(step) : [h("div", { id: "brief" }), h("div", { id: "files" }, cardList(inTreeOrder(plan().files)))]);
  $("#side [aria-current=step]")?.scrollIntoView({ block: "nearest" });
  drawStanding();
  drawMarks();
}

export function drawMarks() {
  document.body.classList.toggle("stopped", isStopped());
  for (const element of $$("#decisions .decides, .lead .decides, #brief .decides")) element.toggleAttribute("disabled", isStopped());
  if (!state.plan || !$("#unsent")) return;
  const viewed = plan().files.filter(isViewed).length;
  fill($("#unsent"), unsent().length && number(unsent().length));
  fill($(".progress span"), `${number(viewed)} of ${number(plan().files.length)} viewed`);
  $(".progress progress").setAttribute("value", String(viewed));
  markTree();
}

export function followScroll() {
  const chosen = $("#files .file:focus");
  const top = chosen?.getBoundingClientRect().top;
  const element = top > 0 && top < innerHeight ? chosen : topCard();
  if (element) pointTo(fileOf.get(element));
}
