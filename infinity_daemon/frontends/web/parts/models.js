// The choice of a model: one that the daemon lists, or any other by name.

import { get } from "../api.js";
import { html, useState, useTask } from "../ui.js";

export function ModelChoice({ value, choose }) {
  const [known, setKnown] = useState({ models: [] });
  useTask(async (signal) => setKnown(await get("/models", signal)), []);
  const current = value || known.default || "";

  function onChange({ target }) {
    const name = target.value || prompt("Model, as provider/name:", current);
    target.value = current;
    if (name) choose(name);
  }

  // On a list that is closed, an arrow or a letter would choose at once.
  function onKeyDown(event) {
    const wouldChoose = event.key.length === 1 || /^(Arrow|Page|Home|End)/.test(event.key);
    if (!wouldChoose || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.currentTarget.showPicker?.();
  }

  return html`
    <select class="quiet" aria-label="Model" value=${current} onChange=${onChange} onKeyDown=${onKeyDown}>
      ${[...new Set([...known.models, current])].map(
        (name) => html`<option key=${name}
        value=${name}>${name || "No model"}</option>`,
      )}
      <option value="">Another…</option>
    </select>`;
}
