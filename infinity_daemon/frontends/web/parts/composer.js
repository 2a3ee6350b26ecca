// Where a message is written, and files are attached by button, paste or drop.

import { attempt, html, useEffect, useRef, useState } from "../ui.js";
import { IMAGE_TYPES } from "./output.js";

const LARGEST_IMAGE_BYTES = 20 * 2 ** 20;
const LARGEST_TEXT_BYTES = 2 ** 18;
/** Unsent messages, by place. One keeps its id until it is changed, so that sending it again is harmless. */
const drafts = new Map();
const blank = () => ({ text: "", files: [], id: crypto.randomUUID() });

/** The text of a UTF-8 file. `file.text()` would put U+FFFD in place of what another encoding has. */
async function readText(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  if (bytes.includes(0)) throw new Error(`${file.name} is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image.`);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${file.name} is not UTF-8 text. Save it as UTF-8, and attach it again.`);
  }
}

async function read(file) {
  const isImage = IMAGE_TYPES.includes(file.type);
  if (file.size > (isImage ? LARGEST_IMAGE_BYTES : LARGEST_TEXT_BYTES)) {
    throw new Error(
      `${file.name} is too large to attach. Put it in the session's folder, and name it in your message.`,
    );
  }
  if (!isImage) return { name: file.name, text: await readText(file) };
  const reader = new FileReader();
  await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }).readAsDataURL(file));
  return { name: file.name, url: reader.result, image: { media_type: file.type, data: reader.result.split(",")[1] } };
}

/** A code block that nothing in `text` can end. */
function fenced(text) {
  const fence = "`".repeat((text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), 3));
  return [fence, text.replace(/\n$/, ""), fence].join("\n");
}

function messageOf({ id, text, files }) {
  const quoted = files.filter((file) => !file.image).map((file) => `Contents of ${file.name}:\n${fenced(file.text)}`);
  return { id, text: [text, ...quoted].join("\n\n").trim(), images: files.flatMap((file) => file.image ?? []) };
}

/** `interrupt` is given while there is something to interrupt. */
export function Composer({ place, placeholder, send, interrupt, children }) {
  const [, redraw] = useState();
  const [sending, setSending] = useState(false);
  const [box, picker] = [useRef(), useRef()];
  const current = () => drafts.get(place) ?? blank();
  const draft = current();
  const ready = !sending && (draft.text.trim() || draft.files.length > 0);
  useEffect(() => void (matchMedia("(pointer: fine)").matches && box.current.focus()), []);

  function edit(fields) {
    drafts.set(place, { ...current(), ...fields, id: crypto.randomUUID() });
    redraw({});
  }

  function attach(event, files) {
    if (!files.length) return;
    event.preventDefault();
    attempt(async () => {
      const added = await Promise.all([...files].map(read));
      edit({ files: [...current().files, ...added] });
    });
  }

  async function submit(interrupting) {
    if (!ready) return;
    setSending(true);
    await attempt(async () => {
      await send({ ...messageOf(draft), interrupt: interrupting });
      const { text, files } = current(); // The user may have typed on.
      const rest = text.startsWith(draft.text) ? text.slice(draft.text.length) : text;
      edit({ text: rest, files: files.filter((file) => !draft.files.includes(file)) });
    });
    setSending(false);
  }

  function onKeyDown(event) {
    if (event.isComposing) return;
    if (event.key === "." && (event.ctrlKey || event.metaKey)) interrupt?.();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    submit(event.ctrlKey || event.metaKey);
  }

  const chip = (file) => html`
    <button class="chip" aria-label="Remove ${file.name}"
      onClick=${() => edit({ files: draft.files.filter((f) => f !== file) })}>
      ${file.url && html`<img alt="" src=${file.url} />`}${file.name} ×
    </button>`;
  return html`
    <div class="composer" onDragOver=${(event) => event.preventDefault()}
      onDrop=${(event) => attach(event, event.dataTransfer.files)}>
      ${draft.files.length > 0 && html`<div class="chips">${draft.files.map(chip)}</div>`}
      <textarea id="message" ref=${box} rows="2" aria-label="Message" placeholder=${placeholder} value=${draft.text}
        onInput=${(event) => edit({ text: event.target.value })} onKeyDown=${onKeyDown}
        onPaste=${(event) => attach(event, event.clipboardData.files)} />
      <div class="tools">
        <input type="file" multiple hidden ref=${picker}
          onChange=${(event) => (attach(event, event.target.files), (event.target.value = ""))} />
        <button class="quiet" onClick=${() => picker.current.click()}>Attach</button>
        ${children}
        <span class="gap" />
        ${interrupt && html`<button onClick=${interrupt} title="Ctrl+.">Interrupt</button>`}
        <button class="primary" disabled=${!ready} onClick=${() => submit(false)} title="Enter">Send</button>
      </div>
    </div>`;
}
