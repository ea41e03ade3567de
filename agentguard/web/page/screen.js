// Drawing a whole screen: the frame, and what is in it.
import { address, link, part } from "./address.js";
import { $, blank, button, fill, h, icon } from "./dom.js";
import { showHelp } from "./keys.js";
import { forgetSleepers } from "./lazy.js";
import { explain } from "./notices.js";
import { drawPlan } from "./plan.js";
import { arrive, keepPlace } from "./position.js";
import { drawRunning } from "./running.js";
import { state } from "./state.js";
import { keepingFocus, leaveDock } from "./typing.js";

function toggleTheme() {
  const isDark = (localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light")) === "dark";
  localStorage.setItem("theme", isDark ? "light" : "dark");
  document.documentElement.style.colorScheme = isDark ? "light" : "dark";
}

export function drawTitle() {
  const waiting = state.inbox.plans.filter((plan) => plan.submitted).length;
  document.title = (waiting ? `(${waiting}) ` : "") + [state.plan?.name, state.inbox.workspace.name, "agentguard"].filter(Boolean).join(" · ");
}

/** An empty frame, and what `draw` puts in it. @param {string} name of the screen: the same one keeps its scrolling @param {() => void} draw */
function drawScreen(name, draw) {
  const [main, workspace] = [$("#main"), state.inbox.workspace.name];
  const top = main.dataset.screen === name ? main.scrollTop : 0; // the risks come first
  if (main.dataset.screen !== name && !state.view.search.isOpen) document.body.classList.remove("drawer");
  main.dataset.screen = name;
  keepingFocus(() => {
    forgetSleepers();
    drawTitle();
    drawRunning();
    $("#side").hidden = true;
    fill($("#crumbs"), h("a.brand", { "href": "#", "aria-label": "agentguard inbox", "data-key": "i" }, icon("shield"), h("span", {}, "agentguard")),
      workspace && h("a.workspace", { href: "#" }, workspace));
    fill($("#tools"),
      h("a.button.plain", { "href": link({ view: "history" }), "aria-label": "History", "title": "History (h)", "data-key": "h" }, icon("clock")),
      button(".plain", icon("theme"), toggleTheme, { "aria-label": "Light or dark", "title": "Light or dark" }),
      button(".plain", icon("keys"), showHelp, { "aria-label": "Keys", "title": "Keys (?)" }));
    for (const id of ["#decisions", "#side", "#main"]) fill($(id));
    draw();
  });
  main.scrollTo(0, top);
  if (document.activeElement === document.body) main.focus();
  leaveDock();
}

/** A screen that is not a plan's. @param {string} name @param {Child} content */
export const show = (name, content) => drawScreen(name, () => fill($("#main"), content));

/** @param {string} title @param {unknown} error */
export function showFailure(title, error) {
  state.plan = null;
  show("failure", blank("warning", title, h("p", {}, explain(error))));
}

const planScreen = () => JSON.stringify([state.plan?.name, part(), Boolean(address().all)]);

/** Whether the address names the screen of the open plan that is drawn. */
export const isDrawn = () => $("#main").dataset.screen === planScreen();

/** The open plan, at the place that the address names. */
export function showPlan() {
  if (!state.plan) return;
  const offset = isDrawn() ? keepPlace() : 0;
  drawScreen(planScreen(), () => arrive(drawPlan(), offset));
}
