"""`SessionInfo`: the settings of a session, which are stored as its root's metadata. Only this file spells the keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

from infinity_daemon.core.values import clip

ATTACHMENT_HEADING = "Attached file "
LONGEST_MADE_UP_TITLE = 80
METADATA_KEYS = {
    "folder": "cwd",
    "model": "model",
    "title": "title",
    "node": "node",
    "forked_from": "forked_from",
    "warnings": "warnings",
    "toolsets": "toolsets",
    "undone": "undone",
}
LOCAL_KEYS = ("toolsets", "warnings", "node", "undone")
"""What holds only on the machine that wrote it. Kept toolsets say which tools need approval, so no import sets them."""


class SessionSettings(TypedDict, total=False):
    folder: str | None
    model: str | None
    title: str | None
    node: str | None
    forked_from: str | None
    warnings: Sequence[str] | None
    toolsets: Mapping[str, str | None] | None
    undone: str | None


def session_metadata(**settings: Unpack[SessionSettings]) -> dict[str, Any]:
    """Return the metadata that stores these settings. None removes one."""
    return {METADATA_KEYS[name]: value for name, value in settings.items()}


@dataclass(frozen=True, slots=True)
class SessionInfo:
    id: str
    folder: str | None
    """The folder that the session works in."""
    model: str | None
    """The selected model, as provider/model. A thread's own metadata can select another."""
    title: str
    """The title that was set, or else the start of the first message."""
    node: str | None
    """The node that has the folder, where several share a database."""
    forked_from: str | None
    warnings: tuple[str, ...]
    toolsets: Mapping[str, str | None]
    """The session's files that hold its tool servers' definitions, by server."""
    undone: str = ""
    """What the model is told of the changes that the user has undone."""

    @classmethod
    def of(cls, session_id: str, metadata: Mapping[str, Any], opening: str | None = None) -> Self:
        """Read the settings. A program may have stored anything under these keys, so a wrong type counts as unset."""

        def stored(name: str, kind: type) -> Any:
            value = metadata.get(METADATA_KEYS[name])
            return value if isinstance(value, kind) else None

        return cls(
            id=session_id,
            folder=stored("folder", str),
            model=stored("model", str),
            title=stored("title", str) or _title_from(opening or ""),
            node=stored("node", str),
            forked_from=stored("forked_from", str),
            warnings=tuple(map(str, stored("warnings", list) or ())),
            toolsets=stored("toolsets", dict) or {},
            undone=stored("undone", str) or "",
        )


def _title_from(opening: str) -> str:
    """Return the start of what was typed, or else the name of the first attachment."""
    typed, _, attached = f"\n\n{opening}".partition(f"\n\n{ATTACHMENT_HEADING}")
    opening = typed.strip() or attached.partition(":\n")[0]
    return clip(" ".join(opening[: 5 * LONGEST_MADE_UP_TITLE].split()), LONGEST_MADE_UP_TITLE)
