// When each thread worked, slept and woke, and what the replies used.

import { get, path } from "../api.js";
import { html, sleep, useRef, useState, useTask } from "../ui.js";
import { STATUS, duration, moment, threadName } from "../words.js";
import { Legend, Totals, UsageChart, percent } from "./charts.js";

const REFRESH_MILLISECONDS = 2000;
const STALE_MILLISECONDS = 60_000;
const RANGES = { All: Infinity, Week: 7 * 86400, Day: 86400, Hour: 3600, Minute: 60 };
const NAMES = {
  running: "Working",
  waiting: "Asleep",
  needs_input: "Needs you",
  failed: "Failed or held up",
  idle: "Idle",
};
const SHOWN_REPLIES = 120;

function Lane({ lane, from, now }) {
  const period = ({ start, status }, index) => {
    const end = lane.periods[index + 1]?.start ?? now;
    if (status === "closed" || end < from) return null;
    const left = Math.max(start, from);
    const style = { left: percent(left - from, now - from), width: percent(end - left, now - from) };
    const name = lane.error ? `Failed (${lane.error})` : (NAMES[status] ?? STATUS[status]);
    const words = `${name} for ${duration(end - start)}, from ${moment(start)}`;
    return html`
      <i class=${lane.error ? "failed" : status} style=${style} title=${words} role="img" aria-label=${words} />`;
  };
  return html`<a href="#/s/${lane.thread}" title=${lane.error}>${threadName(lane.thread)}</a>
    <div class="lane">${lane.periods.map(period)}</div>`;
}

export function Timeline({ session }) {
  const [timeline, setTimeline] = useState();
  const [range, setRange] = useState("All");
  const latest = useRef();
  latest.current = session;
  useTask(
    async (signal) => {
      for (let shown, asked; !signal.aborted; await sleep(REFRESH_MILLISECONDS)) {
        if (shown === latest.current && Date.now() - asked < STALE_MILLISECONDS) continue;
        [shown, asked] = [latest.current, Date.now()];
        setTimeline(await get(path`/sessions/${session.id}/timeline`, signal));
        await sleep(10 * (Date.now() - asked)); // The daemon reads whole logs for this.
      }
    },
    [session.id],
  );
  if (!timeline) return html`<div class="page" />`;

  const { now, lanes, usage } = timeline;
  const from = Math.max(now - RANGES[range], Math.min(...lanes.map((lane) => lane.periods[0]?.start ?? now)));
  const option = (name) =>
    html`<button class="quiet" aria-pressed=${name === range} onClick=${() => setRange(name)}>${name}</button>`;
  return html`
    <div class="page">
      <section class="card">
        <header><h2>Threads over time</h2><div>${Object.keys(RANGES).map(option)}</div></header>
        <div class="lanes">${lanes.map(
          (lane) => html`<${Lane} key=${lane.thread} lane=${lane} from=${from}
          now=${now} />`,
        )}</div>
        <div class="axis"><span>${moment(from)}</span><span>${duration(now - from)} later</span></div>
        <${Legend} names=${NAMES} />
      </section>
      <${Totals} usage=${session.usage} />
      <${UsageChart} title="Tokens by reply"
        bars=${usage.slice(-SHOWN_REPLIES).map(([at, used]) => [moment(at), used])} />
    </div>`;
}
