// A job's run, as one row: when, why, and what came of it.

import { html } from "../ui.js";
import { clockTime, duration, moment, plain, runStatus, spent } from "../words.js";
import { Status } from "./small.js";

export function RunRow({ run }) {
  const { thread_id, started, ended, cause, summary, told, usage } = run;
  return html`
    <li class="run">
      <a class="heading" href="#/s/${thread_id}">
        <${Status} status=${runStatus(run)} /><time title=${moment(started)}>${clockTime(started)}</time>
        <span class="gist">${plain(cause)}</span>
      </a>
      ${told && html`<p class="told text">${plain(told)}</p>`}
      ${summary && summary !== told && html`<p class="text">${plain(summary)}</p>`}
      <small>
        ${ended && `${duration(ended - started)} · `}${spent(usage)} · <a href="#/s/${thread_id}/changes">Changes</a>
      </small>
    </li>`;
}
