// One thread of a session, and all that can be done to it.

import { call, path } from "../api.js";
import { Feed } from "../feed.js";
import { useLive } from "../live.js";
import { Changes } from "../parts/changes.js";
import { Composer } from "../parts/composer.js";
import { Details } from "../parts/details.js";
import { Messages } from "../parts/messages.js";
import { ModelChoice } from "../parts/models.js";
import { Prompt } from "../parts/prompt.js";
import { Action, Empty, Header, Status } from "../parts/small.js";
import { Timeline } from "../parts/timeline.js";
import { Trouble } from "../parts/trouble.js";
import { Cell, attempt, go, html, useCell, useEffect, useMemo, useTask } from "../ui.js";
import { plain, rootOf, sessionStatus, shownStatus, threadName, title } from "../words.js";

const STOP_THREAD = "Stop this thread, and nothing else?";
const STOP_SESSION = "Stop this session, with all its calls, timers, subscriptions and threads?";
const DELETE_SESSION = "Delete this session for good? What it has changed in your files can then no longer be undone.";

// An open stream counts as watching, which silences notifications, so a hidden tab has none.
const visible = new Cell(!document.hidden);
document.addEventListener("visibilitychange", () => visible.set(!document.hidden));

/** The warning about failed events is for a terminal. Here they have buttons. */
const isForPage = (warning) => !warning.startsWith("Events that could not be handled");

function Conversation({ feed, info, fork }) {
  const { thread } = feed;
  const { session } = feed.value;
  const own = session.threads.find(({ id }) => id === thread) ?? { status: "closed", ...info.value };
  const { status, error, waits = [], queued = [] } = own;
  const isRoot = thread === session.id;
  const model = isRoot ? session.model : info.value?.model;
  const working = shownStatus(own) === "running" || waits.some((wait) => wait.kind === "call");
  const canInterrupt = working || ["needs_input", "running"].includes(status);
  const interrupt = () => attempt(() => call("POST", path`/threads/${thread}/interrupt`));
  const choose = (model) => attempt(() => call("PUT", path`/threads/${thread}/model`, { model }).then(info.reload));

  async function send(message) {
    await call("POST", path`/threads/${thread}/messages`, message);
    document.querySelector(".scroller")?.scrollTo(0, 0);
  }

  return html`
    <div class="conversation">
      <${Messages} feed=${feed} working=${working} waits=${waits} queued=${queued} fork=${isRoot && fork} />
      <div class="dock">
        <div class="asks" aria-live="polite">
          ${status === "closed" && error && html`<p class="notice error">This thread failed: ${plain(error)}</p>`}
          <${Trouble} session=${session} />
          ${session.warnings.filter(isForPage).map((warning) => html`<p class="notice">${warning}</p>`)}
          ${session.prompts.map((prompt) => html`<${Prompt} key=${prompt.id} prompt=${prompt} />`)}
        </div>
        ${
          status === "closed"
            ? html`<p class="note">This thread has ended. <a href="#/s/${session.id}">Go to the main thread</a></p>`
            : html`
            <${Composer} place=${thread} model=${model}
              placeholder="Message ${isRoot ? "the agent" : threadName(thread)}" send=${send}
              interrupt=${canInterrupt ? interrupt : null}>
              ${(model || isRoot) && html`<${ModelChoice} value=${model} choose=${choose} />`}
            <//>`
        }
      </div>
    </div>`;
}

export function SessionScreen({ thread, tab = "" }) {
  const feed = useMemo(() => new Feed(thread), [thread]);
  const { session, views, error } = useCell(feed);
  const watching = useCell(visible);
  const isChild = thread.includes(".");
  const info = useLive(isChild ? path`/threads/${thread}` : null, rootOf(thread));
  useTask(async (signal) => watching && feed.follow(signal), [feed, watching]);
  const whole = session && thread.replace(rootOf(thread), session.id); // The address may hold a prefix.
  useEffect(() => void (whole && whole !== thread && location.replace(`#/s/${whole}/${tab}`)), [whole, thread]);
  if (error) return html`<${Header} title="Session" /><${Empty} title="This thread cannot be shown">${error}<//>`;
  if (!session) return html`<${Header} title="" />`;

  const post = (action, body) => call("POST", path`/sessions/${rootOf(thread)}/${action}`, body);
  const fork = (seq) => attempt(async () => go(`/s/${(await post("fork", { seq })).id}`));
  const own = session.threads.find(({ id }) => id === thread) ?? info.value ?? { status: "closed" };
  const stop = () => call("POST", path`/threads/${thread}/stop`);
  const remove = () => call("DELETE", path`/sessions/${session.id}`).then(() => go("/"));
  const panes = {
    timeline: html`<${Timeline} session=${session} />`,
    changes: html`<${Changes} thread=${whole} />`,
  };
  const link = (name, to) =>
    html`<a class="to-${to}" href="#/s/${thread}/${to}" aria-current=${tab === to ? "page" : null}>${name}</a>`;
  return html`
    <${Header} title=${title(session) + (isChild ? ` · ${threadName(thread)}` : "")}>
      <${Status} status=${isChild ? shownStatus(own) : sessionStatus(session)} />
    <//>
    <div class="tabs">
      ${link("Conversation", "")}${link("Changes", "changes")}
      ${link("Timeline", "timeline")}${link("Details", "details")}
      <span class="gap" />
      ${!isChild && html`<${Action} kind="quiet" act=${() => fork()}>Fork<//>`}
      <${Action} kind="quiet danger" act=${stop}
        disabled=${isChild ? own.status === "closed" : ["idle", "stopped"].includes(session.status)}
        question=${isChild ? STOP_THREAD : STOP_SESSION}>Stop<//>
      ${
        !isChild &&
        html`<${Action} kind="quiet danger" act=${remove}
        question=${DELETE_SESSION}>Delete<//>`
      }
    </div>
    ${
      tab &&
      session.prompts.length > 0 &&
      html`<p class="notice"><a href="#/s/${thread}">A question is waiting for you.</a></p>`
    }
    <div class="panes" data-tab=${tab}>
      ${Object.hasOwn(panes, tab) ? panes[tab] : html`<${Conversation} feed=${feed} info=${info} fork=${fork} />`}
      <${Details} session=${session} thread=${thread} views=${views} />
    </div>`;
}
