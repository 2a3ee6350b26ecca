// Small pieces that several screens use.

import { listing } from "../directory.js";
import { attempt, html, useCell, useEffect, useRef, useState } from "../ui.js";
import { STATUS } from "../words.js";

export const Status = ({ status }) => html`<span class="status ${status}">${STATUS[status]}</span>`;

export const Empty = ({ title, children }) => html`<div class="empty"><h2>${title}</h2><p>${children}</p></div>`;

export const Header = ({ title, children }) => html`
  <header class="bar">
    <a class="back" href="#/sessions" aria-label="All sessions">‹</a>
    <h1 title=${title}>${title}</h1>
    ${children}
  </header>`;

/** A button that does one thing at a time, once for a double click, and only after its `question` if it has one. */
export function Action({ act, question, label, kind, disabled, children }) {
  const [isBusy, setBusy] = useState(false);
  async function onClick(event) {
    if (event.detail > 1 || (question && !confirm(question))) return;
    setBusy(true);
    await attempt(act);
    setBusy(false);
  }
  return html`<button type="button" class=${kind} aria-label=${label} disabled=${disabled || isBusy}
    onClick=${onClick}>${children}</button>`;
}

/** A labelled text box, with several lines if it is given `rows`. */
export const Field = ({ label, hint, set, ...rest }) => html`
  <label class="field">
    ${label}
    <${rest.rows ? "textarea" : "input"} aria-label=${label} onInput=${({ target }) => set(target.value)} ...${rest} />
    ${hint && html`<small>${hint}</small>`}
  </label>`;

export function FolderField(fields) {
  const folders = [...new Set(useCell(listing).sessions.map((session) => session.cwd))];
  return html`
    <${Field} label="Folder" list="folders" placeholder="~/work/project" spellcheck=${false} ...${fields} />
    <datalist id="folders">${folders.map((folder) => html`<option value=${folder} />`)}</datalist>`;
}

/** Its children are drawn only while it is open. */
export function Fold({ summary, kind = "", children }) {
  const [open, setOpen] = useState(false);
  return html`
    <details class="fold ${kind}" onToggle=${(event) => setOpen(event.currentTarget.open)}>
      <summary>${summary}</summary>
      ${open && html`<div class="folded">${children}</div>`}
    </details>`;
}

/** A button that also presses itself when it scrolls into view. Give it a new `key` for each page. */
export function More({ load, children }) {
  const button = useRef();
  useEffect(() => {
    const observer = new IntersectionObserver((entries) => entries.at(-1).isIntersecting && load());
    observer.observe(button.current);
    return () => observer.disconnect();
  }, []);
  return html`<button class="quiet more" ref=${button} onClick=${load}>${children}</button>`;
}
