// Requests to the daemon's API, and its event streams.

import { authorization, lose } from "./access.js";
import { sleep } from "./ui.js";

const RETRY_MILLISECONDS = 500;

class Away extends Error {
  message = "The daemon cannot be reached. Try again once it is back.";
}

/** A template tag that keeps each value to its own part of the address. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/** A query string with the fields that have a value. */
export const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));

export async function request(method, target, { body, signal, headers } = {}) {
  let response;
  try {
    headers = { ...headers, ...(await authorization()), "Content-Type": "application/json" };
    response = await fetch(`/v1${target}`, { method, headers, signal, body: body && JSON.stringify(body) });
  } catch {
    signal?.throwIfAborted();
    if (headers?.Authorization) lose();
    throw new Away();
  }
  if (response.ok) return response;
  if (response.status === 401) {
    lose();
    throw new Away();
  }
  throw Object.assign(new Error((await response.json()).error.message), { status: response.status });
}

export const call = async (method, target, body) => (await request(method, target, { body })).json();

/** Repeats `task` for as long as the daemon is away. A body that is cut off is a TypeError. */
export async function patiently(task, signal) {
  for (;;) {
    try {
      return await task();
    } catch (error) {
      if (!(error instanceof Away || error instanceof TypeError || error.status === 503)) throw error;
    }
    await sleep(RETRY_MILLISECONDS);
    signal?.throwIfAborted();
  }
}

export const get = (target, signal) => patiently(async () => (await request("GET", target, { signal })).json(), signal);

/** Yields a thread's events after that message, as `[name, data]`. It ends only by throwing. */
export async function* events(thread, after, signal) {
  const response = await request("GET", path`/threads/${thread}/events`, {
    signal,
    headers: { "Last-Event-ID": after },
  });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) throw new Away();
    const blocks = (rest + value).split("\n\n");
    rest = blocks.pop();
    for (const lines of blocks.map((block) => block.split("\n"))) {
      yield [lines[0].slice("event: ".length), JSON.parse(lines.at(-1).slice("data: ".length))];
    }
  }
}
