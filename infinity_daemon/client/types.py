"""The socket API's JSON, as docs/api.md describes it. Times are Unix seconds.

tests/client/test_drift.py compares each field with the daemon's own schemas.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

Status = Literal["needs_input", "running", "waiting", "idle", "paused", "failed", "stopped", "closed"]
JobState = Literal["waiting", "running", "needs_input", "paused", "failing"]
RunOutcome = Literal["running", "done", "failed", "stopped"]
Selection = int | str | None
"""The answer to a prompt: the index of a choice, the text that it asks for, or None for the default."""


class Health(TypedDict):
    version: str


class Process(TypedDict):
    """A child process of the daemon, such as a tool server."""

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
    """The names of the key variables that the daemon has."""
    running_threads: int
    processes: list[Process]
    warnings: list[str]


class Models(TypedDict):
    default: str | None
    models: list[str]


class Skill(TypedDict):
    name: str
    description: str
    file: str


class SkillList(TypedDict):
    skills: list[Skill]
    shadowed: list[Skill]
    """Those that give way to a different skill of the same name."""
    problems: list[str]


class Usage(TypedDict):
    """Tokens and their cost in US dollars. The two cache counts are parts of `input_tokens`."""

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
    """One line of `infinity doctor`."""

    name: str
    ok: bool
    detail: str


class Wait(TypedDict):
    """One thing that a thread waits for."""

    kind: Literal["call", "sleep", "subscription", "child", "prompt", "timer", "provider"]
    id: str
    name: str | None
    until: float | None


class Backlog(TypedDict):
    """The events of one subscription that wait for a thread, or whose threads have failed."""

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
    reply: Literal["working", "waiting", "paused", "failed"] | None
    """How the reply that the thread owes is getting on, or None if it owes none."""
    unattended: bool
    """True if an event began its turn, and not a message from the user."""
    retry_at: float | None
    queued: list[str]


class Prompt(TypedDict):
    """An open question to the user."""

    id: str
    thread_id: str
    kind: Literal["choice", "approval", "oauth", "input"]
    text: str
    choices: list[str]
    default: int
    """The index of the choice that an answer of None stands for."""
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
    needs_user: bool
    forked_from: str | None


class SessionPage(TypedDict):
    sessions: list[Session]
    next: str | None


class Changes(TypedDict):
    """The sessions that have changed. With `reset`, some are missing, so all have to be listed afresh."""

    sessions: list[Session]
    deleted: list[str]
    reset: bool
    next: str


class Run(TypedDict):
    """One run of a job."""

    thread_id: str
    started: float
    ended: float | None
    cause: str
    outcome: RunOutcome
    summary: str
    """Its report, or else its last words, or why it failed."""
    told: str
    """What it has told the user."""
    usage: Usage


class RunPage(TypedDict):
    runs: list[Run]
    next: str | None


class Job(TypedDict):
    id: str
    session_id: str
    task: str | None
    trigger: str
    """The trigger in words."""
    status: JobState
    error: str | None
    next_run: float | None
    """The time of the next run, or of the next check."""
    last_check: float | None
    last_run: Run | None
    queued: int
    failed: int
    """How many events are kept for a retry, since their runs have failed."""
    notes: str
    url: str | None
    """A webhook's address."""
    details: str | None
    """What only the user is shown of its trigger, such as a webhook's secret."""
    file: str | None
    definition: dict[str, Any]
    """The job as the keys of a file."""
    granted: list[str]
    """What the user has allowed for the job when a run asked."""
    since: float
    runs: int
    usage: Usage
    cost_per_month: float | None


class JobPage(TypedDict):
    jobs: list[Job]
    problems: list[str]
    """A sentence for each job file that cannot be used."""
    next: str | None


class Console(TypedDict):
    """The web console's address with its token, and a private file that leads a browser there."""

    url: str
    public_url: str | None
    launcher: str


class Period(TypedDict):
    start: float
    status: Status


class Lane(TypedDict):
    """The statuses that one thread has had, each from its start until the next."""

    thread: str
    periods: list[Period]
    error: str | None


class Timeline(TypedDict):
    now: float
    lanes: list[Lane]
    usage: list[tuple[float, Usage]]


class Call(TypedDict):
    id: str
    name: str
    arguments: dict[str, Any]
    via: NotRequired[str]


class Image(TypedDict):
    """An image. It is sent with `data`, in base64, and a history has it with the name of its `file`."""

    media_type: str
    data: NotRequired[str]
    file: NotRequired[str]


class Message(TypedDict, total=False):
    """One message of a history. Its role says which of the optional fields it may have."""

    seq: Required[int]
    at: Required[float]
    role: Required[Literal["user", "assistant", "tool", "event", "summary"]]
    text: Required[str]
    id: str
    images: list[Image]
    calls: list[Call]
    thinking: str
    interrupted: bool
    model: str
    usage: Usage
    call: str
    error: bool
    display: list[Any]
    file: str
    goes_on: bool
    tool: str
    arguments: dict[str, Any]
    source: Literal["subscription", "result", "child", "parent", "notice"]
    thread: str
    keep_from: int


class MemoryEntry(TypedDict):
    """One thing that agents remember. One that was written by hand may have no date and no source."""

    text: str
    date: str | None
    source: str | None


class MemoryStatus(TypedDict):
    path: str
    index: str
    limit: int
    entries: list[MemoryEntry]
    files: list[str]
    problems: list[str]


What = Literal["added", "changed", "deleted", "moved"]


class FileChange(TypedDict):
    """What has become of one file. `gap` says why it cannot be undone."""

    path: str
    what: What
    origin: str | None
    threads: list[str]
    at: float
    action: str
    undone: bool
    doubtful: bool
    gap: str | None
    modes: str | None
    patch: str | None


class ChangeList(TypedDict):
    folder: str
    changes: list[FileChange]
    unwatched: list[str]
    kept_since: float | None
    next: int | None


class UndoneFile(TypedDict):
    """What an undo has done to one file, or with a `reason`, what it could not do."""

    path: str
    what: What
    origin: str | None
    merged: bool
    reason: str | None


class UndoResult(TypedDict):
    folder: str
    made: list[UndoneFile]
    conflicts: list[UndoneFile]
    uncovered: list[UndoneFile]


class JobNews(TypedDict):
    id: str
    runs: list[Run]
    has_more: bool


class Story(TypedDict):
    """What is new in one session."""

    session: Session
    reply: str
    notices: list[Message]
    jobs: list[JobNews]


class News(TypedDict):
    now: float
    stories: list[Story]
    has_more: bool


class ThreadInfo(TypedDict):
    id: str
    status: Status
    error: str | None
    purpose: str
    model: str


class Children(TypedDict):
    threads: list[ThreadInfo]
    next: int | None


class KeySet(TypedDict):
    variable: str
    resumed: list[str]
    is_also_in_shell: bool


class PairingCode(TypedDict):
    code: str
    expires: float


class Admitted(TypedDict):
    """Someone who may talk through a channel. One who is listed in the settings has not `paired`."""

    channel: str
    user: str
    name: str
    paired: float | None


class Piece(TypedDict):
    """The next piece of a reply, or of its reasoning."""

    text: str


class View(TypedDict):
    """Something that a tool shows while it works, such as its progress."""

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
"""An event's name and data. `disconnected` is the client's own, and voids the pieces so far as `discard` does."""
