"""Where to cut a long history, what to ask the model about it, and what to keep beside its summary."""

from collections.abc import Iterable
from dataclasses import dataclass

from infinity_daemon.core.context import Context, describe_call, estimate
from infinity_daemon.core.messages import Call, ModelMessage, Summary
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import clip, moment, shorten

THRESHOLD = 0.75
LEAST_WORTH_SUMMARISING_TOKENS = 200
LONGEST_QUOTE = 2_000
SYSTEM = "You summarise a conversation between a user and an agent, so that the agent can carry on without it."
REQUEST = """Now write the summary, in at most {words} words. It replaces everything above, the earlier summary too.
Keep every standing instruction and preference of the user, exactly. Then keep the goals, decisions, facts, names, \
paths and numbers that may be needed again, what is done, and what is still to do. Write the summary alone."""


@dataclass(frozen=True, slots=True)
class Cut:
    keep_from: int
    dropped: list[ModelMessage]


def choose_cut(context: Context, thread: Thread, window: int, least: int) -> Cut | None:
    """A cut between whole groups that drops at least `least` tokens, and keeps recent ones if there is room."""
    marks, messages, first = context.marks, context.messages, 1 if context.summary else 0
    starts = [
        n for n in range(first + 1, len(messages)) if messages[n].role != "tool" and marks[n].seq > marks[n - 1].seq
    ]
    cuts = [n for n in starts if context.size - marks[n - 1].total <= min(window, context.size) // 4][:1]
    if thread.unanswered:  # Their results are yet to come, so their calls must stay.
        cuts += starts[-1:]
    else:
        cuts += [n for n in starts[-1:] if context.size - marks[n - 1].total <= window // 2]
        cuts += [len(messages)] if len(messages) > first else []
    for n in cuts:
        if marks[n - 1].total - (marks[0].total if first else 0) >= least:
            return Cut(marks[n].seq if n < len(marks) else marks[-1].seq + 1, messages[first:n])
    return None


def weight(summary: Summary | None) -> int:
    return estimate("".join([summary.text, *summary.quotes])) if summary else 0


def shrink_summary(context: Context, window: int) -> Cut | None:
    """A cut that drops nothing, if the summary itself is too large: it was made for a larger window."""
    if context.summary and weight(context.summary) > window // 3:
        return Cut(context.summary.keep_from, [])
    return None


def transcript(earlier: Summary | None, messages: Iterable[ModelMessage], window: int) -> str:
    """Of one message, no more than about four windows' worth is read."""
    lines = [f"SUMMARY OF WHAT CAME BEFORE: {earlier.text}"] if earlier else []
    for message in messages:
        parts = [shorten(message.text, 16 * window), *(f"calls {describe_call(call)}" for call in message.calls)]
        lines.append(f"{message.role.upper()}: " + "\n".join(filter(None, parts)) + " (image)" * len(message.images))
    return "\n\n".join(lines)


def summary_request(earlier: str, part: str, window: int) -> list[ModelMessage]:
    """The transcript is quoted, with the request in a turn of its own, so that the model does not act on it."""
    quoted = f"<earlier_summary>\n{earlier}\n</earlier_summary>\n\n" if earlier else ""
    return [
        ModelMessage("user", f"{quoted}<transcript>\n{part}\n</transcript>"),
        ModelMessage("assistant", "I have read it."),
        ModelMessage("user", REQUEST.format(words=min(window // 16, 3_000))),
    ]


def quotes(context: Context, cut: Cut, window: int) -> tuple[str, ...]:
    """The user's first and latest messages, so that those instructions do not depend on how well a model summarises."""
    earlier = context.summary.quotes if context.summary else ()
    said = [*earlier, *(m.text for m in cut.dropped if m.role == "user")]
    budget = min(window // 24, 4_000)
    said = [_at_most(text, LONGEST_QUOTE if n else budget * 2) for n, text in enumerate(said)]
    first = said[:1] + _within(said[1:], budget - estimate("".join(said[:1])))
    return (*first, *reversed(_within(reversed(said[len(first) :]), budget)))


def _at_most(text: str, length: int) -> str:
    return text if len(text) <= length + 100 else shorten(text, length)  # What was shortened once stays as it is.


def _within(texts: Iterable[str], tokens: int) -> list[str]:
    kept = []
    for text in texts:
        if (tokens := tokens - estimate(text)) < 0:
            break
        kept.append(text)
    return kept


def open_work(thread: Thread) -> tuple[str, ...]:
    lines = [f"You are the child thread {thread.id}, which began with: {thread.opening}"] if thread.is_child else []
    for call in thread.calls.values():
        what = {"subscribed": "subscription", "unknown": "call of unknown outcome"}.get(call.state.stage, "call")
        made = clip(describe_call(Call(id=call.id, name=call.name, arguments=call.arguments)), 300)
        lines.append(f"{what} {call.id}: {made}" + (f", due {moment(call.state.due)}" if call.state.due else ""))
    return (*lines, *(f"child thread {child.id}" for child in thread.children.values() if not child.cancelled))
