// The list of sessions and the inbox, kept up to date by one request for changes at a time.

import { get, query } from "./api.js";
import { Cell, problem, sleep } from "./ui.js";

const PAGE = 50;
const RECENT = 20;
const MOST_TROUBLED = 1000;
const SEARCH_AGAIN_MILLISECONDS = 1500;

/** `next` is the cursor of the page that follows. */
export const listing = new Cell({ sessions: [], next: null, loading: true });
/** The sessions that need the user, or null until they are known. */
export const inbox = new Cell(null);
/** The ids of the sessions that have just changed. Null means that any may have. */
export const changed = new Cell([]);
export const filter = new Cell({ text: "", status: "" });

let listingRequests = new AbortController();
let searchingAgain = null;
/** For each request under way, the changes that have come meanwhile, which its answer may lack. */
const backlogs = new Set();

const complain = (error) => error.name === "AbortError" || problem.set(error.message);
const always = () => true;

/** What needs the user comes first, and then what was active last. */
export const byUrgency = (a, b) => b.needs_user - a.needs_user || b.updated - a.updated;

function merge(sessions, { sessions: others, deleted = [] }, belongs) {
  const byId = new Map(sessions.map((session) => [session.id, session]));
  for (const id of deleted) byId.delete(id);
  for (const session of others) {
    if (belongs(session, byId.has(session.id))) byId.set(session.id, session);
    else byId.delete(session.id);
  }
  return [...byId.values()].sort(byUrgency);
}

function addToListing(changes, belongs, fields) {
  listing.set({ ...listing.value, ...fields, sessions: merge(listing.value.sessions, changes, belongs) });
}

function apply(changes) {
  const { text, status } = filter.value;
  addToListing(changes, (session, known) => (!status || status === session.status) && (known || !text));
  if (inbox.value) inbox.set(merge(inbox.value, changes, (session) => session.needs_user));
}

async function load(target, take, signal) {
  const backlog = [];
  backlogs.add(backlog);
  await get(target, signal).then(take, complain);
  backlogs.delete(backlog);
  backlog.forEach(apply);
}

function loadPage(fields, take) {
  return load(`/sessions?${query({ ...filter.value, limit: PAGE, ...fields })}`, take, listingRequests.signal);
}

async function loadAfresh() {
  listingRequests.abort();
  const { signal } = (listingRequests = new AbortController());
  const { text, status } = filter.value;
  listing.set({ ...listing.value, loading: true });
  await loadPage({}, ({ sessions, next }) =>
    listing.set({ sessions: sessions.sort(byUrgency), next, loading: !!text }),
  );
  if (signal.aborted) return;
  // Pages go by age, so an old session that was active just now is on none of the first.
  if (text) await loadPage({ in_children: true }, (found) => addToListing(found, always, { loading: false }));
  else if (!status) await load(`/recent?limit=${RECENT}`, (found) => addToListing(found, always), signal);
}

export function search(fields) {
  filter.set({ ...filter.value, ...fields });
  loadAfresh();
}

export function loadMore() {
  const { next: cursor, loading } = listing.value;
  if (!cursor || loading) return;
  listing.set({ ...listing.value, loading: true });
  loadPage({ cursor }, (page) => addToListing(page, always, { next: page.next, loading: false }));
}

/** A session that has changed may have the words by now. */
function searchAgainSoon() {
  searchingAgain ??= setTimeout(async () => {
    const add = (found) => addToListing(found, always);
    await loadPage({}, add);
    const started = Date.now();
    if (filter.value.text) await loadPage({ in_children: true }, add);
    await sleep(10 * (Date.now() - started)); // The daemon reads the children's logs for that.
    searchingAgain = null;
  }, SEARCH_AGAIN_MILLISECONDS);
}

/** A browser has six connections to a host, so only the window with the focus holds one open for this. */
export async function followChanges() {
  for (let after; ; await sleep(document.hasFocus() ? 200 : 2000)) {
    const changes = await get(`/changes?${query({ after, wait: document.hasFocus() ? "10" : "0" })}`).catch(complain);
    if (changes?.reset) {
      if (after) changed.set(null);
      loadAfresh();
      load(`/sessions?needs_user=true&limit=${MOST_TROUBLED}`, ({ sessions }) => inbox.set(sessions));
    } else if (changes?.sessions.length || changes?.deleted.length) {
      for (const backlog of backlogs) backlog.push(changes);
      apply(changes);
      changed.set([...changes.sessions.map((session) => session.id), ...changes.deleted]);
      if (filter.value.text) searchAgainSoon();
    }
    after = changes?.next;
  }
}

/** How many things wait for the user: each prompt, and each session in trouble. */
export const countOf = (sessions) => (sessions ?? []).reduce((sum, { prompts }) => sum + (prompts.length || 1), 0);
