"""What one node tells the others at a time, and how that is cut to fit NOTIFY."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import TypeAdapter

PAYLOAD_CHARACTERS = 7_900  # NOTIFY takes 8,000 bytes.


class Piece(NamedTuple):
    thread_id: str
    cue: int
    place: int
    """In the draft. A discard has -1."""
    text: str
    thinking: bool
    is_repeat: bool


@dataclass(slots=True)
class Bulletin:
    node: str | None
    """Its run, since two processes may have one name. None in a node's notes to itself."""
    is_new: bool = False
    """The node has just begun to listen, and has missed who watches what."""
    watching: dict[str, bool] = field(default_factory=dict)
    changed: dict[str, bool] = field(default_factory=dict)
    """Threads, and whether each has a prompt."""
    replaced: dict[str, bool] = field(default_factory=dict)
    """Sessions, and whether each is gone."""
    failed: dict[str, str] = field(default_factory=dict)
    pieces: list[Piece] = field(default_factory=list)


_BULLETINS = TypeAdapter(Bulletin)


def payloads(bulletin: Bulletin) -> list[str]:
    """Each starts with the number of those that follow it. Those of one transaction arrive together, and in order."""
    text = _BULLETINS.dump_json(bulletin, ensure_ascii=True).decode()
    starts = range(0, len(text), PAYLOAD_CHARACTERS)
    return [f"{len(starts) - 1 - n} {text[at : at + PAYLOAD_CHARACTERS]}" for n, at in enumerate(starts)]


class Reader:
    """For the payloads of one connection."""

    def __init__(self) -> None:
        self._parts: list[str] = []

    def take(self, payload: str) -> Bulletin | None:
        left, _, part = payload.partition(" ")
        self._parts.append(part)
        if left == "0":
            text, self._parts = "".join(self._parts), []
            with suppress(ValueError):
                return _BULLETINS.validate_json(text)
        return None
