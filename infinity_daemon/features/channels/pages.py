"""`pages_of`: a message that is owed, as it is shown. The same one always gives the same pages."""

from typing import NamedTuple

from infinity_daemon.core.status import Prompt
from infinity_daemon.core.values import clip
from infinity_daemon.features.channels.markup import paginate, spans_of, spelled_out, styled
from infinity_daemon.features.channels.service import Button, Span
from infinity_daemon.features.channels.state import Owed, key_of

LONGEST_LABEL = 40
"""A phone cuts a longer one short."""
MAX_BUTTONS = 20
LONGEST_QUESTION = 20_000
ROOM_FOR_MARK = 300
TOO_LONG = (
    "That is too long to show here, so it can only be denied. Allow it in the console, or with `infinity answer`."
)


class Pages(NamedTuple):
    pages: list[list[Span]]
    buttons: list[Button]
    """They go below the last page."""


def pages_of(owed: Owed, limit: int) -> Pages:
    spans = [styled(owed.title, "bold"), Span("\n")] if owed.title else []
    buttons = []
    if owed.prompt:
        spans += _question(owed.prompt)
        buttons = _buttons(owed.prompt)
        limit -= ROOM_FOR_MARK
    else:
        spans += spans_of(owed.text) if owed.is_markdown else [Span(owed.text)]
    if owed.link:
        spans.append(Span(f"\n{owed.link}"))
    return Pages(paginate(spans, limit), buttons)


def choices_offered(prompt: Prompt) -> range:
    """Return the choices that can be made from a chat. Nothing is allowed that has not been shown whole."""
    count = len(prompt.choices)
    is_cut = prompt.kind == "approval" and len(prompt.text) > LONGEST_QUESTION
    return range(count - 1 if is_cut else 0, count)


def _question(prompt: Prompt) -> list[Span]:
    text = spelled_out(clip(prompt.text, LONGEST_QUESTION))
    if prompt.kind == "oauth":
        return [Span(f"{text}\nOpen this on the daemon's machine: {prompt.url}")]
    if prompt.kind == "input":
        return [Span(text), styled("\nReply to this message with your answer.", "italic")]
    spans = [styled(text, "block") if prompt.kind == "approval" else Span(text)]
    if choices_offered(prompt).start:
        spans.append(Span(f"\n{TOO_LONG}"))
    elif _needs_list(prompt):
        spans += [Span(f"\n{index}. {spelled_out(choice)}") for index, choice in enumerate(prompt.choices, 1)]
    if len(prompt.choices) > MAX_BUTTONS:
        spans.append(styled("\nReply to this message with a number.", "italic"))
    return spans


def _needs_list(prompt: Prompt) -> bool:
    labels = list(map(spelled_out, prompt.choices))
    return len(labels) > MAX_BUTTONS or any(not 0 < len(label.strip()) <= LONGEST_LABEL for label in labels)


def _buttons(prompt: Prompt) -> list[Button]:
    buttons = []
    for index in choices_offered(prompt)[:MAX_BUTTONS]:
        label = spelled_out(prompt.choices[index])
        if not 0 < len(label.strip()) <= LONGEST_LABEL:
            label = clip(f"{index + 1}. {label}", LONGEST_LABEL)
        buttons.append(Button(label, f"{key_of(prompt.id)}:{index}"))
    return buttons
