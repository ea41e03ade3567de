// What the server answers, and what the page keeps. Only the type checker reads this file.

type Child = Node | string | false | null | undefined | 0;
type News = "none" | "ahead" | "moved" | "gone";
type Entry = [type: string, mode: number, hash: string, size: number] | null;

interface Waiting {
  name: string; digest: string; stamp: string; submitted: boolean; extent: string; summary: string;
  conflicts: number; time: string; clientRunning: boolean;
}
interface RefusedHost { host: string; plan: string; program: string; barred: string }
interface Inbox { workspace: { name: string; id: string }; plans: Waiting[]; hosts: RefusedHost[]; stamp: string }
interface Undoable { redo: boolean; plan: string; digest: string; paths: string }

interface PlanFile {
  path: string; name: string; kind: string; paths: string[]; version: string; added: number; removed: number;
  flags: string[]; steps: number[]; entry?: Entry; from?: string; meaning?: string;
}
interface Step { step: number; time: string; tool: string; digest: string; about: string }
interface Plan {
  name: string; digest: string; submitted: boolean; empty: boolean; extent: string; summary: string;
  files: PlanFile[]; steps: Step[]; cautions: string[]; conflicts: number; git: string[];
  clashes: {path: string; name: string}[];
  flags: { label: string; places: { name: string; path: string | null }[] }[];
  actions: { command: string; cwd: string; reason: string }[];
  always: { rules: string[]; meaning: string };
  evidence: { command: string; cwd: string; ending: string; fails: boolean; current: boolean }[];
}

interface Line {
  kind: string; old: number; new: number; hunk: number; size: number;
  text: [text: string, colour: string, changed: boolean][];
}
type Row = (Line | null)[];
interface DiffPage { notes: string[]; byCell: boolean; total: number; perPage: number; lastLine: number; rows: Row[] }

/** One file's diff as it is on screen. */
interface Shown {
  file: PlanFile;
  question: { plan: string; digest: string; split: boolean } & Record<string, unknown>;
  commentable: ("old" | "new")[];
  hasHunks: boolean;
}

/** A comment that is not sent yet. Line 0 is the whole file. */
interface Draft {
  path: string; name: string; version: string; target: string; line: number; onOld: boolean; quote: string;
  text: string;
}
type Look = Record<string, { version: string; entry?: Entry }>;
interface Memory {
  viewed: Record<string, string>; drafts: Draft[]; message: string;
  began: string; digest: string; looked: Look | null; before: Look | null;
}
interface Outcome { output: string; digest: string | null; failed: boolean; refusal?: { code: string; message: string; hint: string } }
