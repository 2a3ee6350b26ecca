// What every component builds on: templates, shared state, and a few hooks.

import htm from "./vendor/htm.js";
import { useEffect, useLayoutEffect, useState } from "./vendor/preact-hooks.js";
import { h } from "./vendor/preact.js";

export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "./vendor/preact-hooks.js";
export const html = htm.bind(h);

/** A value that components can follow. */
export class Cell extends EventTarget {
  constructor(value) {
    super();
    this.value = value;
  }

  set(value) {
    if (value === this.value) return;
    this.value = value;
    this.dispatchEvent(new Event("change"));
  }
}

export function useCell(cell) {
  const [, setValue] = useState(cell.value);
  useLayoutEffect(() => {
    const update = () => setValue(cell.value);
    update();
    cell.addEventListener("change", update);
    return () => cell.removeEventListener("change", update);
  }, [cell]);
  return cell.value;
}

/** The last failure of something that the user asked for. */
export const problem = new Cell(null);

export async function attempt(action) {
  problem.set(null);
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") problem.set(error.message);
  }
}

/** Runs `task(signal)`, and aborts it when the inputs change or the component goes. */
export function useTask(task, inputs) {
  useEffect(() => {
    const controller = new AbortController();
    task(controller.signal).catch((error) => controller.signal.aborted || problem.set(error.message));
    return () => controller.abort();
  }, inputs);
}

/** The time in seconds, renewed that often. */
export function useNow(seconds) {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => tick(Date.now()), seconds * 1000);
    return () => clearInterval(timer);
  }, [seconds]);
  return Date.now() / 1000;
}

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const go = (path) => (location.hash = path);
