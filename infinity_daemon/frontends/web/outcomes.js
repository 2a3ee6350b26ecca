// How each call of a thread has turned out. Its first result may be only a placeholder for one that comes later.

const isOfCall = ({ role, source, tool }) =>
  role === "tool" || source === "result" || (source === "subscription" && tool === "run_command");

/** Each message with the latest word on each of its calls. A result whose call is not among them stands alone. */
export function pair(messages) {
  const slots = new Map();
  return messages.flatMap((message) => {
    if (isOfCall(message) && slots.has(message.call)) {
      const [results, index] = slots.get(message.call);
      results[index] = message;
      if (message.role === "tool") return [];
    }
    const results = [];
    message.calls?.forEach((call, index) => slots.set(call.id, [results, index]));
    return { message, results };
  });
}

/** "open", "done", "failed", or "over" for one that was cancelled with no last word. `waits` are its thread's. */
export function stateOf(call, result, waits) {
  const wait = waits.find(({ id }) => id === call.id);
  const isStanding = wait?.kind === "subscription" && call.name !== "run_command";
  if (result?.error) return "failed";
  if (!result || (wait && !isStanding)) return "open";
  if (isStanding) return "done";
  const isLastWord = result.source === "subscription" ? /\[Exit code 0\]$/.test(result.text) : !result.goes_on;
  return isLastWord ? "done" : "over";
}
