// Numbers, times and states, as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const DATE = new Intl.DateTimeFormat([], { dateStyle: "medium" });
const TIME = new Intl.DateTimeFormat([], { timeStyle: "short" });
const DATE_AND_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

export const STATUS = {
  needs_input: "Needs you",
  running: "Working",
  waiting: "Waiting",
  idle: "Idle",
  paused: "Paused",
  failed: "Failed",
  stopped: "Stopped",
  closed: "Ended",
  failing: "Failing",
  retrying: "Retrying",
  done: "Done",
  unfinished: "Unfinished",
};
export const SESSION_STATUSES = ["needs_input", "running", "waiting", "idle", "paused", "failed", "stopped"];

/** A thread that has closed with an error has failed, and one that waits to try its provider again is not at work. */
export const shownStatus = ({ status, error, retry_at }) =>
  status === "closed" && error ? "failed" : retry_at ? "retrying" : status;
/** A run that has not ended may be at work, asleep or held up. */
export const runStatus = ({ outcome }) => (outcome === "running" ? "unfinished" : outcome);
export const sessionStatus = ({ status, threads, needs_user }) => {
  const isStuck = threads.some(({ retry_at }) => retry_at) && !threads.some((it) => shownStatus(it) === "running");
  if (["needs_input", "failed", "paused"].includes(status)) return status;
  return isStuck ? "retrying" : needs_user && status !== "running" ? "failing" : status;
};

/** The tools whose results begin with a line that says a job's trigger in words. job_messages.py lists them too. */
export const JOB_TOOLS = ["schedule", "watch_files", "create_webhook", "change_job"];

export const count = (number) => compact.format(number);
export const tokens = (usage) => usage.input_tokens + usage.output_tokens;
export const dollars = (cost) => (cost && cost < 0.005 ? "<$0.01" : `$${cost.toFixed(2)}`);
export const spent = (usage) => (usage.cost == null ? `${count(tokens(usage))} tokens` : dollars(usage.cost));
export const plural = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const title = (session) => (session.forked_from ? "Fork: " : "") + (session.title || "New session");
export const jobLink = (id) => `#/job/${encodeURIComponent(id)}`;
export const folder = (path) => path.split("/").at(-1) || path;
export const rootOf = (thread) => thread.split(".")[0];
export const threadName = (id) => (id.includes(".") ? `Thread ${id.slice(id.indexOf(".") + 1)}` : "Main thread");
export const moment = (at) => DATE_AND_TIME.format(at * 1000);
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** Spells out the characters that could hide or reorder what someone is about to approve. */
export const plain = (text) => text.replace(UNSEEN, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** A time by the clock, with as much of its date as tells it from today. */
export function clockTime(at) {
  const date = new Date(at * 1000);
  const midnight = (day) => new Date(day).setHours(0, 0, 0, 0);
  const days = Math.round((midnight(date) - midnight(Date.now())) / 86_400_000);
  const time = TIME.format(date);
  const near = { "-1": "yesterday", 0: "today", 1: "tomorrow" }[days];
  return `${near ?? DATE.format(date)} at ${time}`;
}

export function duration(seconds, parts = 2) {
  const first = UNITS.findIndex(([, size]) => seconds >= size);
  if (first < 0) return "0s";
  const amount = (index) => Math.floor((seconds % (UNITS[index - 1]?.[1] ?? Infinity)) / UNITS[index][1]);
  const shown = UNITS.slice(first, first + parts).map(([unit], index) => amount(first + index) + unit);
  return shown.filter((part) => !part.startsWith("0")).join(" ");
}

export function waitName(wait) {
  const names = { child: threadName(wait.id), provider: "the model's provider", timer: "a timer" };
  return names[wait.kind] ?? wait.name;
}

const TRIGGER_WORDS = new Map([
  ["schedule", "Runs"],
  ["watch_files", "Watches files"],
  ["create_webhook", "Awaits a webhook"],
]);

/** One line on what a session waits for, or on what holds it up. */
export function waitsFor(session, now) {
  if (session.prompts.length) return session.prompts[0].text;
  if (session.error) return session.error;
  const waits = session.threads.flatMap((thread) => thread.waits).filter((wait) => wait.kind !== "child");
  const [first] = waits.sort((a, b) => (a.until ?? 1e15) - (b.until ?? 1e15));
  if (!first) return "";
  const when = first.until && first.kind !== "call" ? ` in ${duration(first.until - now)}` : "";
  const what = first.kind === "sleep" && when ? "Wakes" : (TRIGGER_WORDS.get(first.name) ?? waitName(first));
  return what + when + (waits.length > 1 ? `, and ${waits.length - 1} more` : "");
}
