// Why a changed line is there: the step that wrote or removed it.
import { within } from "./address.js";
import { ask } from "./api.js";
import { $, button, h, icon, when } from "./dom.js";
import { explain } from "./notices.js";
import { plan } from "./state.js";
import { stepTitle } from "./steps.js";

/** @param {HTMLElement} view the line's @param {PlanFile} file @param {Line} line */
export async function showWhy(view, file, line) {
  const onOld = line.kind === "-";
  const question = { plan: plan().name, digest: plan().digest, path: (onOld && file.paths[1]) || file.path, line: onOld ? line.old : line.new, on_old: onOld };
  /** @param {{step: number | null}} answer @returns {Child[]} */
  function told({ step: number }) {
    const step = plan().steps.find((it) => it.step === number);
    if (!step) return ["No step that is kept accounts for this line. It may be your own edit, a merge, or a turn that has not ended."];
    const label = `${onOld ? "Removed" : "Written"} in step ${step.step}`;
    return [h("a", { href: within({ step: String(step.step), file: file.name }) }, label), " ", when(step.time), h("p", {}, stepTitle(step))];
  }
  const content = await ask("why", question).then(told, explain);
  const close = () => {
    view.focus();
    box.remove();
  };
  const box = h("div.why", { role: "status", keydown: (event) => event.key === "Escape" && close() },
    h("div", {}, content), button(".plain", icon("cross"), close, { "aria-label": "Close" }));
  $(".why")?.remove();
  view.parentElement?.after(box);
  if (view.contains(document.activeElement)) $("a, button", box).focus();
}
