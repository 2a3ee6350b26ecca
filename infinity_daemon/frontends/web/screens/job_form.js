// The forms that make a job and that change one.

import { call, path } from "../api.js";
import { useDraft } from "../drafts.js";
import { useLive } from "../live.js";
import { ModelChoice } from "../parts/models.js";
import { Field, FolderField, Header } from "../parts/small.js";
import { go, html, useState } from "../ui.js";
import { jobLink } from "../words.js";

/** Each kind of trigger: its name in the list, and the label and the hint of its value. */
const TRIGGERS = {
  schedule: ["On a schedule", "Schedule", "Minute, hour, day, month and weekday: 30 7 * * 1-5 is 07:30 on weekdays"],
  every: ["Every so often", "Every", "Such as 15m, 2h or 1d"],
  watch: ["When files change", "Watch", "A folder or a file, within the job's folder"],
  webhook: ["When a webhook is called"],
};
const BLANK = { name: "", task: "", folder: "", kind: "schedule", value: "", check: "", model: "" };

/** A form that shows a refusal beside its button, and keeps what was typed. */
function Form({ title, button, submit, children }) {
  const [state, setState] = useState({});
  async function onSubmit(event) {
    event.preventDefault();
    setState({ isSending: true });
    await submit().then(
      ({ id }) => go(jobLink(id)),
      (error) => setState({ error: error.message }),
    );
  }
  return html`
    <${Header} title=${title} />
    <form class="page form" onSubmit=${onSubmit} onInput=${() => state.error && setState({})}>
      ${children}
      ${state.error && html`<p class="notice error" role="alert">${state.error}</p>`}
      <div class="actions"><button class="primary" disabled=${state.isSending}>${button}</button></div>
    </form>`;
}

function definitionOf({ task, folder, kind, value, check, model }) {
  const definition = { task, folder: folder.trim(), [kind]: kind === "webhook" || value.trim() };
  const checked = ["schedule", "every"].includes(kind) && check.trim();
  if (checked) definition.check = /^https?:\/\//.test(checked) ? { url: checked } : { command: checked };
  return model ? { ...definition, model } : definition;
}

export function NewJobScreen() {
  const [draft, edit] = useDraft("new job", BLANK);
  const bind = (name) => ({ value: draft[name], set: (value) => edit({ [name]: value }) });
  const [, label, hint] = TRIGGERS[draft.kind];
  async function submit() {
    const job = await call("POST", "/jobs", { name: draft.name.trim(), definition: definitionOf(draft) });
    edit(BLANK);
    return job;
  }
  return html`
    <${Form} title="New job" button="Create the job" submit=${submit}>
      <${Field} label="Name" required ...${bind("name")} />
      <${Field} label="Task" rows=${4} required hint="What each run is to do, and when to tell you"
        ...${bind("task")} />
      <${FolderField} required ...${bind("folder")} />
      <label class="field">
        Trigger
        <select value=${draft.kind} onChange=${({ target }) => edit({ kind: target.value, value: "" })}>
          ${Object.entries(TRIGGERS).map(([kind, [name]]) => html`<option value=${kind}>${name}</option>`)}
        </select>
      </label>
      ${label && html`<${Field} label=${label} hint=${hint} required ...${bind("value")} />`}
      ${
        ["schedule", "every"].includes(draft.kind) &&
        html`<${Field} label="Only when this changes"
        hint="Optional: an address or a command. While its output stays the same, no model is called"
          ...${bind("check")} />`
      }
      <div class="actions"><${ModelChoice} value=${draft.model} choose=${(model) => edit({ model })} /></div>
    <//>`;
}

export function EditJobScreen({ id }) {
  const { value: job, error } = useLive(path`/jobs/${id}`);
  // Only what has been touched is sent, so that notes which a run writes meanwhile are kept.
  const [{ changes }, edit] = useDraft(`edit job ${id}`, { changes: {} });
  if (!job) return html`<${Header} title="Edit ${id}" /><p class="note page">${error?.message}</p>`;
  const stored = { ...job.definition, notes: job.notes };
  const bind = (name) => ({
    value: changes[name] ?? stored[name] ?? "",
    set: (value) => edit({ changes: { ...changes, [name]: value } }),
  });
  const discard = () => edit({ changes: {} });
  const save = () => call("PATCH", path`/jobs/${id}`, changes).then((saved) => (discard(), saved));
  const clock = ["schedule", "every"].find((kind) => kind in stored);
  return html`
    <${Form} title="Edit ${id}" button="Save" submit=${save}>
      <${Field} label="Task" rows=${4} ...${bind("task")} />
      ${clock && html`<${Field} label=${TRIGGERS[clock][1]} hint=${TRIGGERS[clock][2]} required ...${bind(clock)} />`}
      ${
        clock === "schedule" &&
        html`<${Field} label="Time zone" hint="Such as Europe/Paris. Empty means yours" ...${bind("timezone")} />`
      }
      <${Field} label="Model" hint="As provider/model. Empty means the default" ...${bind("model")} />
      <${Field} label="Notes" rows=${6} hint="What each run is shown, and keeps up to date" ...${bind("notes")} />
      ${Object.keys(changes).length > 0 && html`<div><button type="button" class="quiet" onClick=${discard}>Discard my edits</button></div>`}
      ${job.file && html`<p class="note">The rest is in <code>${job.file}</code>.</p>`}
    <//>`;
}
