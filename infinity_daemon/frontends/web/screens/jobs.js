// The standing jobs: their list, and one job with its runs.

import { call, path, query } from "../api.js";
import { Paged, useLive } from "../live.js";
import { RunRow } from "../parts/runs.js";
import { Action, Empty, Header, Status } from "../parts/small.js";
import { go, html } from "../ui.js";
import { clockTime, dollars, jobLink, moment, plain, runStatus, spent } from "../words.js";

const PAGE = 20;

const nextRun = ({ next_run, status, last_check }) =>
  next_run && status !== "paused" && `${last_check ? "Next check" : "Next run"} ${clockTime(next_run)}`;
const monthly = ({ cost_per_month }) => cost_per_month != null && `about ${dollars(cost_per_month)} a month`;

const Row = ({ job }) => html`
  <li>
    <a class="job" href=${jobLink(job.id)}>
      <b>${plain(job.id)}</b><${Status} status=${job.status} />
      <span class="gist">${plain(job.error ?? job.task ?? "")}</span>
      <small>${[plain(job.trigger), nextRun(job), monthly(job)].filter(Boolean).join(" · ")}</small>
      ${
        job.last_run &&
        html`<small>Last run ${clockTime(job.last_run.started)} <${Status} status=${runStatus(job.last_run)} /></small>`
      }
    </a>
  </li>`;

export function JobsScreen() {
  const page = ({ value: { jobs, problems } }) => html`
    ${problems.map((problem) => html`<p class="notice error">${plain(problem)}</p>`)}
    ${
      jobs.length > 0 &&
      html`<ul class="card list">${jobs.map((job) => html`<${Row} key=${job.id} job=${job} />`)}</ul>`
    }
    ${
      jobs.length === 0 &&
      html`
      <${Empty} title="No jobs yet">
        A job runs on a schedule, on new files or on a webhook, and costs nothing while it waits.
      <//>`
    }`;
  return html`
    <${Header} title="Jobs"><a class="button primary" href="#/new-job">New job</a><//>
    <div class="page">
      <${Paged} target=${(cursor) => `/jobs?${query({ limit: PAGE, cursor })}`} more="Next" back="Previous">${page}<//>
    </div>`;
}

function Facts({ job }) {
  const facts = {
    Trigger: plain(job.trigger),
    [job.last_check ? "Next check" : "Next run"]:
      nextRun(job) && html`<time title=${moment(job.next_run)}>${clockTime(job.next_run)}</time>`,
    "Last check": job.last_check && clockTime(job.last_check),
    Address: job.url && html`<code>${job.url}</code>`,
    Details: job.details && html`<span class="text">${plain(job.details)}</span>`,
    Waiting: job.queued > 0 && `${job.queued} queued`,
    Folder: job.definition.folder,
    Model: job.definition.model,
    Allowed: plain([...(job.definition.allow ?? []), ...job.granted].join(", ")),
    File: job.file,
    Cost: [`${spent(job.usage)} in ${job.runs} runs`, monthly(job)].filter(Boolean).join(", "),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return html`<dl class="facts">${known.map(([name, value]) => html`<dt>${name}</dt><dd>${value}</dd>`)}</dl>`;
}

export function JobScreen({ id }) {
  const target = path`/jobs/${id}`;
  const { value: job, error, reload } = useLive(target);
  if (error) return html`<${Header} title="Job" /><${Empty} title="This job cannot be shown">${error.message}<//>`;
  if (!job) return html`<${Header} title=${id} />`;

  const steer = (action) => () => call("POST", `${target}/${action}`).then(reload);
  const remove = () => call("DELETE", target).then(() => go("/jobs"));
  const runs = ({ value }) =>
    value.runs.length
      ? html`<ul class="card list">${value.runs.map((run) => html`<${RunRow} key=${run.thread_id} run=${run} />`)}</ul>`
      : html`<p class="note">It has not run yet.</p>`;
  return html`
    <${Header} title=${plain(id)}><${Status} status=${job.status} /><//>
    <div class="page">
      <div class="actions">
        <${Action} kind="primary" act=${steer("run")}>Run now<//>
        ${job.failed > 0 && html`<${Action} act=${steer("retry")}>Retry ${job.failed} failed<//>`}
        <${Action} act=${steer(job.status === "paused" ? "resume" : "pause")}>
          ${job.status === "paused" ? "Resume" : "Pause"}
        <//>
        <a class="button" href="${jobLink(id)}/edit">Edit</a>
        <a class="button" href="#/s/${job.session_id}">Conversation</a>
        <span class="gap" />
        <${Action} kind="quiet danger" question="Remove the job ${plain(id)}?" act=${remove}>Remove<//>
      </div>
      ${job.error && html`<p class="notice error">${plain(job.error)}</p>`}
      ${
        job.status === "needs_input" &&
        html`<p class="notice"><a href="#/inbox">A run is waiting for your answer.</a></p>`
      }
      <section class="card stack">${
        job.task && html`<p class="text">${plain(job.task)}</p>`
      }<${Facts} job=${job} /></section>
      ${
        job.notes &&
        html`<section class="card"><header><h2>Its notes</h2></header><p class="text">${plain(job.notes)}</p></section>`
      }
      <header class="section"><h2>Runs</h2><a href="#/s/${job.session_id}/changes">All changes</a></header>
      <${Paged} target=${(cursor) => `${target}/runs?${query({ limit: PAGE, cursor })}`}
        session=${job.session_id}>${runs}<//>
    </div>`;
}
