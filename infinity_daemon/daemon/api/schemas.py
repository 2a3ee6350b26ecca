"""The bodies and queries of the socket API, as docs/api.md describes them."""

import base64
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, StrictInt

from infinity_daemon.content.attachment import Attachment
from infinity_daemon.core.job_status import Run
from infinity_daemon.core.messages import Call, Entry
from infinity_daemon.core.status import URGENCY, Prompt, SessionStatus, Status, ThreadStatus
from infinity_daemon.core.values import Frozen, Image, Usage, Value
from infinity_daemon.errors import BadInput
from infinity_daemon.system.features import Check

Seq = Annotated[int, Field(ge=0, lt=2**62)]
_STATUS = f"({'|'.join(URGENCY)})"

# Requests


class NewSession(Frozen):
    cwd: str
    model: str | None = None


class Fork(Frozen):
    seq: Seq | None = None
    cwd: str | None = None


class Upload(Frozen):
    media_type: str
    data: str


class AttachedFile(Frozen):
    name: str
    data: str
    """Its bytes, in base64."""

    def decoded(self) -> Attachment:
        try:
            return Attachment(self.name, base64.b64decode("".join(self.data.split()), validate=True))
        except ValueError:
            raise BadInput(f"The data of the attachment {self.name[:100]} is not base64.") from None


class NewMessage(Frozen):
    text: str
    id: str | None = None
    interrupt: bool = False
    images: tuple[Upload, ...] = ()
    attachments: tuple[AttachedFile, ...] = ()

    def uploads(self) -> list[Image]:
        return [Image(media_type=image.media_type, data=image.data) for image in self.images]


class ModelChoice(Frozen):
    model: str


class Selection(Frozen):
    selected: StrictInt | str | None
    reason: str | None = None
    """What the model is told if the answer denies a call."""


class Prune(Frozen):
    days: Annotated[float, Field(ge=0)]


class SessionsQuery(Frozen):
    limit: Annotated[int, Field(ge=1, le=1_000)] = 50
    cursor: str | None = None
    status: Annotated[str, Field(pattern=f"^{_STATUS}(,{_STATUS})*$")] | None = None
    cwd: str | None = None
    text: str | None = None
    needs_user: bool = False
    in_children: bool = False


class RecentQuery(Frozen):
    limit: Annotated[int, Field(ge=1, le=200)] = 20


class NewsQuery(RecentQuery):
    since: FiniteFloat = 0


class ChildrenQuery(RecentQuery):
    before: Seq | None = None


class ModelQuery(Frozen):
    name: str


class NewKey(Frozen):
    key: Annotated[str, Field(max_length=10_000, repr=False)]


class ChangesQuery(Frozen):
    after: Annotated[str, Field(pattern="^[0-9a-f]+-[0-9]{1,18}$")] | None = None
    wait: Annotated[float, Field(ge=0, le=60)] = 25


class HistoryQuery(Frozen):
    limit: Annotated[int, Field(ge=1, le=10_000)] = 500
    before: Seq | None = None


class UsageQuery(Frozen):
    days: Annotated[int, Field(ge=1, le=3_660)] = 30


class FolderQuery(Frozen):
    cwd: str | None = None


# Answers


class Problem(Frozen):
    code: str
    message: str


class Failure(Frozen):
    error: Problem


class Health(Frozen):
    version: str


class Stopping(Frozen):
    pid: int


class Models(Frozen):
    default: str | None
    models: list[str]


class Checks(Frozen):
    checks: list[Check]


class Identified(Frozen):
    id: str


class Pruned(Frozen):
    threads: int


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
    needs_user: bool = False
    forked_from: str | None = None

    @classmethod
    def of(cls, status: SessionStatus, warnings: list[str]) -> "Session":
        """Describe a session. `warnings` are those that concern every session."""
        info = status.info
        return cls(
            **{name: value for name, value in vars(status).items() if name not in ("metadata", "opening")},
            cwd=info.folder or "",
            title=info.title,
            needs_user=status.needs_user,
            forked_from=info.forked_from,
            model=info.model or "",
            warnings=(*warnings, *info.warnings, *_warnings_of_failed_events(status)),
        )


def _warnings_of_failed_events(status: SessionStatus) -> list[str]:
    if not status.failed_events:
        return []
    errors = [thread.error for thread in status.threads if thread.status == "closed" and thread.error]
    cause = f" The latest cause: {errors[-1]}" if errors else ""
    return [
        f"Events that could not be handled: {status.failed_events:,}. `infinity resume {status.id}` runs them again, "
        f"and with --discard-failed gives them up.{cause}"
    ]


class Sessions(Frozen):
    sessions: list[Session]
    next: str | None


class Inbox(Frozen):
    sessions: list[Session]


class JobIds(Frozen):
    jobs: list[str]


class ThreadInfo(Frozen):
    id: str
    status: Status
    error: str | None
    purpose: str
    model: str
    """The model that it has selected, or else inherits."""


class Children(Frozen):
    threads: list[ThreadInfo]
    next: int | None


class ModelInfo(Frozen):
    images: bool


class KeySet(Frozen):
    variable: str
    resumed: list[str]
    is_also_in_shell: bool
    """True if the daemon was started with another value, which would win again at its next start."""


class Changes(Frozen):
    sessions: list[Session]
    deleted: list[str]
    reset: bool
    next: str


class Console(Frozen):
    url: str
    public_url: str | None
    launcher: str


class Period(Frozen):
    start: float
    status: Status


class Lane(Frozen):
    thread: str
    periods: list[Period]
    error: str | None = None
    """Why it failed, if it has closed so."""


class Timeline(Frozen):
    now: float
    lanes: list[Lane]
    usage: list[tuple[float, Usage]]


class Message(Value):
    seq: int
    at: float
    role: Literal["user", "assistant", "tool", "event", "summary"]
    text: str
    id: str | None = None
    images: tuple[Image, ...] = ()
    calls: tuple[Call, ...] = ()
    thinking: str = ""
    model: str | None = None
    usage: Usage | None = None
    call: str | None = None
    error: bool = False
    display: tuple[Any, ...] = ()
    file: str | None = None
    goes_on: bool = False
    source: Literal["subscription", "result", "child", "parent", "notice"] | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    thread: str | None = None
    keep_from: int | None = None
    interrupted: bool = False

    @classmethod
    def of(cls, entry: Entry) -> "Message":
        known = cls.__pydantic_fields__
        fields = {name: value for name, value in vars(entry.message).items() if name in known}
        return cls(**{"seq": entry.seq, "at": entry.at, "role": entry.role, **fields})


class History(Frozen):
    messages: list[Message]


class JobNews(Frozen):
    id: str
    runs: list[Run]
    has_more: bool


class Story(Frozen):
    """What is new in one session."""

    session: Session
    reply: str
    notices: list[Message]
    jobs: list[JobNews]


class News(Frozen):
    now: float
    stories: list[Story]
    has_more: bool
