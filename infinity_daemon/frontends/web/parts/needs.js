// The sessions that need the user, each with its prompts and its trouble.

import { html, useLayoutEffect, useRef, useState } from "../ui.js";
import { folder, title } from "../words.js";
import { Prompt } from "./prompt.js";
import { More } from "./small.js";
import { Trouble } from "./trouble.js";

export function Needs({ sessions, page }) {
  const [shown, setShown] = useState(page);
  const list = useRef();
  // The longest wait comes first, and each keeps its place, so that nothing slides under the pointer.
  const since = useRef(new Map());
  since.current = new Map(sessions.map(({ id, updated }) => [id, since.current.get(id) ?? updated]));
  // A card that goes takes the focus with it. The next card gets it, and not a button, which a held key would press.
  const hadFocus = useRef(false);
  useLayoutEffect(() => {
    if (hadFocus.current && document.activeElement === document.body) {
      (list.current.querySelector(".prompt, .asking") ?? list.current).focus({ preventScroll: true });
    }
  }, [sessions]);
  const entry = (session) => html`
    <section class="asking" key=${session.id} tabindex="-1">
      <h2>
        <a href="#/s/${session.id}">${title(session)}</a> <small title=${session.cwd}>${folder(session.cwd)}</small>
      </h2>
      ${session.prompts.map((prompt) => html`<${Prompt} key=${prompt.id} prompt=${prompt} />`)}
      <${Trouble} session=${session} />
    </section>`;
  const inOrder = sessions.toSorted((a, b) => since.current.get(a.id) - since.current.get(b.id));
  return html`
    <div class="stack" ref=${list} tabindex="-1" onFocusIn=${() => (hadFocus.current = true)}>
      ${inOrder.slice(0, shown).map(entry)}
      ${sessions.length > shown && html`<${More} key=${shown} load=${() => setShown(shown + page)}>More<//>`}
    </div>`;
}
