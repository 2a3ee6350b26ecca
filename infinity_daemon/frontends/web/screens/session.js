// One thread of a session, and all that can be done to it.

import { call, path } from "../api.js";
import { Feed } from "../feed.js";
import { Composer } from "../parts/composer.js";
import { Details } from "../parts/details.js";
import { Messages } from "../parts/messages.js";
import { ModelChoice } from "../parts/models.js";
import { Prompt } from "../parts/prompt.js";
import { Empty, Header, Status } from "../parts/small.js";
import { Timeline } from "../parts/timeline.js";
import { Cell, attempt, go, html, useCell, useEffect, useMemo, useState, useTask } from "../ui.js";
import { rootOf, threadName, title } from "../words.js";

// An open stream counts as watching, which silences notifications, so a hidden tab has none.
const visible = new Cell(!document.hidden);
document.addEventListener("visibilitychange", () => visible.set(!document.hidden));

function Conversation({ feed, fork }) {
  const {
    thread,
    value: { session },
  } = feed;
  const { status = "closed", waits = [] } = session.threads.find(({ id }) => id === thread) ?? {};
  const [chosen, setChosen] = useState();
  const isRoot = thread === session.id;
  const working = status === "running" || waits.some((wait) => wait.kind === "call");
  const interrupt = () => attempt(() => call("POST", path`/threads/${thread}/interrupt`));
  const choose = (model) =>
    attempt(async () => setChosen((await call("PUT", path`/threads/${thread}/model`, { model })).model));

  async function send(message) {
    await call("POST", path`/threads/${thread}/messages`, message);
    document.querySelector(".scroller")?.scrollTo(0, 0);
  }

  return html`
    <div class="conversation">
      <${Messages} feed=${feed} working=${working} fork=${isRoot && fork} />
      <div class="dock">
        <div class="asks" aria-live="polite">
          ${session.error && html`<p class="notice error">${session.error}</p>`}
          ${session.warnings.map((warning) => html`<p class="notice">${warning}</p>`)}
          ${session.prompts.map((prompt) => html`<${Prompt} key=${prompt.id} prompt=${prompt} />`)}
        </div>
        ${
          status === "closed"
            ? html`<p class="note">This thread has ended. <a href="#/s/${session.id}">Go to the main thread</a></p>`
            : html`
            <${Composer} place=${thread} placeholder="Message ${isRoot ? "the agent" : threadName(thread)}" send=${send}
              interrupt=${working || status === "needs_input" ? interrupt : null}>
              <${ModelChoice} value=${isRoot ? session.model : (chosen ?? session.model)} choose=${choose} />
            <//>`
        }
      </div>
    </div>`;
}

export function SessionScreen({ thread, tab = "" }) {
  const feed = useMemo(() => new Feed(thread), [thread]);
  const { session, views, error } = useCell(feed);
  const watching = useCell(visible);
  useTask(async (signal) => watching && feed.follow(signal), [feed, watching]);
  const whole = session && thread.replace(rootOf(thread), session.id); // The address may hold a prefix.
  useEffect(() => void (whole && whole !== thread && location.replace(`#/s/${whole}/${tab}`)), [whole, thread]);
  if (error) return html`<${Header} title="Session" /><${Empty} title="This thread cannot be shown">${error}<//>`;
  if (!session) return html`<${Header} title="" />`;

  const post = (action, body) => call("POST", path`/sessions/${rootOf(thread)}/${action}`, body);
  const fork = (seq) => attempt(async () => go(`/s/${(await post("fork", { seq })).id}`));
  const link = (name, to) =>
    html`<a class="to-${to}" href="#/s/${thread}/${to}" aria-current=${tab === to ? "page" : null}>${name}</a>`;
  return html`
    <${Header} title=${title(session) + (thread.includes(".") ? ` · ${threadName(thread)}` : "")}>
      <${Status} status=${session.status} />
    <//>
    <div class="tabs">
      ${link("Conversation", "")}${link("Timeline", "timeline")}${link("Details", "details")}
      <span class="gap" />
      ${["paused", "failed"].includes(session.status) && html`<button class="quiet"
        onClick=${() => attempt(() => post("resume"))}>Resume</button>`}
      <button class="quiet" onClick=${() => fork()}>Fork</button>
      <button class="quiet danger" disabled=${["idle", "stopped"].includes(session.status)}
        onClick=${() => confirm("Stop this session, with all its calls, timers, subscriptions and threads?") && attempt(() => post("stop"))}>Stop</button>
    </div>
    ${tab && session.prompts.length > 0 && html`<p class="notice"><a href="#/s/${thread}">A question is waiting for you.</a></p>`}
    <div class="panes" data-tab=${tab}>
      ${tab === "timeline" ? html`<${Timeline} session=${session} />` : html`<${Conversation} feed=${feed}
        fork=${fork} />`}
      <${Details} session=${session} thread=${thread} views=${views} />
    </div>`;
}
