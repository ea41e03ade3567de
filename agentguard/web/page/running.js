// What is running in the open plan, and the way to its app.
import { ask } from "./api.js";
import { $, button, command, fillIfNew, h, icon } from "./dom.js";
import { explain, toast } from "./notices.js";
import { state } from "./state.js";

/** @param {number} port */
const appAt = (port) => `http://127.0.0.1:${port}/`;

/** @param {string} plan @param {number} port @param {boolean} open */
async function switchApp(plan, port, open) {
  try {
    await ask("app", { plan, port, open });
    if (open) window.open(appAt(port), "_blank", "noopener,noreferrer");
  } catch (error) {
    toast(explain(error), { tone: "bad" });
  }
}

/** @param {Running} run */
const row = (run) => h("div", {}, icon("play"),
  h("p", {}, h("strong", {}, run.isClient ? "A client is running: " : "A job is running: "), command(run.command)),
  run.ports.map(({ port, isOpen }) => (isOpen
    ? h("span", {}, h("a.link", { href: appAt(port), target: "_blank", rel: "noopener noreferrer" }, `127.0.0.1:${port}`), " ",
      button(".plain", "Close", () => switchApp(run.plan, port, false), { "aria-label": `Close port ${port}` }))
    : button("", `Open its app on port ${port}`, () => switchApp(run.plan, port, true)))));

export function drawRunning() {
  const running = state.inbox.running.filter((it) => it.plan === state.plan?.name);
  fillIfNew($("#running"), running, () => running.map(row));
}
