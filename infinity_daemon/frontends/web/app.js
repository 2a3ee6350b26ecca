// The page: which screen the address names, the keys that work everywhere, and word of trouble.

import { link, takeToken } from "./access.js";
import { countOf, followChanges, inbox } from "./directory.js";
import { Sidebar } from "./parts/sidebar.js";
import { Empty } from "./parts/small.js";
import { HomeScreen } from "./screens/home.js";
import { InboxScreen } from "./screens/inbox.js";
import { EditJobScreen, NewJobScreen } from "./screens/job_form.js";
import { JobScreen, JobsScreen } from "./screens/jobs.js";
import { MemoryScreen } from "./screens/memory.js";
import { NewScreen } from "./screens/new.js";
import { SessionScreen } from "./screens/session.js";
import { UsageScreen } from "./screens/usage.js";
import { Cell, go, html, problem, useCell, useEffect, useState } from "./ui.js";
import { render } from "./vendor/preact.js";
import { rootOf } from "./words.js";

const route = new Cell([]);
const SCREENS = new Map([
  ["inbox", InboxScreen],
  ["jobs", JobsScreen],
  ["new-job", NewJobScreen],
  ["memory", MemoryScreen],
  ["usage", UsageScreen],
  ["new", NewScreen],
]);
/** A console that was switched off looks like a daemon that restarts. After this long, the page hides all it has. */
const CONCEAL_MILLISECONDS = 2500;
const OPENING_COMMAND = location.protocol === "https:" ? "infinity web --public" : "infinity web";
const KEYS = {
  "/": () => document.getElementById("search")?.focus(),
  m: () => document.getElementById("message")?.focus(),
  p: () => document.querySelector(".prompt :is(input, a, .primary)")?.focus(),
  h: () => go("/"),
  j: () => go("/jobs"),
  n: () => go("/new"),
  i: () => go("/inbox"),
  u: () => go("/usage"),
};

function readAddress() {
  takeToken();
  problem.set(null);
  route.set(location.hash.split("/").slice(1).map(decodeURIComponent));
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

function Screen({ screen, id, tab }) {
  if (screen === "s" && id) return html`<${SessionScreen} key=${id} thread=${id} tab=${tab} />`;
  if (screen === "job" && id) return html`<${tab === "edit" ? EditJobScreen : JobScreen} key=${id} id=${id} />`;
  return html`<${SCREENS.get(screen) ?? HomeScreen} />`;
}

function useIsConcealed(state) {
  const [isLongGone, setLongGone] = useState(false);
  useEffect(() => {
    if (state === "online") problem.set(null);
    if (state !== "offline") return setLongGone(state === "locked");
    const timer = setTimeout(() => setLongGone(true), CONCEAL_MILLISECONDS);
    return () => clearTimeout(timer);
  }, [state]);
  return state === "locked" || (state === "offline" && isLongGone);
}

const Locked = ({ state }) => html`
  <main>
    <${Empty} title="This page is locked">
      ${state === "offline" && "The daemon is away, or its console is off. Reconnecting… "}
      Run <code>${OPENING_COMMAND}</code> in a terminal to open the console.
    <//>
  </main>`;

function App() {
  const [screen = "", id, tab] = useCell(route);
  const state = useCell(link);
  const trouble = useCell(problem);
  const waiting = countOf(useCell(inbox));
  const isConcealed = useIsConcealed(state);
  useEffect(() => void (document.title = waiting && !isConcealed ? `(${waiting}) infinity` : "infinity"));
  if (isConcealed) return html`<${Locked} state=${state} />`;
  return html`
    <div class="app" data-screen=${screen}>
      <${Sidebar} screen=${screen} open=${screen === "s" && id && rootOf(id)} />
      <main><${Screen} screen=${screen} id=${id} tab=${tab} /></main>
      <div class="toasts">
        ${
          state === "offline" &&
          html`<p class="notice"
          role="status">The daemon is away, or its console is off. Reconnecting…</p>`
        }
        ${
          trouble &&
          html`<p class="notice error" role="alert">${trouble}<button class="quiet"
          onClick=${() => problem.set(null)}>Dismiss</button></p>`
        }
      </div>
    </div>`;
}

addEventListener("hashchange", readAddress);
addEventListener("keydown", onKeyDown);
// A file that is dropped beside the message box would otherwise take the page's place.
for (const name of ["dragover", "drop"]) {
  addEventListener(name, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
readAddress();
render(html`<${App} />`, document.body);
followChanges();
