// What a session, a thread or a run has done to files, and the way back.

import { call, query } from "../api.js";
import { Paged, useLive } from "../live.js";
import { html, useState } from "../ui.js";
import { clockTime, moment, plain, plural, rootOf, threadName } from "../words.js";
import { Diff } from "./output.js";
import { Action, Empty, Fold } from "./small.js";

const PAGE = 100;
const paths = ({ origin, path }) => plain(origin ? `${origin} → ${path}` : path);

function Patch({ thread, change }) {
  const { value } = useLive(`/file-changes?${query({ id: thread, path: change.path, diffs: true })}`, rootOf(thread));
  const shown = value?.changes.find(
    ({ path, at, undone }) => path === change.path && at >= change.at && undone === change.undone,
  );
  return html`
    <small>${change.threads.map(threadName).join(", ")} · <code>${plain(change.action)}</code></small>
    ${shown?.patch && html`<${Diff} path=${change.path} patch=${shown.patch} />`}
    ${
      value &&
      !shown?.patch &&
      html`<small>${change.modes ? `Its mode went from ${change.modes}.` : "There is no text to compare."}</small>`
    }`;
}

function Row({ thread, change, undo }) {
  const remarks = [
    change.undone && "undone",
    change.doubtful && "perhaps by someone else",
    change.gap && `cannot be undone: ${change.gap}`,
  ];
  const summary = html`
    <span class="what ${change.what}">${change.what}</span><b>${paths(change)}</b>
    <span class="gist">${remarks.filter(Boolean).join(", ")}</span>`;
  return html`
    <li class="change ${change.undone ? "undone" : ""}">
      <${Fold} summary=${summary}><${Patch} thread=${thread} change=${change} /><//>
      <time title=${moment(change.at)}>${clockTime(change.at)}</time>
      <${Action} label="Undo ${change.path}" kind="quiet" disabled=${change.undone || !!change.gap}
        question="Undo what was done to ${plain(change.path)}?" act=${() => undo({ paths: [change.path] })}>Undo<//>
    </li>`;
}

function Result({ made, conflicts, uncovered }) {
  const left = [...conflicts, ...uncovered];
  return html`
    <section class="notice ${conflicts.length ? "error" : "good"}" role="status">
      <p>${made.length ? `Put back ${plural(made.length, "file")}.` : "No file was changed."}</p>
      ${left.map(({ path, reason }) => html`<p>${plain(`${path} is left as it is: ${reason}.`)}</p>`)}
    </section>`;
}

export function Changes({ thread }) {
  const [result, setResult] = useState();
  const page = ({ value: { changes, unwatched, kept_since }, reload }) => {
    const undo = async (fields) => {
      setResult(await call("POST", "/undo", { id: thread, ...fields }));
      reload();
    };
    const whose = thread.includes(".") ? "this thread" : "this session";
    return html`
      ${
        changes.length === 0 &&
        html`<${Empty} title="No files were changed">What ${whose} writes, moves or deletes is listed here.<//>`
      }
      ${
        changes.length > 0 &&
        html`
        <section class="card">
          <header>
            <h2>Changed files</h2>
            <div class="actions">
              ${changes.some(({ undone }) => undone) && html`<${Action} act=${() => undo({ redo: true })}>Redo<//>`}
              <${Action} act=${() => undo({})}
                question="Undo all that ${whose} has changed? Your own edits are kept.">Undo all<//>
            </div>
          </header>
          <ul class="list">
            ${changes.map(
              (change) => html`
              <${Row} key="${change.path} ${change.at} ${change.undone}" thread=${thread} change=${change}
                undo=${undo} />`,
            )}
          </ul>
        </section>`
      }
      ${
        unwatched.length > 0 &&
        html`<p class="note">Not covered: what commands change in ${plain(unwatched.join(", "))}</p>`
      }
      ${kept_since && html`<p class="note">Changes up to ${moment(kept_since)} are no longer kept.</p>`}`;
  };
  return html`
    <div class="page">
      ${result && html`<${Result} ...${result} />`}
      <${Paged} target=${(cursor) => `/file-changes?${query({ id: thread, limit: PAGE, cursor })}`}
        session=${rootOf(thread)}>${page}<//>
    </div>`;
}
