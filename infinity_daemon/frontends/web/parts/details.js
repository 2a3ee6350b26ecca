// Beside a conversation: the thread tree, what the threads wait for, and the views of tools.

import { call, path } from "../api.js";
import { attempt, html, useNow } from "../ui.js";
import { count, duration, folder, moment, spent, threadName, waitName } from "../words.js";
import { View } from "./output.js";
import { Status } from "./small.js";

const KINDS = { call: "Call", sleep: "Sleep", subscription: "Subscription", timer: "Timer", provider: "Retry" };
const CANCELLABLE = ["call", "sleep", "subscription", "timer"];
const hasContent = ([, content]) => !["null", '""', "[]", "{}"].includes(JSON.stringify(content));

function Wait({ thread, wait }) {
  const now = useNow(1);
  const cancel = () => attempt(() => call("DELETE", path`/threads/${thread}/calls/${wait.id}`));
  return html`
    <li class="wait">
      <div>
        <b>${waitName(wait)}</b>
        <small>
          ${KINDS[wait.kind]}${thread.includes(".") && ` · ${threadName(thread)}`}
          ${wait.until && html` · <time title=${moment(wait.until)}>${duration(wait.until - now)} left</time>`}
        </small>
      </div>
      ${CANCELLABLE.includes(wait.kind) && html`<button class="quiet" aria-label="Cancel ${waitName(wait)}"
        onClick=${cancel}>Cancel</button>`}
    </li>`;
}

function Tree({ threads, parent, open }) {
  const branch = ({ id, status }) => html`
    <li key=${id}>
      <a href="#/s/${id}" aria-current=${id === open ? "page" : null}>${threadName(id)}<${Status}
        status=${status} /></a>
      <${Tree} threads=${threads} parent=${id} open=${open} />
    </li>`;
  const children = threads.filter((thread) => thread.parent === parent);
  return children.length > 0 && html`<ul class="tree">${children.map(branch)}</ul>`;
}

export function Details({ session, thread, views }) {
  const waits = session.threads.flatMap(({ id, waits }) =>
    waits
      .filter((wait) => wait.kind in KINDS)
      .map((wait) => html`<${Wait} key="${id} ${wait.id}" thread=${id} wait=${wait} />`),
  );
  return html`
    <aside class="details" aria-label="Details">
      <h2>Threads</h2>
      <${Tree} threads=${session.threads} parent=${null} open=${thread} />
      <h2>Waiting for</h2>
      ${waits.length ? html`<ul>${waits}</ul>` : html`<p class="note">No timers, calls or subscriptions.</p>`}
      ${Object.entries(views)
        .filter(hasContent)
        .map(([name, content]) => html`<h2>${name}</h2><${View} content=${content} />`)}
      <h2>Session</h2>
      <dl>
        <dt>Id</dt><dd>${session.id}</dd>
        <dt>Folder</dt><dd title=${session.cwd}>${folder(session.cwd)}</dd>
        <dt>Tokens</dt><dd>${count(session.usage.input_tokens)} in, ${count(session.usage.output_tokens)} out</dd>
        ${session.usage.cost != null && html`<dt>Cost</dt><dd>${spent(session.usage)}</dd>`}
      </dl>
    </aside>`;
}
