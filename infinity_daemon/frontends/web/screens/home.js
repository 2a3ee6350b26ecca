// What needs the user, and what has happened since they last looked.

import { countOf, inbox } from "../directory.js";
import { useLive } from "../live.js";
import { Markdown } from "../markdown.js";
import { Notice } from "../parts/messages.js";
import { Needs } from "../parts/needs.js";
import { RunRow } from "../parts/runs.js";
import { Fold, Header, More, Status } from "../parts/small.js";
import { html, useCell, useEffect, useRef, useState } from "../ui.js";
import { clockTime, folder, jobLink, plural, sessionStatus, title } from "../words.js";

const SHOWN_NEEDS = 3;
const SHOWN_RUNS = 3;
const SHOWN_NOTICES = 3;
const FIRST_STORIES = 10;
const MOST_STORIES = 200;
/** A look counts as the last one only after this long away, so that a reload or a detour hides no news. */
const AWAY_MILLISECONDS = 30 * 60_000;

function lastLook() {
  const { since = 0, seen = 0, at = 0 } = JSON.parse(localStorage.getItem("look")) ?? {};
  return Date.now() - at > AWAY_MILLISECONDS ? seen : since;
}

/** The runs that failed are shown. If there is none, the latest is. */
function JobNews({ job: { id, runs, has_more } }) {
  const failed = runs.filter(({ outcome }) => outcome === "failed");
  const shown = failed.length ? failed.slice(0, SHOWN_RUNS) : runs.slice(0, 1);
  const row = (run) => html`<${RunRow} key=${run.thread_id} run=${{ ...run, told: "" }} />`;
  return html`
    <small>
      <a href=${jobLink(id)}>${has_more ? `Over ${runs.length} runs` : plural(runs.length, "run")}</a>
      ${failed.length ? `, of which ${has_more ? "at least " : ""}${failed.length} failed:` : ". The latest:"}
    </small>
    <ul class="list">${shown.map(row)}</ul>`;
}

function Notices({ notices }) {
  const notice = (message) => html`<${Notice} key=${message.seq} message=${message} />`;
  const earlier = notices.slice(SHOWN_NOTICES);
  return html`
    ${notices.slice(0, SHOWN_NOTICES).map(notice)}
    ${earlier.length > 0 && html`<${Fold} summary="${earlier.length} earlier">${earlier.map(notice)}<//>`}`;
}

const Story = ({ story: { session, reply, notices, jobs } }) => html`
  <section class="card story">
    <header>
      <h2><a href="#/s/${session.id}">${title(session)}</a> <small>${folder(session.cwd)}</small></h2>
      <span><${Status} status=${sessionStatus(session)} /> <small>${clockTime(session.updated)}</small></span>
    </header>
    ${reply && html`<${Markdown} text=${reply} />`}
    <${Notices} notices=${notices} />
    ${jobs.map((job) => html`<${JobNews} key=${job.id} job=${job} />`)}
  </section>`;

const headline = (count) => ["Nothing needs you", "1 thing needs you"][count] ?? `${count} things need you`;

export function HomeScreen() {
  const needs = useCell(inbox);
  const [since, setSince] = useState(lastLook);
  const [limit, setLimit] = useState(FIRST_STORIES);
  const { value } = useLive(`/news?since=${since}&limit=${limit}`);
  const shown = useRef();
  const news = (shown.current = value ?? shown.current);
  useEffect(() => {
    // News that has not been loaded has not been seen.
    const seen = news?.has_more ? since : news?.now;
    if (value) localStorage.setItem("look", JSON.stringify({ since, seen, at: Date.now() }));
  }, [value]);
  const loadMore = () => setLimit(Math.min(2 * limit, MOST_STORIES));
  const count = countOf(needs);
  return html`
    <${Header} title="Home" />
    <div class="page home">
      <h2 class="headline">
        ${needs ? headline(count) : "Looking…"}
      </h2>
      ${
        needs &&
        html`
        <${Needs} sessions=${needs.toSorted((a, b) => a.updated - b.updated).slice(0, SHOWN_NEEDS)}
          page=${SHOWN_NEEDS} />`
      }
      ${needs?.length > SHOWN_NEEDS && html`<a href="#/inbox">All ${count} in the inbox</a>`}
      <header class="section">
        <h2>${since ? `Since you last looked, ${clockTime(since)}` : "Lately"}</h2>
        ${
          news?.stories.length > 0 &&
          html`<button class="quiet" onClick=${() => setSince(news.now)}>Mark as seen</button>`
        }
      </header>
      ${news?.stories.map((story) => html`<${Story} key=${story.session.id} story=${story} />`)}
      ${
        value?.has_more &&
        (limit < MOST_STORIES
          ? html`<${More} key=${limit} load=${loadMore}>More<//>`
          : html`<p class="note">Still more sessions were active. Look under <a href="#/jobs">Jobs</a>.</p>`)
      }
      ${
        news?.stories.length === 0 &&
        !news.has_more &&
        html`
        <p class="note">Nothing new. <a href="#/new">Start a session</a>, or <a href="#/new-job">set up a job</a>.</p>`
      }
    </div>`;
}
