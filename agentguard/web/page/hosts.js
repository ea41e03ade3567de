// The hosts that programs were refused, above every screen, each with the person's two answers.
import { ask } from "./api.js";
import { $, button, fill, h, icon } from "./dom.js";
import { dialog, explain, toast } from "./notices.js";

/** @param {RefusedHost} refused @param {boolean} allow */
async function answer({ host }, allow) {
  const meaning = "Every wrapped client and network command in this workspace can then send to it, and fetch from it.";
  if (allow && !(await dialog(`Allow ${host}?`, [h("p", {}, meaning)], "Allow"))) return;
  try {
    await ask("host", { host, allow });
    if (allow) toast([`The next connection to ${host} passes.`]);
  } catch (error) {
    toast(explain(error), { tone: "bad" });
  }
}

/** @param {RefusedHost} refused */
const row = (refused) => h("div", {}, icon("warning"),
  h("p", {}, h("strong", {}, refused.host), ` was refused in the plan ${refused.plan}`,
    refused.program && ", to ", refused.program && h("code", {}, refused.program), refused.barred && ` (${refused.barred})`),
  !refused.barred && button("", "Allow", () => answer(refused, true), { "aria-label": `Allow ${refused.host}` }),
  button(".plain", icon("cross"), () => answer(refused, false), { "aria-label": `Dismiss ${refused.host}` }));

let drawn = "";

/** Only when they change, so that a button keeps its focus. @param {RefusedHost[]} hosts */
export function drawHosts(hosts) {
  if (drawn === JSON.stringify(hosts)) return;
  drawn = JSON.stringify(hosts);
  fill($("#hosts"), hosts.map(row));
}
