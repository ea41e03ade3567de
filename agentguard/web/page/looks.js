// Which files the person has marked as viewed, and which have changed since they last looked.
import { remember } from "./memory.js";
import { emit, plan, state } from "./state.js";

/** A file may be named `constructor`. @param {{path: string}} file */
const slot = (file) => `/${file.path}`;

/** @returns {Looks} */
const looks = () => state.memory.looks ?? { digest: "", looked: null, before: null };

/** Notes that the open plan is being looked at. @param {boolean} isOwn the person's own decision made it so */
export function noteLook(isOwn) {
  const [{ digest, files }, was] = [plan(), looks()];
  const isSame = was.digest === digest;
  const now = Object.fromEntries(files.map((file) => [slot(file), { version: file.version, entry: file.entry }]));
  const earlier = isSame || isOwn ? was.before : was.looked;
  const before = earlier && { ...earlier };
  const news = Object.keys(now).filter((name) => was.looked?.[name]?.version !== now[name].version);
  for (const name of before && (isOwn || isSame) ? news : []) /** @type {Look} */ (before)[name] = now[name];
  for (const name of isOwn ? Object.keys(was.looked ?? {}) : []) if (!now[name]) delete before?.[name];
  if (!isSame || news.length) remember("looks", { digest, looked: isSame ? { ...was.looked, ...now } : now, before });
}

/** @param {PlanFile} file */
export const isViewed = (file) => state.memory[`viewed ${file.path}`] === file.version;

/** @param {PlanFile} file @param {boolean} viewed */
export function setViewed(file, viewed) {
  remember(`viewed ${file.path}`, viewed ? file.version : null);
  emit("marks");
}

/** @param {PlanFile} file */
export const lastSeen = (file) => looks().before?.[slot(file)];

/** @param {PlanFile} file */
export const isRevised = (file) => Boolean(looks().before) && lastSeen(file)?.version !== file.version;

/** How many of the files that the person last saw have left the plan. */
export const departed = () => Object.keys(looks().before ?? {}).filter((name) => !looks().looked?.[name]).length;
