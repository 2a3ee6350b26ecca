// Answers of the API that stay up to date while a screen shows them.

import { get } from "./api.js";
import { changed } from "./directory.js";
import { html, sleep, useRef, useState, useTask } from "./ui.js";

const PAUSE_MILLISECONDS = 700;
/** What no session's change tells of, such as an edit of a file, shows within this time. */
const STALE_MILLISECONDS = 15_000;

/**
 * Gives `{ value, error, reload }` for a GET request. It is made again when `session` changes, or with none, when any
 * does. With no `target`, nothing is asked.
 */
export function useLive(target, session) {
  const [state, setState] = useState({});
  const wake = useRef(() => {});
  useTask(
    async (signal) => {
      let isStale;
      let resume = () => {};
      wake.current = () => ((isStale = true), resume());
      const isRelevant = () => !session || !changed.value || changed.value.includes(session);
      changed.addEventListener("change", () => isRelevant() && wake.current(), { signal });
      document.addEventListener("visibilitychange", wake.current, { signal });
      while (target && !signal.aborted) {
        isStale = false;
        const started = Date.now();
        const answer = await get(target, signal).then(
          (value) => ({ value }),
          (error) => ({ error }),
        );
        if (!signal.aborted) setState({ target, ...answer });
        await sleep(Math.max(PAUSE_MILLISECONDS, 5 * (Date.now() - started)));
        while (!signal.aborted && (!isStale || document.hidden)) {
          await new Promise((resolve) => setTimeout((resume = resolve), STALE_MILLISECONDS));
          isStale = true;
        }
      }
    },
    [target, session],
  );
  return { ...(state.target === target && state), reload: () => wake.current() };
}

/**
 * A list that comes in pages, one of which is shown at a time. `children` gets `{ value, reload }`. `target` gives the
 * address of the page at a cursor.
 */
export function Paged({ target, session, more = "Older", back = "Newer", children }) {
  const [cursors, setCursors] = useState([]);
  const { value, error, reload } = useLive(target(cursors.at(-1)), session);
  if (error) return html`<p class="notice error">${error.message}</p>`;
  if (!value) return null;
  return html`
    ${children({ value, reload })}
    ${
      (cursors.length > 0 || value.next) &&
      html`
      <nav class="pager" aria-label="Pages">
        <button class="quiet" disabled=${!cursors.length}
          onClick=${() => setCursors(cursors.slice(0, -1))}>${back}</button>
        <button class="quiet" disabled=${!value.next}
          onClick=${() => setCursors([...cursors, value.next])}>${more}</button>
      </nav>`
    }`;
}
