// What the server answers, and what the page keeps. Only the type checker reads this file.

type Child = Node | string | false | null | undefined | 0;
type News = "none" | "ahead" | "moved" | "gone";
type Entry = [type: string, mode: number, hash: string, size: number] | null;

interface Waiting {
  name: string; digest: string; stamp: string; submitted: boolean; extent: string; summary: string;
  conflicts: number; time: string; clientRunning: boolean;
}
interface Running { plan: string; command: string; isClient: boolean; ports: { port: number; isOpen: boolean }[] }
interface RefusedHost { host: string; plan: string; program: string; barred: string }
interface HostQuestion { id: string; host: string; command: string }
/** An approval or a rejection. `verb` takes it back. */
interface Act {
  id: string; plan: string; digest: string; time: string; by: string; act: string; what: string;
  verb: "undo" | "redo" | "restore" | null;
}
interface Inbox {
  workspace: { name: string; id: string }; plans: Waiting[]; running: Running[]; hosts: RefusedHost[];
  questions: HostQuestion[]; history: Act[]; stamp: string;
}

interface PlanFile {
  path: string; name: string; kind: string; paths: string[]; version: string; added: number; removed: number;
  flags: string[]; steps: number[]; entry?: Entry; from?: string; meaning?: string;
}
interface Step { step: number; time: string; verb: string; about: string; inForce: boolean }
interface Commit { oid: string; subject: string; body: string; author: string; time: string; isMerge: boolean }
interface Conflict { path: string; name: string; isMerged: boolean; hasMine: boolean }
interface Run {
  call: string; command: string; cwd: string; ending: string; fails: boolean; failed: boolean; passed: boolean;
  claimed: boolean; output: string | null;
}
interface Plan {
  name: string; digest: string; beginning: string; memory: Record<string, any>; submitted: boolean; empty: boolean;
  summary: string; files: PlanFile[]; steps: Step[]; standsAt: number | null; cautions: string[]; conflicts: Conflict[];
  git: string[]; commits: Commit[]; canBranch: boolean; evidence: Run[];
  ignored: { folder: string; meaning: string; files: number }[];
  flags: { label: string; places: { name: string; file: string | null }[] }[];
  actions: { command: string; cwd: string; reason: string }[];
  always: { rules: string[]; meaning: string };
}
/** A step or a commit. With neither, the whole plan. */
interface Part { step?: number; commit?: string }

type Piece = [text: string, colour: string, changed: boolean];
interface Line { kind: string; old: number; new: number; hunk: number; size: number; text: Piece[]; place: string }
type Row = (Line | null)[];
interface DiffPage {
  notes: string[]; byCell: boolean; total: number; perPage: number; lastLine: number; found: number; rows: Row[];
}
interface Clashing { first: number; last: number; mine: string[]; plan: string[]; both: string }

/** One file's diff as it is on screen. */
interface Shown {
  file: PlanFile;
  question: { plan: string; digest: string; split: boolean } & Record<string, unknown>;
  commentable: ("old" | "new")[];
  /** Its hunks and lines are the plan's own. */
  isOwn: boolean;
}

/** A file by its name, and a line as the server names it. */
type Spot = { file: string; line?: string };
interface Match { file: string; line: string; mark: string; excerpt: [before: string, match: string, after: string] }
interface Hit { group: string; label: string; mark?: string; excerpt: Match["excerpt"]; go: () => unknown }

/** A comment that is not sent yet. Line 0 is the whole file, and no path is the whole commit. */
interface Draft {
  id: string; path: string; name: string; version: string; target: string; line: number; onOld: boolean; quote: string;
  text: string; commit?: { oid: string; label: string };
}
/** An edit that is not saved yet. */
interface Edit {
  id: string; path: string; name: string; version: string; first: number; last: number; original: string; text: string;
  inConflict: boolean;
}
type Look = Record<string, { version: string; entry?: Entry }>;
interface Looks { digest: string; looked: Look | null; before: Look | null }
interface Outcome { output: string; digest: string | null; failed: boolean }
