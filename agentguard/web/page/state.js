// What is on screen, and what the browser remembers of each plan across a reload.

/** @returns {Memory} */
const nothing = () => ({ viewed: {}, drafts: [], message: "", began: "", digest: "", looked: null, before: null });

export const state = {
  /** @type {Inbox} */
  inbox: { workspace: { name: "", id: "" }, plans: [], hosts: [], stamp: "" },
  /** Every decision names this one's digest. @type {Plan | null} */
  plan: null,
  memory: nothing(),
  /** The last approval or rejection, for the inbox. @type {(Outcome & {title: string, then?: HTMLElement}) | null} */
  outcome: null,
  /** How the server's plan stands to it. `ahead`: a running client has written more, which holds up no decision. @type {News} */
  news: "none",
  busy: false,
  troubled: false,
};

export const isStopped = () => ["moved", "gone"].includes(state.news) || state.busy || state.troubled;
export const plan = () => /** @type {Plan} */ (state.plan);
export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Record<string, string>} parts */
export const link = (parts) => `#${new URLSearchParams(parts)}`;

/** The open plan, with these parts of the address changed. @param {Record<string, string>} [parts] */
export const within = (parts) => link({ plan: plan().name, ...(place().all ? { all: "1" } : {}), ...parts });

/**
 * `reload` asks for the plan anew, `doubt` checks whether it has moved on, `redraw` shows it again, and `marks`
 * follows a mark or a comment.
 * @param {"reload" | "doubt" | "redraw" | "marks"} name @param {string | null} [detail]
 */
export const emit = (name, detail) => document.dispatchEvent(new CustomEvent(name, { detail }));

const key = () => `plan ${state.inbox.workspace.id} ${plan().name}`;

/** A file may be named `constructor`. @param {{path: string}} file */
const slot = (file) => `/${file.path}`;

export function save() {
  try {
    localStorage.setItem(key(), JSON.stringify(state.memory));
  } catch {
    // The store is full. What the person wrote matters more than what they saw.
    localStorage.setItem(key(), JSON.stringify({ ...state.memory, looked: null, before: null }));
  }
}

export function forget() {
  localStorage.removeItem(key());
  state.memory = nothing();
}

/** Takes over what the person wrote and marked in another tab. Returns whether there was any. */
export function adoptOtherTab() {
  const written = (/** @type {Memory} */ { viewed, drafts, message }) => ({ viewed, drafts, message });
  const stored = written({ ...nothing(), ...JSON.parse(localStorage.getItem(key()) ?? "{}") });
  const kept = (/** @type {typeof stored} */ it) => JSON.stringify([it.viewed, it.drafts.filter((draft) => draft.text), it.message]);
  if (kept(stored) === kept(state.memory)) return false;
  Object.assign(state.memory, stored);
  return true;
}

/** Notes that the open plan is being looked at. @param {boolean} isOwn the person's own decision made it so */
export function recall(isOwn) {
  const memory = (state.memory = { ...nothing(), ...JSON.parse(localStorage.getItem(key()) ?? "{}") });
  const { digest, files, steps } = plan();
  const began = steps[0]?.time ?? ""; // a client's plan has no step during its first turn
  if ((steps[0]?.step ?? 1) === 1 && began !== memory.began) {
    // An earlier plan had this name, and was decided elsewhere.
    Object.assign(memory, memory.began && nothing(), { began, drafts: memory.drafts });
  }
  const now = Object.fromEntries(files.map((file) => [slot(file), { version: file.version, entry: file.entry }]));
  if (memory.digest !== digest && !isOwn) memory.before = memory.looked;
  for (const [name, seen] of Object.entries(now)) {
    const isNews = memory.looked?.[name]?.version !== seen.version;
    if (memory.before && isNews && (isOwn || memory.digest === digest)) memory.before[name] = seen;
    if (memory.viewed[name] !== seen.version) delete memory.viewed[name];
  }
  for (const name of isOwn ? Object.keys(memory.looked ?? {}) : []) if (!now[name]) delete memory.before?.[name];
  memory.looked = memory.digest === digest ? { ...memory.looked, ...now } : now;
  memory.digest = digest;
  save();
}

/** @param {PlanFile} file */
export const isViewed = (file) => state.memory.viewed[slot(file)] === file.version;

/** @param {PlanFile} file @param {boolean} viewed */
export function setViewed(file, viewed) {
  if (viewed) state.memory.viewed[slot(file)] = file.version;
  else delete state.memory.viewed[slot(file)];
  save();
  emit("marks");
}

/** @param {PlanFile} file */
export const lastSeen = (file) => state.memory.before?.[slot(file)];

/** @param {PlanFile} file */
export const isRevised = (file) => Boolean(state.memory.before) && lastSeen(file)?.version !== file.version;

/** How many of the files that the person last saw have left the plan. */
export function departed() {
  const { before, looked } = state.memory;
  return Object.keys(before ?? {}).filter((name) => !looked?.[name]).length;
}

export const narrow = matchMedia("(max-width: 860px)");
export const isSplit = () => localStorage.getItem("layout") === "split" && !narrow.matches;
