// The page: which screen the address names, the keys that work everywhere, and word of trouble.

import { link, takeToken } from "./access.js";
import { followChanges, inbox } from "./directory.js";
import { Sidebar } from "./parts/sidebar.js";
import { Empty } from "./parts/small.js";
import { InboxScreen } from "./screens/inbox.js";
import { NewScreen } from "./screens/new.js";
import { SessionScreen } from "./screens/session.js";
import { UsageScreen } from "./screens/usage.js";
import { Cell, go, html, problem, useCell } from "./ui.js";
import { render } from "./vendor/preact.js";
import { rootOf } from "./words.js";

const route = new Cell([]);
const KEYS = {
  "/": () => document.getElementById("search")?.focus(),
  m: () => document.getElementById("message")?.focus(),
  p: () => document.querySelector(".prompt :is(input, a, .primary)")?.focus(),
  n: () => go("/new"),
  i: () => go("/inbox"),
  u: () => go("/usage"),
};

function readAddress() {
  takeToken();
  problem.set(null);
  route.set(location.hash.split("/").slice(1));
}

function onKeyDown(event) {
  if (event.key === "Escape") {
    problem.set(null);
    event.target.blur();
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  if (!KEYS[event.key]) return;
  event.preventDefault();
  KEYS[event.key]();
}

function Screen({ screen, thread, tab }) {
  if (screen === "s" && thread) return html`<${SessionScreen} key=${thread} thread=${thread} tab=${tab} />`;
  return html`<${screen === "inbox" ? InboxScreen : screen === "usage" ? UsageScreen : NewScreen} />`;
}

function App() {
  const [screen, thread, tab] = useCell(route);
  const [state, trouble] = [useCell(link), useCell(problem)];
  if (state === "locked") {
    return html`<main><${Empty}
      title="This page is locked">Run <code>infinity web</code> in a terminal to open the console.<//></main>`;
  }
  return html`
    <div class="app" data-screen=${screen || "home"}>
      <${Sidebar} screen=${screen} open=${thread && rootOf(thread)} />
      <main><${Screen} screen=${screen} thread=${thread} tab=${tab} /></main>
      <div class="toasts">
        ${state === "offline" && html`<p class="notice"
          role="status">The daemon is away, or its console is off. Reconnecting…</p>`}
        ${trouble && html`<p class="notice error" role="alert">${trouble}<button class="quiet"
          onClick=${() => problem.set(null)}>Dismiss</button></p>`}
      </div>
    </div>`;
}

addEventListener("hashchange", readAddress);
addEventListener("keydown", onKeyDown);
inbox.addEventListener("change", () => {
  const open = inbox.value.flatMap((session) => session.prompts).length;
  document.title = open ? `(${open}) infinity` : "infinity";
});
readAddress();
render(html`<${App} />`, document.body);
followChanges();
