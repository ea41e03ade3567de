// The hosts that programs were refused or wait for, above every screen, each with the person's answers.
import { ask } from "./api.js";
import { $, button, code, fillIfNew, h, icon } from "./dom.js";
import { dialog, explain, toast } from "./notices.js";
import { state } from "./state.js";

/** @param {string} host @param {"always" | "once" | "no"} allow @param {string} [question] the id of one that waits */
async function answer(host, allow, question) {
  const meaning = "Every wrapped client and network command in this workspace can then send to it, and fetch from it.";
  if (allow === "always" && !(await dialog(`Allow ${host}?`, [h("p", {}, meaning)], "Allow"))) return;
  try {
    await ask("host", { host, allow, question });
    if (allow === "always" && !question) toast([`The next connection to ${host} passes.`]);
  } catch (error) {
    toast(explain(error), { tone: "bad" });
  }
}

/** @param {RefusedHost} refused */
const refusedRow = ({ host, plan, program, barred }) => h("div", {}, icon("warning"),
  h("p", {}, h("strong", {}, host), ` was refused in the plan ${plan}`, program && ", to ", program && code(program), barred && ` (${barred})`),
  !barred && button("", "Allow", () => answer(host, "always"), { "aria-label": `Allow ${host}` }),
  button(".plain", icon("cross"), () => answer(host, "no"), { "aria-label": `Dismiss ${host}` }));

/** @param {HostQuestion} question */
const questionRow = ({ id, host, command }) => h("div", { role: "alert" }, icon("warning"),
  h("p", {}, code(command), " waits to reach ", h("strong", {}, host), ", which the policy does not list."),
  button("", "Allow once", () => answer(host, "once", id)),
  button("", "Always allow", () => answer(host, "always", id)),
  button("", "Refuse", () => answer(host, "no", id)));

export function drawHosts() {
  const { questions, hosts } = state.inbox;
  fillIfNew($("#hosts"), [questions, hosts], () => [...questions.map(questionRow), ...hosts.map(refusedRow)]);
}
