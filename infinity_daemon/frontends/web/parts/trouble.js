// What holds a session up, with its cure.

import { call, path } from "../api.js";
import { useLive } from "../live.js";
import { attempt, html, problem, useNow } from "../ui.js";
import { duration, plain, rootOf, threadName } from "../words.js";
import { Action } from "./small.js";

/** How the providers word a key that is wrong, missing or out of credit. */
const ABOUT_KEY = /\b(40[123]|key|credit|quota|billing)\b/i;

function NewKey({ thread }) {
  // A job's run or a child may have another provider than its session.
  const provider = useLive(path`/threads/${thread}`, rootOf(thread)).value?.model.split("/")[0];
  function submit(event) {
    event.preventDefault();
    const form = event.currentTarget;
    attempt(async () => {
      const saved = await call("PUT", path`/keys/${provider}`, { key: form.elements.key.value });
      form.reset();
      if (saved.is_also_in_shell) {
        problem.set(`Saved. Unset ${saved.variable} where you start the daemon, or its old value returns then.`);
      }
    });
  }
  if (!provider) return null;
  return html`
    <form class="actions" onSubmit=${submit}>
      <input name="key" type="password" aria-label="New key" placeholder="A new key for ${provider}"
        autocomplete="off" required />
      <button>Use this key</button>
    </form>`;
}

function Countdown({ at }) {
  const left = at - useNow(1);
  return html`<span>Trying again ${left < 1 ? "now" : `in ${duration(left)}`}.</span>`;
}

function Held({ session, thread }) {
  const { id, status, error, retry_at } = thread;
  const canResume = retry_at || ["failed", "paused"].includes(status);
  // Only a message begins a new turn, so a mere resume would meet that limit again at once.
  const needsMessage = status === "paused" && error.includes("rounds_per_turn");
  const pausedCure = needsMessage ? "Say “Go on”" : "Resume";
  const cure = retry_at ? "Try now" : status === "paused" ? pausedCure : "Try again";
  const resume = needsMessage
    ? () => call("POST", path`/threads/${session.id}/messages`, { text: "Go on." })
    : () => call("POST", path`/sessions/${id}/resume`);
  return html`
    <section class="notice error trouble">
      <p>${id !== session.id && html`<a href="#/s/${id}">${threadName(id)}</a>: `}${plain(error)}</p>
      <div class="actions">
        ${canResume && html`<${Action} act=${resume}>${cure}<//>`}
        ${retry_at && html`<${Countdown} at=${retry_at} />`}
        ${!canResume && html`<a href="#/s/${session.id}/details">See its jobs</a>`}
      </div>
      ${canResume && status !== "paused" && ABOUT_KEY.test(error) && html`<${NewKey} thread=${id} />`}
    </section>`;
}

const FailedEvents = ({ session, count }) => html`
  <section class="notice error trouble">
    <p>${count === 1 ? "An event" : `${count} events`} could not be handled.${" "}
      ${plain(session.threads.findLast(({ status, error }) => status === "closed" && error)?.error ?? "")}</p>
    <div class="actions">
      <${Action} act=${() => call("POST", path`/sessions/${session.id}/resume`)}>Run again<//>
      <${Action} kind="quiet danger" question="Give up these events for good?"
        act=${() => call("DELETE", path`/sessions/${session.id}/failed-events`)}>Discard<//>
    </div>
  </section>`;

export function Trouble({ session }) {
  // Threads that meet one outage together are shown once.
  const held = Map.groupBy(
    session.threads.filter(({ status, error }) => error && status !== "closed"),
    (it) => it.error,
  );
  const failed = session.threads.flatMap(({ backlogs }) => backlogs).reduce((sum, { failed }) => sum + failed, 0);
  return html`
    ${[...held.values()].map(([thread]) => html`<${Held} key=${thread.id} session=${session} thread=${thread} />`)}
    ${failed > 0 && html`<${FailedEvents} session=${session} count=${failed} />`}`;
}
