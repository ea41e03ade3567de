"use strict";
// The log's text enters the page as text nodes only, through `make` and `append`.
/** @typedef {Record<string, any>} Facts */
/** @type {(selector: string) => any} */
const $ = (selector) => document.querySelector(selector);
/** @type {{about: Facts, rows: Facts[], rounds: {state: string, steps: number[], verdict: number}[]}} */
const { about, rows, rounds } = JSON.parse($("#data").textContent);
const TROUBLE = new Set(["denied", "invalid", "conflict", "failed", "unfinished"]);
const clock = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});

/** @param {number} n */
const number = (n) => n.toLocaleString("en");
/** @param {number} n @param {string} noun */
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
/** @param {string | number} ts */
const when = (ts) => (isNaN(new Date(ts).getTime()) ? String(ts) : clock.format(new Date(ts)));
/** @param {Facts} row */
const isTrouble = (row) => TROUBLE.has(row.status) && row.event !== "plan_rejected";

/** @param {string} tag @param {string} className @param {...(Node | string)} children */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/** @param {string} text */
function diffView(text) {
  const view = make("pre", "diff");
  let inHunk = false;
  for (const line of text.replace(/\n$/, "").split("\n")) {
    inHunk = line.startsWith("@@") || (inHunk && /^[-+ \\]/.test(line));
    const kind = inHunk ? { "@": "hunk", "+": "add", "-": "remove" }[line[0]] : "file";
    view.append(make("div", kind ?? "", line || " "));
  }
  return view;
}

// A body is built when it is first opened, and lists grow a page at a time: a long log stays quick.
/** @param {Facts} row @param {string} status @param {string} name @param {string} gist @param {() => Node[]} body */
function fold(row, status, name, gist, body) {
  const summary = make("summary", "",
    make("span", "seq", String(row.seq)), make("time", "", when(row.ts)),
    make("span", `badge ${/^[a-z]+$/.test(status) ? status : ""}`, status),
    make("span", "name", name ?? ""), make("span", "gist", gist ?? ""));
  const element = make("details", "", summary);
  element.addEventListener("toggle", () => element.append(...body()), { once: true });
  return element;
}

/** @param {Facts} row */
function rowView(row) {
  const element = fold(row, row.status, row.name, row.gist,
    () => [make("pre", "facts", row.details), ...(row.diff ? [diffView(row.diff)] : [])]);
  if (row.why) element.children[0].append(make("span", "why", row.why));
  return element;
}

/** @param {HTMLElement} list @param {any[]} items @param {(item: any) => Node} view @param {number} size */
function fill(list, items, view, size, from = 0) {
  list.append(...items.slice(from, from + size).map(view));
  const left = items.length - from - size;
  if (left > 0) {
    const more = make("button", "more", `Show more (${number(left)} left)`);
    more.addEventListener("click", () => {
      more.remove();
      fill(list, items, view, 200, from + size);
    });
    list.append(more);
  }
  return list;
}

/** @param {{state: string, steps: Facts[], verdict?: Facts}} plan */
function planView({ state, steps, verdict }) {
  const last = verdict ?? steps[steps.length - 1];
  const gist = verdict?.gist ?? `${count(steps.filter((row) => row.call).length, "call")} with changes, no verdict yet`;
  const stepView = (/** @type {Facts} */ row) => make("div", "", rowView({ ...row, diff: "" }), row.diff ? diffView(row.diff) : "");
  return fold(last, state, last.plan, gist, () => [fill(make("div", "steps"), steps, stepView, 50)]);
}

function matcher() {
  /** @type {string[]} */
  const words = $("#search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const chosen = ["status", "name", "plan"].map((key) => [key, $(`#${key}`).value]).filter(([, value]) => value);
  const text = (/** @type {Facts} */ row) => (row.text ??= [row.name, row.gist, row.details, row.diff].join("\n").toLowerCase());
  return (/** @type {Facts} */ row) => chosen.every(([key, value]) => row[key] === value) && words.every((word) => text(row).includes(word));
}

function render() {
  const shown = new Set(rows.filter(matcher()));
  /** @type {[string, any[], (item: any) => Node, number][]} */
  const sections = [
    ["#refusals", [...shown].filter(isTrouble).reverse(), rowView, 8],
    ["#plans", plans.filter((plan) => plan.steps.some((row) => shown.has(row))), planView, 8],
    ["#timeline", [...shown], rowView, 200],
  ];
  for (const [id, items, view, size] of sections) {
    const list = $(`${id} > div`);
    $(`${id} h2 span`).textContent = number(items.length);
    list.replaceChildren(...(items.length ? [] : [make("p", "none", "None.")]));
    fill(list, items, view, size);
  }
}

function drawActivity() {
  const timed = rows.map((row) => [Date.parse(row.ts), Number(isTrouble(row))]).filter(([time]) => !isNaN(time));
  if (!timed.length) return;
  const first = timed.reduce((least, [time]) => Math.min(least, time), Infinity);
  const last = timed.reduce((most, [time]) => Math.max(most, time), -Infinity);
  const bins = Array.from({ length: 80 }, () => [0, 0]);
  for (const [time, trouble] of timed) bins[Math.floor(((time - first) / (last - first + 1)) * 80)][trouble]++;
  const tallest = Math.max(...bins.map(([fine, trouble]) => fine + trouble));
  for (const [fine, trouble] of bins) {
    const parts = [make("span", "pending"), make("span", "denied")];
    const bar = make("div", "", ...parts);
    [fine, trouble].forEach((n, i) => (parts[i].style.height = `${n && Math.max(4, (100 * n) / tallest)}%`));
    bar.title = `${number(fine + trouble)} in all, ${number(trouble)} refused or failed`;
    $("#activity").append(bar);
  }
  $("#axis").append(make("span", "", when(first)), make("span", "", when(last)));
}

function drawSummary() {
  $("#about").append(`${about.workspace} \u00b7 times in ${clock.resolvedOptions().timeZone}`);
  const checkpoint = `Checkpoint ${about.head}. Only one kept elsewhere can show a cut tail or a rewritten chain.`;
  $("#verdict").className = about.intact ? "ok" : "failed";
  $("#verdict").append(make("strong", "", about.verdict),
    make("div", "", about.intact ? checkpoint : "What this page shows from that line on cannot be trusted."),
    ...about.notes.map((/** @type {string} */ note) => make("div", "", `Note: ${note}`)));
  const total = (/** @type {(row: Facts) => unknown} */ test) => rows.filter(test).length;
  const applied = rows.filter((row) => row.event === "plan_applied");
  const totals = {
    "Tool calls": total((row) => row.call),
    "Commands": total((row) => row.call && row.name === "run_command"),
    "Refused or failed": total(isTrouble),
    "Plans applied": applied.length,
    "Changes applied": applied.reduce((sum, row) => sum + (row.changes ?? 0), 0),
    "Plans rejected": total((row) => row.event === "plan_rejected"),
  };
  for (const [label, n] of Object.entries(totals)) {
    $("#totals").append(make("div", "", make("dt", "", label), make("dd", "", number(n))));
  }
}

/** @type {Map<number, any>} */
const bySeq = new Map(rows.map((row) => [row.seq, row]));
const plans = rounds.reverse().map(({ state, steps, verdict }) => (
  { state, steps: steps.map((seq) => bySeq.get(seq)), verdict: bySeq.get(verdict) }));
drawSummary();
drawActivity();
for (const key of ["status", "name", "plan"]) {
  const values = [...new Set(rows.map((row) => row[key]))].filter(Boolean).sort();
  for (const value of values) $(`#${key}`).add(new Option(value, value));
}
$("#filters").addEventListener("input", render);
$("#theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});
render();
