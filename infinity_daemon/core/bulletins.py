"""`BulletinBoard`: what a model has been told of the things that change under it, such as its memory.

Such a text cannot be part of the system prompt, since each change would cost the thread its provider's cache. So it
goes in front of the first message that the model has yet to answer: whole at first, and then as what has changed.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from difflib import unified_diff
from itertools import islice

from infinity_daemon.core.messages import Bulletin, ModelMessage
from infinity_daemon.core.values import shorten

CHARACTERS_PER_TOKEN_OF_WINDOW = 1.5
"""The room for all topics together, which is a good third of the window."""
LOOK_FOR_TAG_CHARACTERS = 200
_TAG = re.compile(r"<(?=\s*/?\s*context)", re.IGNORECASE)


class BulletinBoard:
    def __init__(self) -> None:
        self._bulletins: list[tuple[int, Bulletin]] = []
        """Each with the number of its own record."""
        self._told: dict[str, str] = {}
        """The latest text of each topic."""
        self.prefaces: dict[int, str] = {}
        """What goes in front of each message that carries any, by the message's number."""
        self._shown: dict[int, tuple[ModelMessage, ModelMessage]] = {}
        """Each such message without and with its preface. Providers encode an object only once."""

    def news(self, topics: Mapping[str, str], into: int) -> list[Bulletin]:
        """Return a bulletin for each topic whose text the model has not been told."""
        changed = {topic: text for topic, text in topics.items() if text != self._told.get(topic, "")}
        return [Bulletin(topic=topic, text=text, into=into) for topic, text in changed.items()]

    def add(self, seq: int, bulletin: Bulletin) -> None:
        preface = _in_words(bulletin, self._told.get(bulletin.topic, ""))
        self._bulletins.append((seq, bulletin))
        self._told[bulletin.topic] = bulletin.text
        self.prefaces[bulletin.into] = self.prefaces.get(bulletin.into, "") + preface
        self._shown.pop(bulletin.into, None)

    def only(self, is_kept: Callable[[int, Bulletin], bool] = lambda seq, bulletin: True) -> "BulletinBoard":
        """Return a board with some of the bulletins. Of each topic, the first that is left is shown whole."""
        board = BulletinBoard()
        for seq, bulletin in self._bulletins:
            if is_kept(seq, bulletin):
                board.add(seq, bulletin)
        board._shown = {
            into: pair for into, pair in self._shown.items() if board.prefaces.get(into) == self.prefaces[into]
        }
        return board

    def with_preface(self, into: int, message: ModelMessage) -> ModelMessage:
        plain, shown = self._shown.get(into, (None, message))
        if plain is not message:
            shown = replace(message, text=self.prefaces[into] + message.text, encoded={})
            self._shown[into] = (message, shown)
        return shown


def fitted(topics: Mapping[str, str], window: int) -> Mapping[str, str]:
    """Return the topics, with the longest shortened if they would crowd a model's window. No compaction could help."""
    room = int(window * CHARACTERS_PER_TOKEN_OF_WINDOW)
    if sum(map(len, topics.values())) <= room:
        return topics
    texts = dict(topics)
    shortest_first = sorted(texts, key=lambda topic: len(topics[topic]))
    for done, topic in enumerate(shortest_first):
        share = room // (len(texts) - done)
        room -= min(share, len(texts[topic]))
        texts[topic] = shorten(texts[topic], share)
    return texts


def as_plain_output(text: str) -> str:
    """Return a tool's output in such a way that it cannot be taken for a bulletin."""
    return f"The output is:\n{text}" if _TAG.search(text, 0, LOOK_FOR_TAG_CHARACTERS) else text


def _in_words(bulletin: Bulletin, earlier_text: str) -> str:
    if not earlier_text:
        body = bulletin.text
    elif not bulletin.text:
        body = "This is now empty. Disregard what it said."
    else:
        lines = unified_diff(earlier_text.splitlines(), bulletin.text.splitlines(), n=1, lineterm="")
        changes = "\n".join(["This has changed, as the diff shows:", *islice(lines, 2, None)])  # Less its file names.
        whole = f"This replaces what it said before:\n{bulletin.text}"
        body = changes if len(changes) < len(whole) / 2 else whole
    # No text may end the block that it is shown in, or start another.
    return f'<context topic="{bulletin.topic}">\n{_TAG.sub("&lt;", body)}\n</context>\n\n'
