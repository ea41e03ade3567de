// What the person types and marks goes to the server at once, which keeps it with the plan.
// The browser holds each change too, until the server has confirmed it.
import { ask } from "./api.js";
import { plan, state } from "./state.js";

const UNSAVED = "unsaved ";
/** @type {Promise<void> | null} */
let sending = null;
let writes = 0;

/** @param {Plan} shown */
const prefixOf = (shown) => `${UNSAVED}${state.inbox.workspace.id} ${shown.name} ${shown.beginning} `;

/** @param {Plan} shown */
export const isOpen = (shown) => state.plan?.name === shown.name && state.plan.beginning === shown.beginning;

/** @param {string} kind @returns {any[]} */
export const allOf = (kind) => Object.keys(state.memory).filter((key) => key.startsWith(`${kind} `)).map((key) => state.memory[key]);

/** Null forgets it. @param {string} key @param {unknown} value @param {Plan} [shown] the plan that it is about */
export function remember(key, value, shown = plan()) {
  const [name, json] = [prefixOf(shown) + key, JSON.stringify(value)];
  if (isOpen(shown) && value === null) delete state.memory[key];
  else if (isOpen(shown)) state.memory[key] = value;
  state.unsaved.set(name, json);
  writes++;
  try {
    localStorage.setItem(name, json);
  } catch {
    localStorage.removeItem(name); // it is full, and an older value must not come back
  }
  save();
}

/** Sends all that is unsaved of the first plan that has any. */
async function sendSome() {
  const [first] = state.unsaved.keys();
  const words = first.split(" ", 4);
  const prefix = `${words.join(" ")} `;
  const going = [...state.unsaved].filter(([name]) => name.startsWith(prefix));
  const changes = Object.fromEntries(going.map(([name, json]) => [name.slice(prefix.length), JSON.parse(json)]));
  await ask("remember", { plan: words[2], beginning: words[3], changes }).catch((error) => {
    if (error.code !== "empty_plan") throw error;
  });
  for (const [name, json] of going) {
    if (state.unsaved.get(name) === json) state.unsaved.delete(name);
    if (localStorage.getItem(name) === json) localStorage.removeItem(name);
  }
}

/** One request at a time, so that none overtakes another. What fails waits for the next call. */
export function save() {
  const sendAll = async () => {
    while (state.unsaved.size) await sendSome();
  };
  return (sending ??= Promise.resolve().then(sendAll).catch(() => {}).finally(() => (sending = null)));
}

/** What an earlier visit could not save. */
export function takeLeftovers() {
  for (const [name, json] of Object.entries(localStorage)) {
    if (name.startsWith(`${UNSAVED}${state.inbox.workspace.id} `)) state.unsaved.set(name, json);
  }
}

/** Starts from what the server has kept of the open plan. */
export function adopt() {
  const prefix = prefixOf(plan());
  const own = [...state.unsaved].filter(([name]) => name.startsWith(prefix)).map(([name, json]) => [name.slice(prefix.length), JSON.parse(json)]);
  state.memory = Object.fromEntries(Object.entries({ ...plan().memory, ...Object.fromEntries(own) }).filter(([, value]) => value !== null));
}

/** Takes over what the person wrote and marked in another tab. Returns whether there was any. */
export async function adoptOtherTabs() {
  const [shown, before] = [plan(), writes];
  await save();
  const stored = await ask("recall", { plan: shown.name, beginning: shown.beginning });
  const written = (/** @type {object} */ memory) => JSON.stringify(Object.entries({ ...memory, looks: 0 }).sort());
  if (!isOpen(shown) || before !== writes || state.unsaved.size || written(stored) === written(state.memory)) return false;
  state.memory = { ...stored, looks: state.memory.looks };
  return true;
}

/** They sort by age. */
export const newId = () => Date.now().toString(36) + Math.random().toString(36).slice(2, 8);
