// Small pieces that several screens use.

import { html, useEffect, useRef, useState } from "../ui.js";
import { STATUS } from "../words.js";

export const Status = ({ status }) => html`<span class="status ${status}">${STATUS[status]}</span>`;

export const Empty = ({ title, children }) => html`<div class="empty"><h2>${title}</h2><p>${children}</p></div>`;

export const Header = ({ title, children }) => html`
  <header class="bar">
    <a class="back" href="#/" aria-label="All sessions">‹</a>
    <h1 title=${title}>${title}</h1>
    ${children}
  </header>`;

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
