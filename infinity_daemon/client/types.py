"""The socket API's JSON, as docs/api.md describes it. Times are Unix seconds."""

from typing import Any, Literal, NotRequired, Required, TypedDict

Status = Literal["needs_input", "running", "waiting", "idle", "paused", "failed", "stopped", "closed"]


class Health(TypedDict):
    version: str


class Process(TypedDict):
    name: str
    pid: int


class DaemonStatus(Health):
    pid: int
    started: float
    socket: str
    settings: str
    data: str
    log: str
    store: str
    node: str | None
    default_model: str | None
    keys: list[str]
    running_threads: int
    processes: list[Process]
    warnings: list[str]


class Models(TypedDict):
    default: str | None
    models: list[str]


class Usage(TypedDict):
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost: float | None


class UsageReport(TypedDict):
    total: Usage
    days: dict[str, Usage]
    models: dict[str, Usage]
    sessions: dict[str, Usage]


class StoreReport(TypedDict):
    threads: int
    faults: list[str]
    repairs: list[str]


class Check(TypedDict):
    name: str
    ok: bool
    detail: str


class Wait(TypedDict):
    kind: Literal["call", "sleep", "subscription", "child", "prompt", "timer", "provider"]
    id: str
    name: str | None
    until: float | None


class Backlog(TypedDict):
    call: str
    name: str
    queued: int
    failed: int


class Thread(TypedDict):
    id: str
    parent: str | None
    status: Status
    error: str | None
    seq: int
    waits: list[Wait]
    backlogs: list[Backlog]


class Prompt(TypedDict):
    id: str
    thread_id: str
    kind: Literal["choice", "approval", "oauth", "input"]
    text: str
    choices: list[str]
    default: int | None
    url: str | None


class Session(TypedDict):
    id: str
    cwd: str
    title: str
    model: str
    created: float
    updated: float
    status: Status
    error: str | None
    warnings: list[str]
    usage: Usage
    threads: list[Thread]
    prompts: list[Prompt]


class SessionPage(TypedDict):
    sessions: list[Session]
    next: str | None


class Changes(TypedDict):
    sessions: list[Session]
    deleted: list[str]
    reset: bool
    next: str


class Console(TypedDict):
    url: str
    launcher: str


class Period(TypedDict):
    start: float
    status: Status


class Lane(TypedDict):
    thread: str
    periods: list[Period]


class Timeline(TypedDict):
    now: float
    lanes: list[Lane]
    usage: list[tuple[float, Usage]]


class Call(TypedDict):
    id: str
    name: str
    arguments: dict[str, Any]


class Image(TypedDict):
    """One that is sent has `data`, in base64. One in a history has `file`."""

    media_type: str
    data: NotRequired[str]
    file: NotRequired[str]


class Message(TypedDict, total=False):
    seq: Required[int]
    at: Required[float]
    role: Required[Literal["user", "assistant", "tool", "event", "summary"]]
    text: Required[str]
    id: str
    images: list[Image]
    calls: list[Call]
    thinking: str
    model: str
    usage: Usage
    call: str
    error: bool
    display: list[Any]
    file: str
    goes_on: bool
    tool: str
    arguments: dict[str, Any]
    source: Literal["subscription", "result", "child", "parent"]
    keep_from: int


class Piece(TypedDict):
    text: str


class View(TypedDict):
    view_type: str
    content: Any


Event = (
    tuple[Literal["message"], Message]
    | tuple[Literal["delta", "thinking"], Piece]
    | tuple[Literal["status"], Session]
    | tuple[Literal["prompt"], Prompt]
    | tuple[Literal["view"], View]
    | tuple[Literal["discard", "disconnected"], object]
)
"""A name and its data. `disconnected` is the client's own, and voids the pieces so far just as `discard` does."""
