"""The bodies of the socket API, as docs/api.md describes them."""

from typing import Annotated, Any

from pydantic import Field, StrictInt

from infinity_daemon.core.messages import Entry
from infinity_daemon.core.status import Prompt, SessionStatus, Status, ThreadStatus
from infinity_daemon.core.values import Frozen, Image, Usage, clip


class NewSession(Frozen):
    cwd: str
    model: str | None = None


class Upload(Frozen):
    media_type: str
    data: str


class NewMessage(Frozen):
    text: str
    id: str | None = None
    interrupt: bool = False
    images: tuple[Upload, ...] = ()

    def uploads(self) -> list[Image]:
        return [Image(media_type=image.media_type, data=image.data) for image in self.images]


class ModelChoice(Frozen):
    model: str


class Selection(Frozen):
    selected: StrictInt | str | None


class SessionsQuery(Frozen):
    limit: Annotated[int, Field(ge=1, le=1_000)] = 50
    cursor: str | None = None


class HistoryQuery(Frozen):
    limit: Annotated[int, Field(ge=1, le=10_000)] = 500
    before: int | None = None


class UsageQuery(Frozen):
    days: Annotated[int, Field(ge=1, le=3_660)] = 30


class Session(Frozen):
    id: str
    cwd: str = ""
    title: str = ""
    model: str = ""
    status: Status
    error: str | None
    warnings: tuple[str, ...] = ()
    created: float = 0
    updated: float = 0
    usage: Usage = Usage()
    threads: tuple[ThreadStatus, ...]
    prompts: tuple[Prompt, ...] = ()

    @classmethod
    def of(cls, status: SessionStatus, warnings: list[str]) -> "Session":
        metadata = status.metadata
        return cls(
            **{name: value for name, value in status if name in cls.model_fields},
            cwd=metadata.get("cwd", ""),
            title=metadata.get("title") or clip(" ".join(status.opening[:400].split()), 80),
            model=metadata.get("model", ""),
            warnings=(*warnings, *metadata.get("warnings", ())),
        )

    @classmethod
    def unreadable(cls, id: str, error: str) -> "Session":
        root = ThreadStatus(id=id, parent=None, status="failed", error=error)
        return cls(id=id, status="failed", error=error, threads=(root,))


def message(entry: Entry) -> dict[str, Any]:
    fields = entry.message.model_dump(mode="json", exclude={"kind", "reasoning", "turn"})
    return {"seq": entry.seq, "at": entry.at, "role": entry.role, "text": "", **fields}
