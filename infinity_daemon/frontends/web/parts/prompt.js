// A question that waits for the user.

import { call, path } from "../api.js";
import { attempt, html, useLayoutEffect, useState } from "../ui.js";
import { plain, threadName } from "../words.js";

const HEADINGS = { approval: "Approval", choice: "Question", input: "Question", oauth: "Sign-in" };
const SLIDE_MS = 500;
let lastGone = -Infinity;

export function Prompt({ prompt }) {
  const [sent, setSent] = useState(false);
  const [reason, setReason] = useState("");
  const isApproval = prompt.kind === "approval";
  const answer = (selected) =>
    attempt(async () => {
      setSent(true);
      await call("POST", path`/prompts/${prompt.id}`, { selected, ...(reason.trim() && { reason }) }).catch((error) => {
        setSent(false);
        throw error;
      });
    });
  const submit = (event) => {
    event.preventDefault();
    if (!isApproval) answer(event.currentTarget.elements.answer.value);
    else if (reason.trim()) answer(prompt.choices.length - 1);
  };
  useLayoutEffect(() => {
    const screen = location.hash;
    return () => void (screen === location.hash && (lastGone = performance.now()));
  }, []);
  // When a card goes, the next one slides under the pointer, and must not get a click that was meant for it.
  const isMeant = ({ detail }) => !detail || (detail === 1 && performance.now() - lastGone > SLIDE_MS);
  const choice = (text, index) =>
    html`<button type="button" class=${index === prompt.default ? "primary" : ""}
      onClick=${(event) => isMeant(event) && answer(index)}>${plain(text)}</button>`;
  return html`
    <form class="prompt ${prompt.kind}" tabindex="-1" aria-label=${HEADINGS[prompt.kind]} onSubmit=${submit}>
      <h3>${HEADINGS[prompt.kind]}${prompt.thread_id.includes(".") && ` · ${threadName(prompt.thread_id)}`}</h3>
      <div class="text" tabindex="0">${plain(prompt.text)}</div>
      ${
        /^https?:\/\//i.test(prompt.url) &&
        html`<a href=${prompt.url} target="_blank"
        rel="noopener noreferrer">${plain(prompt.url)}</a>`
      }
      <fieldset disabled=${sent}>
        ${
          prompt.kind === "input"
            ? html`<input name="answer" aria-label="Answer" autocomplete="off" />
              <button class="primary">Answer</button>`
            : prompt.choices.map(choice)
        }
        ${
          isApproval &&
          html`<input name="reason" aria-label="Reason to deny" placeholder="Reason to deny (optional)"
          autocomplete="off" maxlength="4000" value=${reason} onInput=${(event) => setReason(event.target.value)} />`
        }
      </fieldset>
    </form>`;
}
