// Beside a conversation: the thread tree, what the threads wait for, and the views of tools.

import { call, path } from "../api.js";
import { useLive } from "../live.js";
import { html, useNow } from "../ui.js";
import { count, duration, folder, jobLink, moment, spent, threadName, waitName } from "../words.js";
import { View } from "./output.js";
import { Action } from "./small.js";
import { Threads } from "./threads.js";

const KINDS = { call: "Call", sleep: "Sleep", subscription: "Subscription", timer: "Timer", provider: "Retry" };
const CANCELLABLE = ["call", "sleep", "subscription", "timer"];
const hasContent = ([, content]) => !["null", '""', "[]", "{}"].includes(JSON.stringify(content));

function Wait({ thread, wait }) {
  const now = useNow(1);
  const cancel = () => call("DELETE", path`/threads/${thread}/calls/${wait.id}`);
  const question =
    wait.kind === "sleep" ? "End this sleep? The thread wakes and goes on." : `Cancel ${waitName(wait)} for good?`;
  return html`
    <li class="wait">
      <div>
        <b>${waitName(wait)}</b>
        <small>
          ${KINDS[wait.kind]}${thread.includes(".") && ` · ${threadName(thread)}`}
          ${wait.until && html` · <time title=${moment(wait.until)}>${duration(wait.until - now)} left</time>`}
        </small>
      </div>
      ${
        CANCELLABLE.includes(wait.kind) &&
        html`<${Action} kind="quiet" label="Cancel ${waitName(wait)}"
        question=${question} act=${cancel}>Cancel<//>`
      }
    </li>`;
}

function Jobs({ session }) {
  const { value } = useLive(path`/sessions/${session.id}/jobs`, session.id);
  const link = (id) => html`<li><a href=${jobLink(id)}>${id}</a></li>`;
  return value?.jobs.length > 0 && html`<h2>Jobs</h2><ul>${value.jobs.map(link)}</ul>`;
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
      <${Threads} session=${session} open=${thread} />
      <${Jobs} session=${session} />
      <h2>Waiting for</h2>
      ${waits.length ? html`<ul>${waits}</ul>` : html`<p class="note">No timers, calls or subscriptions.</p>`}
      ${Object.entries(views)
        .filter(hasContent)
        .map(([name, content]) => html`<h2>${name}</h2><${View} content=${content} />`)}
      <h2>Session</h2>
      <dl>
        <dt>Id</dt><dd>${session.id}</dd>
        ${
          session.forked_from &&
          html`<dt>Forked from</dt><dd><a href="#/s/${session.forked_from}">${session.forked_from}</a></dd>`
        }
        <dt>Folder</dt><dd title=${session.cwd}>${folder(session.cwd)}</dd>
        <dt>Tokens</dt><dd>${count(session.usage.input_tokens)} in, ${count(session.usage.output_tokens)} out</dd>
        ${session.usage.cost != null && html`<dt>Cost</dt><dd>${spent(session.usage)}</dd>`}
      </dl>
    </aside>`;
}
