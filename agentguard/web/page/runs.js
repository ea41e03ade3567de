// The commands that ran, failures first, and what each printed.
import { ask } from "./api.js";
import { button, code, command, fill, h, icon } from "./dom.js";
import { explain } from "./notices.js";
import { few, panel } from "./panels.js";
import { plan, state } from "./state.js";

const MOST_RUNS = 6;
const LAST_LINES = 6;

/** A run never changes. @type {Map<string, Promise<string>>} */
const printed = new Map();

/** @param {Run} run */
async function outputOf({ call, output }) {
  if (output !== null) return output;
  const text = printed.get(call) ?? ask("output", { call }).then((answer) => answer.text);
  printed.set(call, text);
  text.catch(() => printed.delete(call));
  return text;
}

/** @param {Run} run */
function runView(run) {
  const [key, output] = [`run ${run.call} ${run.command}`, h("div")];
  const isOpen = () => state.view.opened.has(key);
  async function draw() {
    toggle.setAttribute("aria-expanded", String(isOpen()));
    if (!isOpen() && !run.failed) return fill(output);
    try {
      const text = await outputOf(run);
      const shown = isOpen() ? text : run.failed && text.split("\n").slice(-LAST_LINES).join("\n");
      fill(output, shown !== false && h("pre.output", { tabindex: "0" }, code(shown || "It printed nothing.")));
    } catch (error) {
      fill(output, h("p.quiet", {}, explain(error)));
    }
  }
  const toggle = button(".link", "Output", () => {
    if (!state.view.opened.delete(key)) state.view.opened.add(key);
    draw();
  }, { "aria-label": `Output of ${run.command}`, "id": run.call && `run-${run.call}` });
  draw();
  return h(`li.${run.failed ? "failed" : run.passed ? "passed" : "outdated"}`, {}, icon(run.failed ? "cross" : run.passed ? "check" : "clock"),
    h("div", {},
      h("p", {}, h("span.ran", {}, command(run.command), run.cwd !== "." && ` in ${run.cwd}`, " ", h("span.ending", {}, run.ending)),
        run.claimed && h("span.chip", { title: "The client reported this. Nothing has checked it." }, "Claimed"), toggle),
      output));
}

/** No failure is folded away. */
export function runsPanel() {
  const weight = (/** @type {Run} */ run) => Number(run.fails) + Number(run.failed);
  const runs = plan().evidence.toReversed().sort((a, b) => weight(b) - weight(a));
  const most = Math.max(MOST_RUNS, runs.filter(weight).length);
  return panel(".half.evidence", "Commands that ran",
    runs.length ? h("ul", {}, few("runs", runs, most, runView)) : h("p.quiet", {}, "None. No test has run on this plan."));
}
