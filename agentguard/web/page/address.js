// The address names the screen and the place in it: a plan, a step or a commit, a file, a line.
import { plan } from "./state.js";

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Record<string, string | undefined>} parts */
export function link(parts) {
  const given = /** @type {[string, string][]} */ (Object.entries(parts).filter(([, value]) => value));
  return `#${new URLSearchParams(given)}`.replaceAll("%2F", "/");
}

/** In the open plan. @param {Record<string, string | undefined> | null} [parts] */
export const within = (parts) => link({ plan: plan().name, all: address().all, ...parts });

/** The step or the commit that it names, if the plan has that. @returns {Part} */
export function part() {
  const { step, commit } = address();
  if (plan().commits.some((it) => it.oid === commit)) return { commit };
  return plan().steps.some((it) => String(it.step) === step) ? { step: Number(step) } : {};
}

export const isWhole = () => !part().step && !part().commit;
