// The searchable list of sessions, and the way to the other screens.

import { inbox, listing, loadMore, search } from "../directory.js";
import { html, useCell, useMemo, useNow, useRef } from "../ui.js";
import { STATUS, duration, folder, spent, title, waitsFor } from "../words.js";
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
          status=${session.status} /> ${waitsFor(session, now) || folder(session.cwd)}</span>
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
  const { sessions, next, loading } = useCell(listing);
  const asking = useCell(inbox)?.flatMap((session) => session.prompts).length;
  const minute = Math.floor(useNow(60) / 60);
  const typing = useRef();
  const here = (name) => (screen === name ? "page" : null);

  function onInput({ target }) {
    clearTimeout(typing.current);
    typing.current = setTimeout(() => search({ text: target.value.trim() }), TYPING_MILLISECONDS);
  }

  return html`
    <nav class="sidebar" aria-label="Sessions" onKeyDown=${moveFocus}>
      <div class="brand"><img src="/icon.svg" alt="" />infinity<a class="button primary" href="#/new"
        title="n">New session</a></div>
      <div class="places">
        <a href="#/inbox" title="i" aria-current=${here("inbox")}>Inbox${asking > 0 && html`
          <span class="badge">${asking}</span>`}</a>
        <a href="#/usage" title="u" aria-current=${here("usage")}>Usage</a>
      </div>
      <div class="filters">
        <input id="search" type="search" placeholder="Search" aria-label="Search sessions" title="/"
          onInput=${onInput} />
        <select aria-label="Status" onChange=${(event) => search({ status: event.target.value })}>
          <option value="">All</option>
          ${Object.entries(STATUS).map(([value, name]) => value !== "closed" && html`
            <option value=${value}>${name}</option>`)}
        </select>
      </div>
      <div class="rows" aria-busy=${loading}>
        ${sessions.map((session) => html`<${Row} key=${session.id} session=${session} current=${session.id === open}
          minute=${minute} />`)}
        ${next && html`<${More} key=${next} load=${loadMore}>More sessions<//>`}
        ${!sessions.length && html`<p class="note">${loading ? "Looking…" : "No sessions to show."}</p>`}
      </div>
    </nav>`;
}
