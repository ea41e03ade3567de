// The plan's commits, and what stands above one commit's own diff.
import { within } from "./address.js";
import { commentBox, draftsOn, startComment } from "./comments.js";
import { button, h, when } from "./dom.js";
import { few } from "./panels.js";
import { plan } from "./state.js";

const MOST_LINKED = 6;

/** @param {Commit} commit */
const short = ({ oid }) => h("code.digest", {}, oid.slice(0, 7));

/** @param {Commit} commit */
const nameOf = ({ author }) => author.replace(/ <.*/, "");

export const commitLinks = () => plan().commits.length && h("ul.commits", {}, few("commits", plan().commits, MOST_LINKED, (it) =>
  h("li", {}, short(it), h("a.link", { href: within({ commit: it.oid }), dir: "auto" }, it.subject || "No message"))));

/** @param {string} chosen */
export const commitLine = (chosen) => h("ol.timeline", {}, plan().commits.map((it, at) => h("li", {},
  h("a", { "id": `commit-${it.oid}`, "href": within({ commit: it.oid }), "aria-current": it.oid === chosen && "step" },
    h("span.number", {}, String(at + 1)),
    h("span", {}, h("span.subject", { dir: "auto" }, it.subject), h("span.quiet", {}, short(it), ` ${nameOf(it)}`))))));

/** @param {Commit} commit */
export function commitHeading(commit) {
  const about = h("div.about", {},
    h("p.quiet", {}, h("bdi", {}, commit.author), " · ", when(commit.time), " · ", short(commit), commit.isMerge && " · a merge, against its first parent"),
    commit.body && h("blockquote", {}, commit.body));
  return [
    h("div.lead", {}, h("h1", { dir: "auto" }, commit.subject || "No message"), button(".end", "Comment on this commit", () => startComment(about, null))),
    about,
    ...draftsOn("").map(commentBox),
  ];
}
