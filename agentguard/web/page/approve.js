// Saying yes: to the plan, to a part of it, to a branch that holds it, or to its actions alone.
import { inOrder } from "./bidi.js";
import { unsent } from "./comments.js";
import { code, count, digestOf, h, number, prose } from "./dom.js";
import { unsavedEdits } from "./editor.js";
import { extentOf, fileCount } from "./extent.js";
import { isViewed } from "./looks.js";
import { remember } from "./memory.js";
import { dialog } from "./notices.js";
import { attempt, commentList, finish, mayDecide, send, sendWithComments } from "./sending.js";
import { plan, state } from "./state.js";

/** @param {Record<string, string | boolean>} input @param {...Child} label */
const choice = (input, ...label) => h("label.choice", {}, h("input", { type: "checkbox", ...input }), h("span", {}, label));

/** @param {Plan} shown */
const actionList = ({ actions, always }) => [
  actions.length && h("ul.commands", {}, actions.map((it) => h("li", {}, code(it.command)))),
  actions.length && h("p", {}, "What an action does outside the plan cannot be undone."),
  always.rules.length && choice({ name: "always" }, "From now on, ", ...prose(always.meaning)),
];

/** @param {Plan} shown @param {number} viewed @param {number} total */
function destinations(shown, viewed, total) {
  /** @param {string} value @param {string} label */
  const option = (value, label) => choice({ type: "radio", name: "to", value, checked: value === "all" }, label);
  const name = /** @type {HTMLInputElement} */ (h("input", {
    "type": "text", "name": "branch", "aria-label": "Name of the branch", "spellcheck": "false", "required": true, "disabled": true,
    "value": state.memory["text branch"] ?? `agent/${shown.name}`, "input": () => remember("text branch", name.value, shown),
  }));
  const isPartial = viewed > 0 && viewed < total;
  /** @param {{target: HTMLInputElement}} event */
  function change({ target }) {
    if (target.name !== "to") return;
    name.disabled = target.value !== "branch";
    target.form?.querySelector("[value=yes]")?.replaceChildren(name.disabled ? "Approve and apply" : "Approve as a branch");
  }
  return (isPartial || shown.canBranch) && h("div.options", { "role": "radiogroup", "aria-label": "Where it goes", change },
    option("all", "Apply it to my files"),
    isPartial && option("viewed", `Apply only the ${number(viewed)} of ${count(total, "file")} that I marked as viewed. The rest, commits and actions wait`),
    shown.canBranch && [option("branch", "Land it as commits on a new branch, and leave my files alone"), name]);
}

/** @param {Plan} shown */
function cautions({ flags, submitted, conflicts }) {
  const edits = unsavedEdits().filter((it) => it.text !== it.original);
  return [
    flags.length && `Flagged: ${flags.map((it) => it.label.replace(/ \(.*/, "")).join("; ")}.`,
    !submitted && !conflicts.length && "The agent has not submitted it, and may be halfway.",
    edits.length && `Your edit of ${edits[0].name} is not saved, and is no part of it.`,
  ].map((text) => text && h("p.caution", {}, text));
}

export async function approve() {
  if (!mayDecide()) return;
  const [shown, drafts] = [plan(), unsent()];
  const files = shown.files.filter((file) => file.kind !== "git");
  const viewed = files.filter(isViewed);
  const optional = shown.ignored.reduce((sum, it) => sum + it.files, 0);
  const form = await dialog("Approve this plan?", [
    h("p", {}, `This approves ${extentOf(shown, optional)}, exactly as in `, digestOf(shown.digest), "."),
    ...cautions(shown),
    ...actionList(shown),
    destinations(shown, fileCount(viewed), fileCount(files)),
    ...shown.ignored.map((it, at) => choice({ name: `take ${at}` }, "Also take ", ...inOrder(it.meaning))),
    commentList(drafts),
  ], "Approve and apply");
  if (!form) return;
  /** @type {Record<string, object>} */
  const details = {
    all: { always: form.has("always") ? shown.always.rules : [] },
    viewed: { paths: viewed.flatMap((file) => file.paths) },
    branch: { branch: String(form.get("branch")).trim() },
  };
  const leftOut = shown.ignored.filter((_, at) => !form.has(`take ${at}`)).map((it) => it.folder);
  await attempt("Approving", async () =>
    finish("Approved", await sendWithComments(shown, "approve", drafts, { ...details[String(form.get("to") ?? "all")], leave_out: leftOut })));
}

export async function runActions() {
  if (!mayDecide()) return;
  const shown = plan();
  const body = [h("p", {}, "They run on the plan's files as they are. Nothing is applied."), ...actionList(shown)];
  const form = await dialog(`Run ${count(shown.actions.length, "action")} now?`, body, "Run");
  if (!form) return;
  await attempt("Running", async () =>
    finish("The actions ran", await send(shown, "actions", { always: form.has("always") ? shown.always.rules : [] })));
}
