// A thread's messages, with each call beside its result.

import { Markdown } from "../markdown.js";
import { pair, stateOf } from "../outcomes.js";
import { attempt, html, useMemo } from "../ui.js";
import { asText, JOB_TOOLS, moment, plain, rootOf, threadName } from "../words.js";
import { Images, ResultText, Visuals } from "./output.js";
import { Fold, More } from "./small.js";

const gist = (values = {}) => plain(Object.values(values).map(asText).join("  ").slice(0, 200));
const firstLine = (text) => text.split("\n", 1)[0];
const line = (name, rest) => html`<b>${name}</b><span class="gist">${rest}</span>`;

const STATE_NAMES = { open: "pending", done: "done", failed: "failed", over: "ended" };

function Call({ session, call, result, state }) {
  return html`
    <${Fold} kind="call ${state}" summary=${html`<i role="img"
      aria-label=${STATE_NAMES[state]} />${line(call.name, gist(call.arguments))}`}>
      ${Object.entries(call.arguments ?? {}).map(
        ([name, value]) => html`<div class="argument"><span>${name}</span><pre>${plain(asText(value))}</pre></div>`,
      )}
      ${result && html`<${ResultText} session=${session} message=${result} />`}
    <//>
    ${
      result?.role === "tool" &&
      !result.error &&
      JOB_TOOLS.includes(call.name) &&
      html`<p class="trigger">${plain(firstLine(result.text))}</p>`
    }
    ${result?.role === "tool" && html`<${Visuals} session=${session} message=${result} />`}`;
}

const Reasoning = ({ text }) =>
  text &&
  html`<${Fold} kind="reasoning" summary=${line("Reasoning", text.slice(0, 200))}><${Markdown} text=${text} /><//>`;

/** What the user has been told: by a thread, in its model's words, or by the daemon, which may quote any output. */
export function Notice({ message: { at, text, thread } }) {
  const from = thread ? html`Notification from <a href="#/s/${thread}">${threadName(thread)}</a>` : "Notice";
  return html`
    <section class="told">
      <header>${from} · ${moment(at)}</header>
      ${thread ? html`<${Markdown} text=${text} />` : html`<div class="text">${plain(text)}</div>`}
    </section>`;
}

/** A message of the user, with each attached text folded away. */
function Typed({ text }) {
  const [typed, ...attached] = `\n\n${text}`.split(/\n\nAttached file (?=.*:\n```)/);
  return html`
    <div class="text">${typed.slice(2)}</div>
    ${attached.map(
      (part) => html`<${Fold} summary=${line(firstLine(part).slice(0, -1), "")}>
      <pre class="output" tabindex="0">${part.slice(part.indexOf("\n") + 1)}</pre><//>`,
    )}`;
}

function Body({ session, message, results, states }) {
  const { role, text, source, thread, tool } = message;
  if (role === "user") return html`<${Typed} text=${text} /><${Images} session=${session} message=${message} />`;
  if (role === "summary") {
    return html`<${Fold} summary=${line("Summary", "The model sees this in place of older messages")}><${Markdown}
      text=${text} /><//>`;
  }
  if (source === "notice") return html`<${Notice} message=${message} />`;
  if (role === "event" || role === "tool") {
    const senders = { child: thread ? threadName(thread) : "Child thread", parent: "Parent thread" };
    const from = senders[source] ?? tool ?? "Result";
    return html`
      <${Fold} kind="event ${message.error ? "failed" : ""}" summary=${line(from, text.slice(0, 200))}><${ResultText}
        session=${session}
        message=${message} /><//>
      <${Visuals} session=${session} message=${message} />`;
  }
  return html`
    <${Reasoning} text=${message.thinking} />
    ${text && html`<${Markdown} text=${text} />`}
    ${message.interrupted && html`<p class="note">Interrupted</p>`}
    ${message.calls?.map(
      (call, index) => html`<${Call} session=${session} call=${call} result=${results[index]}
      state=${states[index]} />`,
    )}`;
}

function Message({ session, message, results, waits, fork }) {
  const states = (message.calls ?? []).map((call, index) => stateOf(call, results[index], waits));
  const canFork = fork && message.role === "assistant" && !message.calls;
  return useMemo(
    () => html`
      <article class="message ${message.role}" data-seq=${message.seq}>
        <${Body} session=${session} message=${message} results=${results} states=${states} />
        ${
          canFork &&
          html`
          <footer>
            <span>${moment(message.at)} · ${message.model}</span>
            <button class="quiet"
              onClick=${() => attempt(() => navigator.clipboard.writeText(message.text))}>Copy</button>
            <button class="quiet" onClick=${() => fork(message.seq)}>Fork from here</button>
          </footer>`
        }
      </article>`,
    [message, results.map((result) => result.seq).join(), states.join()],
  );
}

export function Messages({ feed, working, waits, queued, fork }) {
  const { messages, earlier, text, thinking } = feed.value;
  const session = rootOf(feed.thread);
  const rows = useMemo(
    () =>
      pair(messages).map(
        (row) => html`<${Message} key=${row.message.seq} session=${session} waits=${waits} fork=${fork} ...${row} />`,
      ),
    [messages, waits.map(({ id, kind }) => id + kind).join()],
  );
  // The scroller is a reversed column: it starts at the end, and stays there as text arrives.
  return html`
    <div class="scroller" tabindex="0" role="region" aria-label="Conversation"
      onScroll=${(event) => (feed.atEnd = event.currentTarget.scrollTop > -40)}>
      <div class="messages">
        ${
          earlier &&
          html`<${More} key="before ${messages[0].seq}"
          load=${() => attempt(() => feed.loadEarlier())}>Earlier messages<//>`
        }
        <div role="log">${rows}</div>
        ${
          (text || thinking) &&
          html`<article class="message draft"><${Reasoning} text=${thinking} /><${Markdown}
          text=${text} /></article>`
        }
        ${working && html`<div class="working" role="status" aria-label="Working"><i /><i /><i /></div>`}
        ${queued.map(
          (text) => html`
          <article class="message user queued"><div class="text">${text}</div><small>Queued</small></article>`,
        )}
      </div>
    </div>`;
}
