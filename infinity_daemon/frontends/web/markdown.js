// Markdown from a model. Its HTML is shown as text and its images as links, and what is left is sanitised.

import { html, useLayoutEffect, useMemo, useRef } from "./ui.js";
import DOMPurify from "./vendor/dompurify.js";
import { Marked } from "./vendor/marked.js";

const LONGEST_MARKDOWN = 100_000;
const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre strong table tbody td th thead tr ul".split(" "),
  ALLOWED_ATTR: ["href", "align", "start"],
  ADD_URI_SAFE_ATTR: ["align", "start"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  RETURN_DOM_FRAGMENT: true,
};

const escape = (text) => text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);
const marked = new Marked({
  // A tokenizer that returns nothing finds nothing, and false leaves it to the library. One tilde often means "about".
  tokenizer: { html() {}, tag() {}, del: (source) => (source.startsWith("~~") ? false : undefined) },
  renderer: {
    image: ({ href, text }) => `<a href="${escape(href)}">Image: ${escape(text || href)}</a>`,
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

DOMPurify.addHook("afterSanitizeAttributes", (node) => {
  if (node.href) Object.assign(node, { target: "_blank", rel: "noopener noreferrer", title: node.href });
});

/** The HTML of each block, so that a growing reply redraws only its last. Null if it is too long or too deep. */
function blocksOf(text) {
  try {
    return text.length > LONGEST_MARKDOWN ? null : marked.lexer(text).map((token) => marked.parser([token]));
  } catch {
    return null;
  }
}

function Block({ markup }) {
  const element = useRef();
  useLayoutEffect(() => element.current.replaceChildren(DOMPurify.sanitize(markup, ALLOWED)), [markup]);
  return html`<div ref=${element} />`;
}

export function Markdown({ text }) {
  const blocks = useMemo(() => blocksOf(text)?.filter(Boolean), [text]);
  if (!blocks) return html`<div class="text">${text}</div>`;
  return html`<div class="markdown">${blocks.map((markup) => html`<${Block} markup=${markup} />`)}</div>`;
}
