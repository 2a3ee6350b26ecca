// The open prompts of all sessions.

import { inbox } from "../directory.js";
import { Prompt } from "../parts/prompt.js";
import { Empty, Header, More } from "../parts/small.js";
import { html, useCell, useRef, useState } from "../ui.js";
import { folder, title } from "../words.js";

const PAGE = 50;

export function InboxScreen() {
  const sessions = useCell(inbox);
  const [shown, setShown] = useState(PAGE);
  // The longest wait comes first, and each keeps its place, so that nothing slides under the pointer.
  const since = useRef(new Map());
  since.current = new Map(sessions?.map(({ id, updated }) => [id, since.current.get(id) ?? updated]));
  const entries = sessions
    ?.toSorted((a, b) => since.current.get(a.id) - since.current.get(b.id))
    .slice(0, shown)
    .map(
      (session) => html`
    <section class="asking" key=${session.id}>
      <h2><a href="#/s/${session.id}">${title(session)}</a> <small title=${session.cwd}>${folder(session.cwd)}</small></h2>
      ${session.prompts.map((prompt) => html`<${Prompt} key=${prompt.id} prompt=${prompt} />`)}
    </section>`,
    );
  return html`
    <${Header} title="Inbox" />
    <div class="page">
      ${entries ?? html`<p class="note">Looking through the sessions…</p>`}
      ${sessions?.length > shown && html`<${More} key=${shown} load=${() => setShown(shown + PAGE)}>More prompts<//>`}
      ${sessions?.length === 0 && html`<${Empty}
        title="Nothing needs you">Approvals and questions from every session arrive here.<//>`}
    </div>`;
}
