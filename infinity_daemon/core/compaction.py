"""Where to cut a long history, what to ask the model about it, and what to keep beside its summary."""

from collections.abc import Iterable
from dataclasses import dataclass

from infinity_daemon.core.context import Context, describe_call, estimate
from infinity_daemon.core.messages import Call, ModelMessage, Summary
from infinity_daemon.core.thread import OpenCall, Thread
from infinity_daemon.core.values import Usage, clip, moment, shorten

THRESHOLD = 0.75
"""The share of the window at which a thread compacts its history."""
CROWDED = 0.5
"""The share at which it does so before it starts event threads, which need room for their events and their work."""
LEAST_WORTH_SUMMARISING_TOKENS = 200
LONGEST_QUOTE = 2_000
SYSTEM = "You summarise a conversation between a user and an agent, so that the agent can carry on without it."
REQUEST = """Now write the summary, in at most {words} words. It replaces everything above, the earlier summary too.
Keep every standing instruction and preference of the user, exactly. Then keep the goals, decisions, facts, names, \
paths and numbers that may be needed again, what is done, and what is still to do. Write the summary alone."""


@dataclass(frozen=True, slots=True)
class Cut:
    keep_from: int
    """The number of the first record that stays word for word."""
    dropped: list[ModelMessage]


def is_crowded(context: Context, prompt_and_tools: int, reply: Usage, window: int) -> bool:
    """Return whether the history, with this reply, is worth compacting before event threads inherit it."""
    tokens = max(reply.input_tokens, context.tokens(prompt_and_tools)) + reply.output_tokens
    # Where the prompt and the tools are what fills the window, a summary would not help.
    return tokens > window * CROWDED and context.size + reply.output_tokens > window // 4


def choose_cut(context: Context, thread: Thread, window: int, least_tokens: int) -> Cut | None:
    """Return a cut that drops at least `least_tokens`, and keeps recent messages if there is room."""
    marks = context.marks
    first = 1 if context.summary else 0
    summary_tokens = marks[0].total if context.summary else 0
    for index in _places_to_cut(context, thread, window, first):
        if marks[index - 1].total - summary_tokens >= least_tokens:
            keep_from = marks[index].seq if index < len(marks) else marks[-1].seq + 1
            return Cut(keep_from, context.messages[first:index])
    return None


def _places_to_cut(context: Context, thread: Thread, window: int, first: int) -> list[int]:
    """Return the indexes of the messages that could be the first to stay, from the gentlest cut to the deepest."""
    marks = context.marks
    count = len(marks)

    def tokens_from(index: int) -> int:
        return context.size - marks[index - 1].total

    # A cut never parts a call from its result.
    group_starts = [
        index
        for index in range(first + 1, count)
        if context.messages[index].role != "tool" and marks[index].seq > marks[index - 1].seq
    ]
    quarter = min(window, context.size) // 4
    places = [index for index in group_starts if tokens_from(index) <= quarter][:1]
    if thread.unanswered:  # Results are yet to come, so their calls must stay.
        return places + group_starts[-1:]
    if group_starts and tokens_from(group_starts[-1]) <= window // 2:
        places.append(group_starts[-1])
    if count > first:
        places.append(count)
    return places


def tokens_of(summary: Summary | None) -> int:
    if summary is None:
        return 0
    return estimate("".join([summary.text, *summary.quotes]))


def shrink_summary(context: Context, window: int) -> Cut | None:
    """Return a cut that drops nothing, if the summary itself is too large, having been made for a larger window."""
    if context.summary and tokens_of(context.summary) > window // 3:
        return Cut(context.summary.keep_from, [])
    return None


# The request


def transcript(earlier: Summary | None, messages: Iterable[ModelMessage], window: int) -> str:
    """Return the messages as one text. Of one message, no more than about four windows' worth is read."""
    entries = []
    if earlier:
        entries.append(f"SUMMARY OF WHAT CAME BEFORE: {earlier.text}")
    for message in messages:
        parts = [shorten(message.text, 16 * window)]
        parts += [f"calls {describe_call(call)}" for call in message.calls]
        image_marks = "".join(" (image)" for _ in message.images)
        entries.append(f"{message.role.upper()}: " + "\n".join(filter(None, parts)) + image_marks)
    return "\n\n".join(entries)


def summary_words(window: int) -> int:
    """Return how many words a summary may have."""
    return min(window // 16, 3_000)


def summary_request(summary_so_far: str, part: str, words: int) -> list[ModelMessage]:
    """Return the messages that ask for a summary.

    The transcript is quoted, with the request in a turn of its own, so that the model does not act on it.
    """
    quoted = f"<transcript>\n{part}\n</transcript>"
    if summary_so_far:
        quoted = f"<earlier_summary>\n{summary_so_far}\n</earlier_summary>\n\n{quoted}"
    return [
        ModelMessage("user", quoted),
        ModelMessage("assistant", "I have read it."),
        ModelMessage("user", REQUEST.format(words=words)),
    ]


# What stays beside the summary


def quotes(context: Context, cut: Cut, window: int) -> tuple[str, ...]:
    """Return the user's first and latest messages, so that those do not depend on how well a model summarises."""
    said = list(context.summary.quotes) if context.summary else []
    said += [message.text for message in cut.dropped if message.role == "user"]
    if not said:
        return ()
    budget = min(window // 24, 4_000)
    opening = _at_most(said[0], budget * 2)
    others = [_at_most(text, LONGEST_QUOTE) for text in said[1:]]
    earliest = _within(others, budget - estimate(opening))
    latest = _within(reversed(others[len(earliest) :]), budget)
    return (opening, *earliest, *reversed(latest))


def _at_most(text: str, length: int) -> str:
    if len(text) <= length + 100:  # What was shortened once has a note in it, and stays as it is.
        return text
    return shorten(text, length)


def _within(texts: Iterable[str], tokens: int) -> list[str]:
    kept = []
    for text in texts:
        tokens -= estimate(text)
        if tokens < 0:
            break
        kept.append(text)
    return kept


def open_work(thread: Thread) -> tuple[str, ...]:
    """Return a line for each thing that the thread waits for, so that a summary cannot make the model forget it."""
    lines = []
    if thread.is_child:
        lines.append(f"You are the child thread {thread.id}, which began with: {thread.opening}")
    lines += map(_describe_open_call, thread.calls.values())
    lines += [f"child thread {child.id}" for child in thread.children.values() if not child.cancelled]
    return tuple(lines)


def _describe_open_call(call: OpenCall) -> str:
    what = {"subscribed": "subscription", "unknown": "call of unknown outcome"}.get(call.stage, "call")
    made = describe_call(Call(id=call.id, name=call.name, arguments=call.given_arguments))
    line = f"{what} {call.id}: {clip(made, 300)}"
    if call.state.due:
        line += f", due {moment(call.state.due)}"
    return line
