"""`Broadcast`: what one node tells the others at a time, and how that is cut into payloads that fit NOTIFY."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import TypeAdapter

CHANNEL = "infinity_broadcast"
PAYLOAD_CHARACTERS = 7_900  # NOTIFY takes 8,000 bytes.


class DraftPiece(NamedTuple):
    """One delta of a reply that is being written."""

    thread_id: str
    request_seq: int
    position: int
    """Its index in the draft, or -1 if the draft has been discarded."""
    text: str
    thinking: bool
    is_repeat: bool = False
    """True if it is sent again, for a node that has only just begun to watch."""


@dataclass(slots=True)
class Broadcast:
    run_id: str
    """The sending process's run id. Node names are not unique: a successor may have started under the same one."""
    is_greeting: bool = False
    """True if the sender has just begun to listen, and so has to be told who watches what."""
    watching: dict[str, bool] = field(default_factory=dict)
    """For some sessions, whether the sender's clients watch them."""
    changed: dict[str, bool] = field(default_factory=dict)
    """The threads whose log or inbox has changed, and whether each has a prompt."""
    replaced: dict[str, bool] = field(default_factory=dict)
    """The sessions that have been added or removed whole, and whether each is gone."""
    failed: dict[str, str] = field(default_factory=dict)
    """The threads whose step has raised, each with its error."""
    pieces: list[DraftPiece] = field(default_factory=list)


_BROADCAST = TypeAdapter(Broadcast)


def to_payloads(broadcast: Broadcast) -> list[str]:
    """Return the payloads, each of which starts with the number of those that follow it.

    Send them in one transaction, so that they arrive together and in order.
    """
    text = _BROADCAST.dump_json(broadcast, ensure_ascii=True).decode()
    parts = [text[start : start + PAYLOAD_CHARACTERS] for start in range(0, len(text), PAYLOAD_CHARACTERS)]
    return [f"{len(parts) - number} {part}" for number, part in enumerate(parts, 1)]


class PayloadReader:
    """Joins the payloads that arrive on one connection."""

    def __init__(self) -> None:
        self._parts: list[str] = []

    def take(self, payload: str) -> Broadcast | None:
        """Return the broadcast that this payload completes, if there is one."""
        following, _, part = payload.partition(" ")
        self._parts.append(part)
        if following != "0":
            return None
        text = "".join(self._parts)
        self._parts = []
        try:
            return _BROADCAST.validate_json(text)
        except ValueError:  # Anyone who can connect to the database can notify.
            return None
