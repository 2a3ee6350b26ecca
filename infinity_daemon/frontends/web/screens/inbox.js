// All that waits for the user, in any session.

import { inbox } from "../directory.js";
import { Needs } from "../parts/needs.js";
import { Empty, Header } from "../parts/small.js";
import { html, useCell } from "../ui.js";

export function InboxScreen() {
  const sessions = useCell(inbox);
  return html`
    <${Header} title="Inbox" />
    <div class="page">
      ${
        sessions
          ? html`<${Needs} sessions=${sessions}
        page=${50} />`
          : html`<p class="note">Looking through the sessions…</p>`
      }
      ${
        sessions?.length === 0 &&
        html`<${Empty}
        title="Nothing needs you">Approvals, questions and failures from every session arrive here.<//>`
      }
    </div>`;
}
