// Where a message is written, and files are attached by button, paste or drop.

import { get, query } from "../api.js";
import { useDraft } from "../drafts.js";
import { attempt, html, problem, useEffect, useRef, useState, useTask } from "../ui.js";
import { IMAGE_TYPES } from "./output.js";

const LARGEST_IMAGE_BYTES = 20 * 2 ** 20;
const LARGEST_ATTACHMENT_BYTES = 16 * 2 ** 20;
/** How a PDF and the two containers of Office begin. The daemon decides whether a file really is a document. */
const DOCUMENT_START = /%PDF-|^PK\x03\x04|^\xd0\xcf\x11\xe0/;

/** Refuses at once a file that can be neither a document nor UTF-8 text, rather than when the message is sent. */
async function checkReadable(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  if (DOCUMENT_START.test(String.fromCharCode(...bytes.subarray(0, 1024)))) return;
  if (bytes.includes(0)) {
    throw new Error(`${file.name} is neither UTF-8 text, nor a document, nor a PNG, JPEG, GIF or WebP image.`);
  }
  try {
    new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error(`${file.name} is not UTF-8 text. Save it as UTF-8, and attach it again.`);
  }
}

async function read(file) {
  const isImage = IMAGE_TYPES.includes(file.type);
  if (file.size > (isImage ? LARGEST_IMAGE_BYTES : LARGEST_ATTACHMENT_BYTES)) {
    throw new Error(
      `${file.name} is too large to attach. Put it in the session's folder, and name it in your message.`,
    );
  }
  if (!isImage) await checkReadable(file);
  const reader = new FileReader();
  await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }).readAsDataURL(file));
  const data = reader.result.split(",")[1] ?? "";
  if (!isImage) return { name: file.name, attachment: { name: file.name, data } };
  return { name: file.name, image: { media_type: file.type, data } };
}

function messageOf({ id, text, files }) {
  const images = files.flatMap((file) => file.image ?? []);
  const attachments = files.flatMap((file) => file.attachment ?? []);
  return { id, text: text.trim(), images, attachments };
}

/** Gives the name of the model if the draft has an image that it cannot see. With no `model`, that is the default. */
function useBlindModel(model, hasImage) {
  const [blind, setBlind] = useState();
  useTask(
    async (signal) => {
      setBlind(null);
      const name = hasImage && (model || (await get("/models", signal)).default);
      if (name && !(await get(`/model?${query({ name })}`, signal)).images) setBlind(name);
    },
    [model, hasImage],
  );
  return blind;
}

/** `interrupt` is given while there is something to interrupt. */
export function Composer({ place, model, placeholder, send, interrupt, children }) {
  // A draft keeps its id until it is changed, so that sending it again is harmless.
  const [draft, change, current] = useDraft(place, { text: "", files: [], id: crypto.randomUUID() });
  const edit = (fields) => change({ ...fields, id: crypto.randomUUID() });
  const [sending, setSending] = useState(false);
  const box = useRef();
  const picker = useRef();
  const blind = useBlindModel(
    model,
    draft.files.some((file) => file.image),
  );
  const ready = !sending && (draft.text.trim() || draft.files.length > 0);
  useEffect(() => {
    if (matchMedia("(pointer: fine)").matches) box.current.focus();
    const onDrop = (event) => attach(event.dataTransfer.files);
    addEventListener("drop", onDrop);
    return () => removeEventListener("drop", onDrop);
  }, [place]);

  function attach(files) {
    if (!files.length) return;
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
      ${file.image && html`<img alt="" src="data:${file.image.media_type};base64,${file.image.data}" />`}${file.name} ×
    </button>`;
  return html`
    <div class="composer">
      ${blind && html`<p class="notice" role="status">${blind} cannot see images, and would get only the text.</p>`}
      ${draft.files.length > 0 && html`<div class="chips">${draft.files.map(chip)}</div>`}
      <textarea id="message" ref=${box} rows="2" aria-label="Message" placeholder=${placeholder} value=${draft.text}
        onInput=${(event) => (problem.set(null), edit({ text: event.target.value }))} onKeyDown=${onKeyDown}
        onPaste=${(event) => attach(event.clipboardData.files)} />
      <div class="tools">
        <input type="file" multiple hidden ref=${picker}
          onChange=${(event) => (attach(event.target.files), (event.target.value = ""))} />
        <button class="quiet" onClick=${() => picker.current.click()}>Attach</button>
        ${children}
        <span class="gap" />
        ${interrupt && html`<button onClick=${interrupt} title="Ctrl+.">Interrupt</button>`}
        <button class="primary" disabled=${!ready} onClick=${() => submit(false)} title="Enter">Send</button>
      </div>
    </div>`;
}
