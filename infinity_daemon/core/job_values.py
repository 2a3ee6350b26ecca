"""What a job is made of: a trigger, and the settings of its runs. All of these are stored."""

from typing import Literal, Self
from urllib.parse import urlsplit, urlunsplit

from pydantic import model_validator

from infinity_daemon.core.values import Text, Value

LONGEST_NOTES = 4_000
RunOutcome = Literal["done", "failed", "stopped"]
TroubleSource = Literal["setup", "trigger", "run"]
"""What of a job does not work: its file, folder or model; its check, watch or webhook; or its latest run."""


class Schedule(Value):
    """Times that recur: those of `cron` in a zone, or one every so many seconds."""

    cron: str = ""
    timezone: str = "UTC"
    every_seconds: float | None = None


class JobCheck(Value):
    """What a trigger looks at with no model. A run starts only when that has changed."""

    command: Text | None = None
    url: Text | None = None

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        return self

    @property
    def shown_url(self) -> str:
        """The URL without the parts that may hold a password or a token."""
        parts = urlsplit(self.url or "")
        return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


class Trigger(Value):
    """What starts a job's runs."""

    words: Text
    """The trigger as people are told it, such as "At 07:30 on Monday through Friday"."""
    schedule: Schedule | None = None
    check: JobCheck | None = None
    """With a check, the schedule is the check's, and is kept by whoever runs that and not by the thread."""
    address: tuple[str, ...] = ()
    """The names in the path of its URL on the callback server, if it has one."""


class JobSettings(Value):
    name: Text | None = None
    """The name under which a program keeps the job, such as its file's. None for a conversation's own job."""
    task: Text | None = None
    inherit: bool = False
    model: Text | None = None
    tools: tuple[Text, ...] | None = None
    """Patterns for all that a run may call, beside the tools that every run has. None leaves it the usual ones."""
    allow: tuple[Text, ...] = ()
    deny: tuple[Text, ...] = ()
    cost_per_day: float | None = None
    skills: tuple[Text, ...] = ()
    """The names of the skills that each run has loaded from its start."""

    @property
    def is_fresh(self) -> bool:
        """True if a run starts without the conversation."""
        return self.task is not None and not self.inherit


class JobSpec(Value):
    """What a tool's result carries to make a job of its subscription."""

    trigger: Trigger
    settings: JobSettings = JobSettings()


class OpenRun(Value):
    """What a job's thread knows of a run that is under way."""

    started: float
    cause: str
    mark: str | None = None
    """The `mark` of its event."""
    notes_version: int = 0
    """The version of the notes that the run has last seen."""
    report: str | None = None
    told: str = ""
    """What it has told the user."""


def job_id(call_id: str, settings: JobSettings) -> str:
    """Return the id by which people know a job."""
    return settings.name or call_id.removeprefix("call_")[:10]
