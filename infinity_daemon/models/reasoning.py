"""What is stored in `Reply.reasoning`, and how it finds its way back into a request.

Messages and Responses want their reasoning back in its place between the texts and the calls. So they store a *layout*:
a list with one *part* for each piece of the reply, in order. A part is one of

    {"keep": data}      reasoning, which goes back as it came
    {"text": words}     a text. The words are left out if there is only one, since the message has them
    {"call": True}      the next of the message's calls

and may have further keys, such as an id. Layouts are stored in logs, so these shapes must stay readable.
"""

import re
from collections.abc import Iterator
from typing import Any

from infinity_daemon.core.messages import Call, ModelMessage
from infinity_daemon.core.values import clean
from infinity_daemon.models.base import ModelRequest, ProviderError, RequestRejected
from infinity_daemon.models.json_text import JsonObject

REFUSAL_MARK = {"earlier_reasoning_was_refused": True}
"""Stored in place of a reply's reasoning when that reply came only after all earlier reasoning had been left out.

The history remembers the refusal, and not the provider, so that it outlasts a restart and holds on every node.
"""

_ABOUT_REASONING = re.compile(r"signature|thinking|encrypted.content", re.IGNORECASE)


def make_layout(parts: list[JsonObject]) -> list[JsonObject] | None:
    """Return the layout to store for a reply with these parts, or None if the message alone says as much."""
    parts = [part for part in parts if "text" not in part or part["text"].strip()]
    while parts and "keep" in parts[-1]:  # Providers refuse reasoning that led to nothing.
        parts.pop()
    if not any("keep" in part or "phase" in part for part in parts):
        return None

    text_positions = [position for position, part in enumerate(parts) if "text" in part]
    if len(text_positions) == 1:
        position = text_positions[0]
        parts[position] = {**parts[position], "text": ""}
    return [clean(part) for part in parts]


def pieces_in_order(message: ModelMessage, layout: Any) -> Iterator[tuple[str | Call | JsonObject, JsonObject]]:
    """Yield each text, call and piece of reasoning of an assistant message, with its part of the layout."""
    if not isinstance(layout, list):  # There is none, or the model's name once stood for another API.
        layout = []
    calls = iter(message.calls)
    for part in layout:
        if "keep" in part:
            yield part["keep"], part
        elif "text" in part:
            text = part["text"] or message.text
            if text.strip():
                yield text, part
        elif "call" in part:
            call = next(calls, None)
            if call is not None:
                yield call, part

    has_placed_text = any("text" in part for part in layout)
    if message.text.strip() and not has_placed_text:
        yield message.text, {}
    for call in calls:
        yield call, {}


def is_refusal_of_reasoning(error: ProviderError, request: ModelRequest) -> bool:
    """Tell whether the request may have been rejected for the reasoning that it sent back."""
    if not isinstance(error, RequestRejected) or not _ABOUT_REASONING.search(str(error)):
        return False
    return any(request.reasoning(message) for message in request.messages)


def was_reasoning_refused(request: ModelRequest) -> bool:
    """Tell whether this model has refused reasoning in this history. A compaction drops the mark, and its cause."""
    for message in request.messages:
        reasoning = message.reasoning
        if reasoning is not None and reasoning.data == REFUSAL_MARK and reasoning.model == request.model.name:
            return True
    return False
