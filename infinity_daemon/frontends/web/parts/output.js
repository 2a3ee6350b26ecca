// What tools give people to look at: text, diffs and images. A tool may send anything, so shapes are checked.

import { path, patiently, request } from "../api.js";
import { Markdown } from "../markdown.js";
import { attempt, html, useState, useTask } from "../ui.js";
import { asText, plain } from "../words.js";

export const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const SHOWN_DIFF_LINES = 400;
const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk" };

const isText = (value) => typeof value === "string";
const isDiff = (content) => isText(content?.patch);
const isImage = (content) => isText(content?.data) && IMAGE_TYPES.includes(content.mediaType);
const fetchFile = (session, name, signal) => request("GET", path`/sessions/${session}/files/${name}`, { signal });

/** The first segment of a message's `display` that can be drawn. */
export function displayed(message) {
  const checks = new Map([
    ["text", isText],
    ["diff", isDiff],
    ["image", isImage],
  ]);
  return message?.display?.find((segment) => checks.get(segment?.type)?.(segment.content));
}

export function Diff({ path, patch }) {
  const [all, setAll] = useState(false);
  const lines = patch
    .replace(/^--- .*\n\+\+\+ .*\n/, "")
    .trimEnd()
    .split(/\r?\n/);
  const total = (sign) => lines.filter((line) => line[0] === sign).length;
  const shown = all ? lines : lines.slice(0, SHOWN_DIFF_LINES);
  return html`
    <figure class="diff">
      <figcaption>
        <span>${plain(asText(path ?? ""))}</span><ins>+${total("+")}</ins><del>−${total("-")}</del>
      </figcaption>
      <pre>${shown.map((line) => html`<span class=${LINE_KINDS[line[0]]}>${plain(line) || " "}</span>`)}</pre>
      ${shown.length < lines.length && html`<button class="quiet more" onClick=${() => setAll(true)}>Show all</button>`}
    </figure>`;
}

export const InlineImage = ({ mediaType, data }) =>
  html`<img class="picture" alt="An image" src="data:${mediaType};base64,${data}" />`;

function StoredImage({ session, image }) {
  const [url, setUrl] = useState();
  useTask(
    async (signal) => {
      const bytes = await patiently(async () => (await fetchFile(session, image.file, signal)).blob(), signal);
      const type = IMAGE_TYPES.includes(image.media_type) ? image.media_type : "application/octet-stream";
      const made = URL.createObjectURL(new Blob([bytes], { type }));
      signal.addEventListener("abort", () => URL.revokeObjectURL(made));
      setUrl(made);
    },
    [image.file],
  );
  return url && html`<a href=${url} target="_blank"><img class="picture" alt="An image" src=${url} /></a>`;
}

export const Images = ({ session, message }) =>
  message?.images?.map((image) => html`<${StoredImage} session=${session} image=${image} />`);

export function ResultText({ session, message }) {
  const [whole, setWhole] = useState();
  const segment = displayed(message);
  const loadWhole = () => attempt(async () => setWhole(await (await fetchFile(session, message.file)).text()));
  return html`
    <pre class="output" tabindex="0">${whole ?? (segment?.type === "text" ? segment.content : message.text)}</pre>
    ${message.file && !whole && html`<button class="quiet" onClick=${loadWhole}>Show the whole result</button>`}`;
}

/** The diff or the images of a result, which show while its text is folded. */
export function Visuals({ session, message }) {
  const { type, content } = displayed(message) ?? {};
  if (type === "diff") return html`<${Diff} path=${content.path} patch=${content.patch} />`;
  if (type === "image") return html`<${InlineImage} mediaType=${content.mediaType} data=${content.data} />`;
  return html`<${Images} session=${session} message=${message} />`;
}

export function View({ content }) {
  if (isText(content)) return html`<${Markdown} text=${content} />`;
  if (isDiff(content)) return html`<${Diff} path=${content.path} patch=${content.patch} />`;
  if (isImage(content)) return html`<${InlineImage} mediaType=${content.mediaType} data=${content.data} />`;
  return html`<pre class="output" tabindex="0">${asText(content)}</pre>`;
}
