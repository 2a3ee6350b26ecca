// What needs the user, and what has happened since they last looked.

import { countOf, inbox } from "../directory.js";
import { useLive } from "../live.js";
import { Markdown } from "../markdown.js";
import { Needs } from "../parts/needs.js";
import { RunRow } from "../parts/runs.js";
import { Header, Status } from "../parts/small.js";
import { html, useCell, useEffect, useState } from "../ui.js";
import { clockTime, folder, jobLink, plural, sessionStatus, title } from "../words.js";

const SHOWN_NEEDS = 3;
const SHOWN_RUNS = 3;
/** A look counts as the last one only after this long away, so that a reload or a detour hides no news. */
const AWAY_MILLISECONDS = 30 * 60_000;

function lastLook() {
  const { since = 0, seen = 0, at = 0 } = JSON.parse(localStorage.getItem("look")) ?? {};
  return Date.now() - at > AWAY_MILLISECONDS ? seen : since;
}

/** Runs that failed or had something to say are shown. If there is none, the latest is. */
function JobNews({ job: { id, runs, has_more } }) {
  const notable = runs.filter(({ outcome, told }) => outcome === "failed" || told);
  const failed = runs.filter(({ outcome }) => outcome === "failed").length;
  const shown = notable.length ? notable.slice(0, SHOWN_RUNS) : runs.slice(0, 1);
  return html`
    <small>
      <a href=${jobLink(id)}>${has_more ? `Over ${runs.length} runs` : plural(runs.length, "run")}</a>
      ${failed > 0 && `, ${failed} failed`}${notable.length === 0 && ", with nothing to tell you"}
      ${notable.length > SHOWN_RUNS && `. The latest ${SHOWN_RUNS} of ${notable.length} with news:`}
    </small>
    <ul class="list">${shown.map((run) => html`<${RunRow} key=${run.thread_id} run=${run} />`)}</ul>`;
}

const Story = ({ story: { session, reply, jobs } }) => html`
  <section class="card story">
    <header>
      <h2><a href="#/s/${session.id}">${title(session)}</a> <small>${folder(session.cwd)}</small></h2>
      <span><${Status} status=${sessionStatus(session)} /> <small>${clockTime(session.updated)}</small></span>
    </header>
    ${reply && html`<${Markdown} text=${reply} />`}
    ${jobs.map((job) => html`<${JobNews} key=${job.id} job=${job} />`)}
  </section>`;

const headline = (count) => ["Nothing needs you", "1 thing needs you"][count] ?? `${count} things need you`;

export function HomeScreen() {
  const needs = useCell(inbox);
  const [since, setSince] = useState(lastLook);
  const { value: news } = useLive(`/news?since=${since}&limit=10`);
  useEffect(() => {
    if (news) localStorage.setItem("look", JSON.stringify({ since, seen: news.now, at: Date.now() }));
  }, [news]);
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
        news?.has_more &&
        html`<p class="note">More sessions were active. The list of sessions has them by activity.</p>`
      }
      ${
        news?.stories.length === 0 &&
        html`
        <p class="note">Nothing new. <a href="#/new">Start a session</a>, or <a href="#/new-job">set up a job</a>.</p>`
      }
    </div>`;
}
