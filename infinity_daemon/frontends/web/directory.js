// The list of sessions and the inbox, kept up to date by one request for changes at a time.

import { get } from "./api.js";
import { Cell, problem, sleep } from "./ui.js";

const PAGE = 50;

/** `next` is the cursor of the page that follows. */
export const listing = new Cell({ sessions: [], next: null, loading: true });
/** The sessions that have open prompts, or null until they are known. */
export const inbox = new Cell(null);

let filter = { text: "", status: "" };
let listingRequest = new AbortController();
/** For each request under way, the changes that have come meanwhile, which its answer may lack. */
const backlogs = new Set();

const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
const complain = (error) => error.name === "AbortError" || problem.set(error.message);

function merge(sessions, changes, belongs) {
  const byId = new Map(sessions.map((session) => [session.id, session]));
  for (const id of changes.deleted) byId.delete(id);
  for (const session of changes.sessions) {
    if (belongs(session, byId.has(session.id))) byId.set(session.id, session);
    else byId.delete(session.id);
  }
  return [...byId.values()].sort((a, b) => b.created - a.created);
}

function apply(changes) {
  const { sessions, next } = listing.value;
  const inRange = (session) => !next || session.created >= (sessions.at(-1)?.created ?? 0);
  const listed = (session, known) =>
    (!filter.status || filter.status === session.status) && (known || (!filter.text && inRange(session)));
  listing.set({ ...listing.value, sessions: merge(sessions, changes, listed) });
  if (inbox.value) inbox.set(merge(inbox.value, changes, (session) => session.prompts.length));
}

async function load(target, take, signal) {
  const backlog = [];
  backlogs.add(backlog);
  await get(target, signal).then(take, complain);
  backlogs.delete(backlog);
  backlog.forEach(apply);
}

function loadPage(cursor) {
  listingRequest.abort();
  listingRequest = new AbortController();
  listing.set({ ...listing.value, loading: true });
  const take = ({ sessions, next }) => {
    const before = cursor ? listing.value.sessions : [];
    listing.set({ sessions: merge(before, { sessions, deleted: [] }, () => true), next, loading: false });
  };
  load(`/sessions?${query({ ...filter, limit: PAGE, cursor })}`, take, listingRequest.signal);
}

export function search(fields) {
  filter = { ...filter, ...fields };
  loadPage();
}

export function loadMore() {
  if (listing.value.next && !listing.value.loading) loadPage(listing.value.next);
}

/** A browser has six connections to a host, so only the window with the focus holds one open for this. */
export async function followChanges() {
  for (let after; ; await sleep(document.hasFocus() ? 200 : 2000)) {
    const changes = await get(`/changes?${query({ after, wait: document.hasFocus() ? "10" : "0" })}`).catch(complain);
    after = changes?.next;
    if (changes?.reset) {
      loadPage();
      load("/inbox", ({ sessions }) => inbox.set(sessions));
    } else if (changes?.sessions.length || changes?.deleted.length) {
      for (const backlog of backlogs) backlog.push(changes);
      apply(changes);
    }
  }
}
