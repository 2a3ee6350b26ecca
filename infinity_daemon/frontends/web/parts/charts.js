// Usage as figures and as bars.

import { html } from "../ui.js";
import { count, dollars, spent, tokens } from "../words.js";

export const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;

export const Legend = ({ names }) =>
  html`<div class="legend">${Object.entries(names).map(
    ([kind, name]) => html`<span>
    <i class=${kind} />${name}</span>`,
  )}</div>`;

export function Totals({ usage }) {
  const figures = {
    Cost: usage.cost == null ? "–" : dollars(usage.cost),
    "Tokens in": count(usage.input_tokens),
    "From the cache": `${Math.round((100 * usage.cache_read_tokens) / (usage.input_tokens || 1))}%`,
    "Tokens out": count(usage.output_tokens),
  };
  const figure = ([name, value]) => html`<div class="card"><small>${name}</small><b>${value}</b></div>`;
  return html`<div class="totals">${Object.entries(figures).map(figure)}</div>`;
}

/** `bars` has `[label, usage]`, oldest first. A bar with no usage is a gap. */
export function UsageChart({ title, bars }) {
  const top = Math.max(0, ...bars.map(([, usage]) => (usage ? tokens(usage) : 0)));
  const part = (kind, size) => html`<i class=${kind} style=${{ height: percent(size, top) }} />`;
  const bar = ([label, usage]) =>
    usage
      ? html`
        <div title="${label}: ${count(usage.input_tokens)} in, ${count(usage.output_tokens)} out, ${spent(usage)}">
          ${part("written", usage.output_tokens)}${part("input", usage.input_tokens - usage.cache_read_tokens)}
          ${part("cached", usage.cache_read_tokens)}
        </div>`
      : html`<div />`;
  return html`
    <section class="card">
      <header><h2>${title}</h2><${Legend} names=${{ cached: "Cached", input: "Input", written: "Output" }} /></header>
      <div class="chart" role="img" aria-label="${title}, at most ${count(top)}">
        <div class="scale"><span>${count(top)}</span><span>${count(Math.round(top / 2))}</span><span>0</span></div>
        <div class="bars">${bars.map(bar)}</div>
      </div>
      <div class="axis"><span>${bars[0]?.[0]}</span><span>${bars.at(-1)?.[0]}</span></div>
    </section>`;
}
