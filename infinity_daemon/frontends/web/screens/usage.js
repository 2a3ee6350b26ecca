// What the whole daemon has used, by day, model and session.

import { get, path } from "../api.js";
import { useLive } from "../live.js";
import { Totals, UsageChart } from "../parts/charts.js";
import { Header } from "../parts/small.js";
import { html, useState, useTask } from "../ui.js";
import { count, dollars, title } from "../words.js";

const LISTED_SESSIONS = 10;
const dateBefore = (days) => new Date(Date.now() - days * 86_400_000).toISOString().slice(0, 10);

function SessionLink({ id }) {
  const [name, setName] = useState(id);
  useTask(
    async (signal) => setName(await get(path`/sessions/${id}`, signal).then(title, () => `${id} (deleted)`)),
    [id],
  );
  return html`<a href="#/s/${id}">${name}</a>`;
}

const Table = ({ heading, rows }) => html`
  <table class="card figures">
    <thead><tr><th>${heading}</th><th>In</th><th>Out</th><th>Cost</th></tr></thead>
    <tbody>
      ${rows.map(
        ([name, { input_tokens, output_tokens, cost }]) => html`
        <tr><td>${name}</td><td>${count(input_tokens)}</td><td>${count(output_tokens)}</td>
          <td>${cost == null ? "–" : dollars(cost)}</td></tr>`,
      )}
    </tbody>
  </table>`;

export function UsageScreen() {
  const [days, setDays] = useState(30);
  const { value: report } = useLive(`/usage?days=${days}`);
  const dates = Array.from({ length: days }, (_, index) => dateBefore(days - 1 - index));
  const dearest = Object.entries(report?.sessions ?? {}).slice(0, LISTED_SESSIONS);
  return html`
    <${Header} title="Usage">
      <select aria-label="Period" value=${days} onChange=${(event) => setDays(Number(event.target.value))}>
        ${[7, 30, 90].map((length) => html`<option value=${length}>Last ${length} days</option>`)}
      </select>
    <//>
    ${
      report &&
      html`
      <div class="page">
        <${Totals} usage=${report.total} />
        <${UsageChart} title="Tokens by day (UTC)" bars=${dates.map((date) => [date, report.days[date]])} />
        <${Table} heading="Model" rows=${Object.entries(report.models)} />
        <${Table} heading="Session" rows=${dearest.map(([id, usage]) => [
          html`<${SessionLink} key=${id}
          id=${id} />`,
          usage,
        ])} />
        <${Table} heading="Day (UTC)" rows=${Object.entries(report.days).sort().reverse()} />
      </div>`
    }`;
}
