// The searchable list of sessions, and the way to the other screens.

import { byUrgency, countOf, filter, inbox, listing, loadMore, search } from "../directory.js";
import { html, useCell, useMemo, useNow, useRef } from "../ui.js";
import { SESSION_STATUSES, STATUS, duration, folder, sessionStatus, spent, title, waitsFor } from "../words.js";
import { More, Status } from "./small.js";

const TYPING_MILLISECONDS = 250;

function Row({ session, current, minute }) {
  return useMemo(() => {
    const now = Date.now() / 1000;
    return html`
      <a class="row" href="#/s/${session.id}" aria-current=${current ? "page" : null}>
        <b>${title(session)}</b>
        <time>${now - session.updated < 60 ? "now" : duration(now - session.updated, 1)}</time>
        <span class="gist"><${Status}
          status=${sessionStatus(session)} /> ${waitsFor(session, now) || folder(session.cwd)}</span>
        <span>${spent(session.usage)}</span>
      </a>`;
  }, [session, current, minute]);
}

function moveFocus(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const stops = step ? [...event.currentTarget.querySelectorAll("#search, .row")] : [];
  if (!stops.includes(event.target)) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + step]?.focus();
}

export function Sidebar({ screen, open }) {
  const { sessions: loaded, next, loading } = useCell(listing);
  const needing = useCell(inbox) ?? [];
  const { text, status } = useCell(filter);
  // A session that needs the user is shown however old it is.
  const listed = new Map([...loaded, ...(text || status ? [] : needing)].map((session) => [session.id, session]));
  const sessions = [...listed.values()].sort(byUrgency);
  const asking = countOf(needing);
  const minute = Math.floor(useNow(60) / 60);
  const typing = useRef();
  const here = (...names) => (names.includes(screen) ? "page" : null);

  function onInput({ target }) {
    clearTimeout(typing.current);
    typing.current = setTimeout(() => search({ text: target.value.trim() }), TYPING_MILLISECONDS);
  }

  return html`
    <nav class="sidebar" aria-label="Sessions" onKeyDown=${moveFocus}>
      <div class="brand"><img src="/icon.svg" alt="" />infinity<a class="button primary" href="#/new"
        title="n">New session</a></div>
      <div class="places">
        <a href="#/" title="h" aria-current=${here("", "sessions")}>Home</a>
        <a href="#/inbox" title="i" aria-current=${here("inbox")}>Inbox${
          asking > 0 && html`<span class="badge">${asking}</span>`
        }</a>
        <a href="#/jobs" title="j" aria-current=${here("jobs", "job", "new-job")}>Jobs</a>
        <a href="#/memory" aria-current=${here("memory")}>Memory</a>
        <a href="#/usage" title="u" aria-current=${here("usage")}>Usage</a>
      </div>
      <div class="filters">
        <input id="search" type="search" placeholder="Search" aria-label="Search sessions" title="/"
          defaultValue=${text} onInput=${onInput} />
        <select aria-label="Status" value=${status} onChange=${(event) => search({ status: event.target.value })}>
          <option value="">All</option>
          ${SESSION_STATUSES.map((value) => html`<option value=${value}>${STATUS[value]}</option>`)}
        </select>
      </div>
      <div class="rows" aria-busy=${loading}>
        ${sessions.map(
          (session) => html`<${Row} key=${session.id} session=${session} current=${session.id === open}
          minute=${minute} />`,
        )}
        ${next && html`<${More} key="${next} ${loading}" load=${loadMore}>More sessions<//>`}
        ${!sessions.length && html`<p class="note">${loading ? "Looking…" : "No sessions to show."}</p>`}
      </div>
    </nav>`;
}
