// A redraw never takes the keyboard from a field, where the next letters would act as commands.
// A comment or an edit waits in the dock, with the focus, until its line is on the page again.
import { $, fill } from "./dom.js";

const focused = () => /** @type {HTMLTextAreaElement} */ (document.activeElement);

export const isTyping = () => focused()?.matches("textarea, input[type=search], input[type=text]");

/** Returns how to give a field the focus and the caret that this one has. @param {HTMLTextAreaElement} field */
function caretOf({ selectionStart, selectionEnd, selectionDirection }) {
  return (/** @type {HTMLElement | null} */ other) => {
    other?.focus({ preventScroll: true });
    if (other === focused() && isTyping()) focused().setSelectionRange(selectionStart, selectionEnd, selectionDirection);
  };
}

/** Runs `draw`. Whatever had the focus has it again, or its successor of the same id has. @param {() => void} draw */
export function keepingFocus(draw) {
  const was = focused();
  const [restore, box] = [caretOf(was), was.closest(".writing")];
  draw();
  if (was.isConnected) return;
  if (box) fill($("#dock"), box);
  restore(box ? was : (was.id && document.getElementById(was.id)) || $("#main"));
}

/** Once more of the plan has been drawn. */
export function leaveDock() {
  const box = $("#dock .writing");
  const field = box && $(`#main .writing[data-id="${box.dataset.id}"] textarea`);
  if (!field) return;
  if (box.contains(focused())) caretOf(focused())(field);
  if (!box.contains(focused())) box.remove();
}

$("#dock").addEventListener("focusout", () => setTimeout(() => $("#dock").contains(focused()) || fill($("#dock"))));
