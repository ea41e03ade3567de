// Telling the person: a banner for what lasts, a toast for what just happened, a dialog for a question.
import { Refusal } from "./api.js";
import { $, button, fill, h, icon, prose } from "./dom.js";

const TOAST_SECONDS = 12;
let timer = 0;

/** @param {string} text */
const sentence = (text) => text.replace(/^(the|an?|this|there|no|it) /, (word) => word[0].toUpperCase() + word.slice(1));

/** @param {unknown} error */
export function explain(error) {
  if (!(error instanceof Refusal)) return [String(error)];
  const hint = error.hint.replace(/^[a-z]/, (letter) => letter.toUpperCase());
  return [h("strong", {}, prose(`${sentence(error.message)}.`)), " ", ...prose(hint)];
}

/** Each topic has one banner; with no content, it goes. @param {"moved" | "trouble"} topic @param {Child[]} [content] @param {Child} [action] */
export function banner(topic, content, action) {
  const old = $(`#banner .${topic}`);
  const now = content && h(`div.${topic}`, {}, icon("warning"), h("p", {}, content), action);
  if (old?.textContent === now?.textContent) return;
  old?.remove();
  if (now) $("#banner").append(now);
}

/** One that is `bad` or `busy` stays. @param {Child[]} content @param {{tone?: "bad" | "busy" | "warn", action?: Child}} [options] */
export function toast(content, { tone, action } = {}) {
  const close = () => fill($("#toast"));
  const dismiss = tone !== "busy" && button(".plain", icon("cross"), close, { "aria-label": "Dismiss" });
  fill($("#toast"), content.length && h(`div.${tone ?? "done"}`, {}, h("p", {}, content), action, dismiss));
  clearTimeout(timer);
  if (!tone || tone === "warn") timer = setTimeout(close, TOAST_SECONDS * 1000);
}

/** Once its cause may have gone. */
export const clearFailure = () => $("#toast .bad")?.remove();

/**
 * Only its own button says yes, so that no stray typing can decide. Resolves to the form's fields, or to null if the person backs out.
 * @param {string} title @param {Child[]} body @param {string} [yes] @param {string} [tone]
 * @returns {Promise<FormData | null>}
 */
export function dialog(title, body, yes, tone = "primary") {
  const cancel = button("", yes ? "Cancel" : "Close", () => box.close());
  const confirm = yes && h(`button.${tone}`, { value: "yes" }, yes);
  const form = /** @type {HTMLFormElement} */ (
    h("form", { method: "dialog" }, h("h2", { id: "question" }, title), body, h("div.buttons", {}, cancel, confirm)));
  const box = /** @type {HTMLDialogElement} */ (h("dialog", { "aria-labelledby": "question" }, form));
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target instanceof HTMLInputElement) event.preventDefault(); // which would submit it
  });
  document.body.append(box);
  box.showModal();
  ($("textarea", box) ?? cancel).focus();
  return new Promise((resolve) => box.addEventListener("close", () => {
    resolve(box.returnValue === "yes" ? new FormData(form) : null);
    box.remove();
  }));
}
