// A session's threads as a tree, with each one's children in pages.

import { call, path, query } from "../api.js";
import { Paged } from "../live.js";
import { html } from "../ui.js";
import { plain, shownStatus, threadName } from "../words.js";
import { Action, Status } from "./small.js";

const PAGE = 15;

function Branch({ session, thread, open }) {
  const { id, purpose, error } = thread;
  const isOpenChild = id !== session.id && thread.status !== "closed";
  const leadsToOpen = `${open}.`.startsWith(`${id}.`);
  const hasChildren = leadsToOpen || session.threads.some(({ parent }) => parent === id);
  const children = ({ value }) =>
    value.threads.length > 0 &&
    html`
    <ul class="tree">
      ${value.threads.map(
        (child) => html`
        <${Branch} key=${child.id} session=${session} thread=${child} open=${open} />`,
      )}
    </ul>`;
  return html`
    <li>
      <div class="branch">
        <a href="#/s/${id}" aria-current=${id === open ? "page" : null} title=${error ?? purpose}>
          <span>${threadName(id)}</span><${Status} status=${shownStatus(thread)} />
          ${purpose && html`<small class="gist">${plain(purpose)}</small>`}
        </a>
        ${
          isOpenChild &&
          html`
          <${Action} kind="quiet" label="Stop ${threadName(id)}" question="Stop ${threadName(id)}, and nothing else?"
          act=${() => call("POST", path`/threads/${id}/stop`)}>Stop<//>`
        }
      </div>
      ${
        hasChildren &&
        html`<${Paged} session=${session.id}
        target=${(before) => `${path`/threads/${id}/children`}?${query({ limit: PAGE, before })}`}>${children}<//>`
      }
    </li>`;
}

export const Threads = ({ session, open }) =>
  html`<ul class="tree"><${Branch} session=${session} thread=${session.threads[0]} open=${open} /></ul>`;
