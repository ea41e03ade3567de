// The page's one store. A screen is drawn from this and the address alone, so a redraw loses nothing.

export const state = {
  /** @type {Inbox} */
  inbox: { workspace: { name: "", id: "" }, plans: [], running: [], hosts: [], questions: [], history: [], stamp: "" },
  /** Every decision names this one's digest. @type {Plan | null} */
  plan: null,
  /** How `plan` was asked for, and the stamp that its row in the inbox then had. */
  loaded: { all: false, stamp: "" },
  /** How the server's plan stands to it. `ahead`: a running client has written more, which holds up no decision. @type {News} */
  news: "none",
  /** What the person has typed and marked in that plan. Only memory.js changes it. @type {Record<string, any>} */
  memory: {},
  /** The changes to any plan's memory that the server has yet to confirm. @type {Map<string, string>} */
  unsaved: new Map(),
  /** What the person has opened or typed only to look around. It lasts as long as the plan is open. */
  view: freshView(),
  /** The last approval or rejection, for the inbox. @type {(Outcome & {title: string}) | null} */
  outcome: null,
  busy: false,
  troubled: false,
};

export function freshView() {
  return {
    /** Where the person was in the whole plan. @type {Spot | null} */
    spot: null,
    /** By path: how its diff is shown. @type {Map<string, string>} */
    diffs: new Map(),
    /** The runs whose whole output is shown, and the lists that are unfolded. @type {Set<string>} */
    opened: new Set(),
    fileFilter: "",
    search: { isOpen: false, text: "", answered: "", hits: /** @type {Hit[]} */ ([]), hasMore: false, at: -1 },
  };
}

export const isStopped = () => ["moved", "gone"].includes(state.news) || state.busy || state.troubled;
export const plan = () => /** @type {Plan} */ (state.plan);

/**
 * `reload` asks for the plan anew, `doubt` checks whether it has moved on, `redraw` shows it again, `marks` follows a
 * mark or a comment, and `rows` says that more of a diff is on the page.
 * @param {"reload" | "doubt" | "redraw" | "marks" | "rows"} name @param {string | null} [detail]
 */
export const emit = (name, detail) => document.dispatchEvent(new CustomEvent(name, { detail }));

export const narrow = matchMedia("(max-width: 860px)");
export const prefersSplit = () => localStorage.getItem("layout") === "split";
export const isSplit = () => prefersSplit() && !narrow.matches;
