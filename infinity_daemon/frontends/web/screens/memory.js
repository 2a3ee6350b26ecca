// What agents remember across sessions, to read and to edit.

import { call } from "../api.js";
import { useDraft } from "../drafts.js";
import { useLive } from "../live.js";
import { Action, Empty, Field, Header } from "../parts/small.js";
import { attempt, html } from "../ui.js";
import { plain } from "../words.js";

function Entries({ entries, reload }) {
  const forget = (text) => () => call("POST", "/memory/forget", { text }).then(reload);
  const row = ({ text, date, source }) => html`
    <li class="entry" key=${text}>
      <p><span class="text">${plain(text)}</span>
        <small>${plain([date, source].filter(Boolean).join(" · ") || "Written by hand")}</small></p>
      <${Action} kind="quiet" label="Forget ${text}" question="Forget this?" act=${forget(text)}>Forget<//>
    </li>`;
  if (!entries.length)
    return html`
    <${Empty} title="Nothing is remembered yet">Every session sees what is kept here.<//>`;
  return html`<ul class="card list">${entries.map(row)}</ul>`;
}

export function MemoryScreen() {
  const { value: memory, error, reload } = useLive("/memory");
  // `original` is the text as it was when the edit began. What sessions have changed since then is kept.
  const [{ added, original, edited }, edit] = useDraft("memory", { added: "", original: null, edited: "" });
  if (!memory) return html`<${Header} title="Memory" /><p class="note page">${error?.message}</p>`;

  const save = () => call("PATCH", "/memory", { original, edited }).then(() => (edit({ original: null }), reload()));
  function add(event) {
    event.preventDefault();
    attempt(() => call("POST", "/memory", { text: added }).then(() => (edit({ added: "" }), reload())));
  }
  const editor = html`
    <${Field} label="The memory, as Markdown" rows=${18} value=${edited} set=${(edited) => edit({ edited })} />
    <div class="actions">
      <${Action} kind="primary" act=${save}>Save<//>
      <button onClick=${() => edit({ original: null })}>Cancel</button>
    </div>`;
  const list = html`
    <form class="actions" onSubmit=${add}>
      <input aria-label="Something to remember" placeholder="Something to remember" required value=${added}
        onInput=${({ target }) => edit({ added: target.value })} />
      <button>Remember</button>
    </form>
    <${Entries} entries=${memory.entries} reload=${reload} />`;
  return html`
    <${Header} title="Memory">
      ${
        original === null &&
        html`<button onClick=${() => edit({ original: memory.index, edited: memory.index })}>Edit</button>`
      }
    <//>
    <div class="page">
      ${memory.problems.map((problem) => html`<p class="notice error">${plain(problem)}</p>`)}
      ${original === null ? list : editor}
      <p class="note">
        ${memory.index.length.toLocaleString("en")} of ${memory.limit.toLocaleString("en")} characters, in${" "}
        <code>${memory.path}</code>
        ${memory.files.length > 0 && `. Beside it: ${plain(memory.files.join(", "))}`}
      </p>
    </div>`;
}
