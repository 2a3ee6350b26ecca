// A new session: a folder, a model and a first message.

import { call, path } from "../api.js";
import { listing } from "../directory.js";
import { Composer } from "../parts/composer.js";
import { ModelChoice } from "../parts/models.js";
import { Header } from "../parts/small.js";
import { go, html, useCell, useRef, useState } from "../ui.js";

export function NewScreen() {
  const folders = [...new Set(useCell(listing).sessions.map((session) => session.cwd))];
  const [typed, setTyped] = useState();
  const [model, setModel] = useState();
  const made = useRef(); // If the message is refused, the next try uses the same session.
  const suggested = useRef(); // It stays, whatever sessions others start meanwhile.
  suggested.current ??= folders[0];
  const cwd = typed ?? suggested.current ?? "";

  async function send(message) {
    if (!cwd) throw new Error("Give the absolute path of the folder that the agent is to work in.");
    if (made.current?.cwd !== cwd || made.current.model !== model) {
      made.current = { cwd, model, id: (await call("POST", "/sessions", { cwd, model })).id };
    }
    await call("POST", path`/threads/${made.current.id}/messages`, message);
    go(`/s/${made.current.id}`);
  }

  return html`
    <${Header} title="New session" />
    <div class="page start">
      <h2>What should the agent do?</h2>
      <p class="note">It carries on when you close this page, and asks in the inbox when it needs you.</p>
      <label>
        Folder
        <input list="folders" value=${cwd} placeholder="/path/to/project" spellcheck=${false}
          onInput=${(event) => setTyped(event.target.value)} />
      </label>
      <datalist id="folders">${folders.map((folder) => html`<option value=${folder} />`)}</datalist>
      <${Composer} place="new" placeholder="Describe a task, or something to keep watch on" send=${send}>
        <${ModelChoice} value=${model} choose=${setModel} />
      <//>
    </div>`;
}
