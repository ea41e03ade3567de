// Saying no: to the plan, a file or a hunk, or not yet.
import { unsent } from "./comments.js";
import { button, code, h } from "./dom.js";
import { extentOf } from "./extent.js";
import { restoreRejection } from "./history.js";
import { dialog } from "./notices.js";
import { attempt, carryOn, commentList, finish, mayDecide, messageField, sendWithWords } from "./sending.js";
import { plan } from "./state.js";

export async function sendBack() {
  if (!mayDecide()) return;
  const [shown, drafts] = [plan(), unsent()];
  const body = [h("p", {}, "The plan is kept, and the agent is asked to revise it."), messageField("Message to the agent", "message"), commentList(drafts)];
  const form = await dialog("Send this plan back?", body, "Send back");
  if (form) await attempt("Sending", async () => carryOn(await sendWithWords(shown, "send_back", drafts, "message", form)));
}

export async function rejectPlan() {
  if (!mayDecide()) return;
  const [shown, drafts] = [plan(), unsent()];
  const body = [h("p", {}, `This drops ${extentOf(shown)}. You can restore it.`), messageField("Why? The agent is told", "message"), commentList(drafts)];
  const form = await dialog("Reject the whole plan?", body, "Reject plan", "danger");
  if (form) await attempt("Rejecting", async () => finish("Rejected", await sendWithWords(shown, "reject", drafts, "message", form)));
}

/** @param {PlanFile} file @param {number} [hunk] */
export async function rejectPart(file, hunk) {
  if (!mayDecide()) return;
  const [shown, key] = [plan(), `reason ${file.path}`];
  const drafts = unsent().filter((draft) => draft.path === file.path);
  const form = await dialog(hunk ? `Reject hunk ${hunk}?` : "Reject this change?", [
    h("p", {}, code(file.from ? `${file.from} → ${file.name}` : file.name)),
    shown.git.length && h("p.caution", {}, "It also leaves the plan's commits. One that is left empty goes."),
    messageField("Why? The agent is told", key),
    commentList(drafts),
  ], "Reject", "danger");
  if (!form) return;
  await attempt("Rejecting", async () => {
    const outcome = await sendWithWords(shown, "reject", drafts, key, form, hunk ? { hunks: [`${file.path}:${hunk}`] } : { paths: file.paths });
    carryOn(outcome, { action: button("", "Restore", () => restoreRejection(shown)) });
  });
}
