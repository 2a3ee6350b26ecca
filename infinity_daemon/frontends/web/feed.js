// One thread as the page knows it: its newest messages, the reply that is being written, its views and its session.

import { events, get, path, patiently } from "./api.js";
import { Cell } from "./ui.js";

const PAGE = 100;
const KEPT = 300;
const PAINT_MILLISECONDS = 40;
const NO_DRAFT = { text: "", thinking: "" };

export class Feed extends Cell {
  /** While the reader is at the end, the oldest messages are let go. */
  atEnd = true;
  #state;
  #painting = null;
  #paging = false;

  constructor(thread) {
    super({ messages: null, earlier: false, views: {}, session: null, error: null, ...NO_DRAFT });
    this.thread = thread;
    this.#state = this.value;
  }

  async follow(signal) {
    try {
      if (!this.#state.messages) this.#change(await this.#page("", signal));
      await patiently(() => this.#stream(signal), signal);
    } catch (error) {
      if (!signal.aborted) this.#change({ error: error.message });
    }
  }

  async loadEarlier() {
    if (this.#paging || !this.#state.earlier) return;
    const [first] = this.#state.messages;
    this.#paging = true;
    const { messages, earlier } = await this.#page(`&before=${first.seq}`).finally(() => (this.#paging = false));
    if (first === this.#state.messages[0]) this.#change({ messages: [...messages, ...this.#state.messages], earlier });
  }

  async #page(before, signal) {
    const { messages } = await get(path`/threads/${this.thread}/history?limit=${PAGE + 1}` + before, signal);
    return { messages: messages.slice(-PAGE), earlier: messages.length > PAGE };
  }

  async #stream(signal) {
    let afresh = { ...NO_DRAFT, views: {}, error: null }; // A stream begins by sending these again.
    for await (const [name, data] of events(this.thread, this.#state.messages.at(-1)?.seq ?? 0, signal)) {
      this.#change(afresh);
      this.#change(this.#effect(name, data));
      afresh = null;
    }
  }

  #effect(name, data) {
    const { messages, earlier, text, thinking, views } = this.#state;
    switch (name) {
      case "message": {
        const trim = this.atEnd && messages.length >= KEPT;
        const kept = trim ? messages.slice(PAGE - KEPT) : messages;
        return { messages: [...kept, data], earlier: earlier || trim, ...(data.role === "assistant" && NO_DRAFT) };
      }
      case "delta":
        return { text: text + data.text };
      case "thinking":
        return { thinking: thinking + data.text };
      case "discard":
        return NO_DRAFT;
      case "view":
        return { views: { ...views, [data.view_type]: data.content } };
      case "status":
        return { session: data };
    }
  }

  #change(fields) {
    this.#state = { ...this.#state, ...fields };
    this.#painting ??= setTimeout(() => {
      this.#painting = null;
      this.set(this.#state);
    }, PAINT_MILLISECONDS);
  }
}
