// How much a plan holds, counted as the page lists it: a rename is one file.
import { count } from "./dom.js";

/** @param {PlanFile[]} files */
export const fileCount = (files) => files.reduce((sum, file) => sum + (file.meaning ? file.paths.length : Number(file.kind !== "git")), 0);

/** `2 files, 1 commit and 1 action`. @param {Plan} shown @param {number} [leftOut] files */
export function extentOf(shown, leftOut = 0) {
  const [files, { commits, git, actions }] = [fileCount(shown.files) - leftOut, shown];
  const parts = [files && count(files, "file"), commits.length ? count(commits.length, "commit") : git.length && "git data", actions.length && count(actions.length, "action")];
  return parts.filter(Boolean).join(", ").replace(/, (?!.*, )/, " and ") || (leftOut ? "only what you tick" : "git data");
}
