// A new session: a folder, a model and a first message.

import { call, path } from "../api.js";
import { listing } from "../directory.js";
import { useDraft } from "../drafts.js";
import { Composer } from "../parts/composer.js";
import { ModelChoice } from "../parts/models.js";
import { FolderField, Header } from "../parts/small.js";
import { go, html, useCell, useEffect } from "../ui.js";

export function NewScreen() {
  const [{ cwd, model, made }, edit] = useDraft("new session", { cwd: null });
  const latest = useCell(listing).sessions[0]?.cwd;
  // A suggestion becomes part of the draft, so it stays whatever sessions others start meanwhile.
  useEffect(() => void (cwd === null && latest && edit({ cwd: latest })), [latest]);

  async function send(message) {
    if (!cwd?.trim()) throw new Error("Give the folder that the agent is to work in.");
    const id = made ?? (await call("POST", "/sessions", { cwd, model })).id;
    edit({ made: id }); // If the answer is lost, the next try goes to the same session.
    try {
      await call("POST", path`/threads/${id}/messages`, message);
    } catch (error) {
      if (error.status < 500) {
        edit({ made: null });
        await call("DELETE", path`/sessions/${id}`).catch(() => {});
      }
      throw error;
    }
    edit({ made: null });
    go(`/s/${id}`);
  }

  return html`
    <${Header} title="New session" />
    <div class="page start">
      <h2>What should the agent do?</h2>
      <p class="note">It carries on when you close this page, and asks in the inbox when it needs you.</p>
      <${FolderField} value=${cwd ?? ""} set=${(cwd) => edit({ cwd, made: null })} />
      <${Composer} place="new" model=${model} placeholder="Describe a task, or something to keep watch on" send=${send}>
        <${ModelChoice} value=${model} choose=${(model) => edit({ model, made: null })} />
      <//>
    </div>`;
}
