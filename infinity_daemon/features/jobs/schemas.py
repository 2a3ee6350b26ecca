"""What `Jobs` takes and gives, in the library and over the API."""

from typing import Annotated, Any

from pydantic import Field

from infinity_daemon.core.job_status import JobState, Run
from infinity_daemon.core.job_values import LONGEST_NOTES
from infinity_daemon.core.values import Frozen, Text, Usage


class JobStatus(Frozen):
    id: str
    session_id: str
    task: str | None = None
    trigger: str = ""
    """The trigger in words."""
    status: JobState
    error: str | None = None
    next_run: float | None = None
    """The time of the next run, or of the next check."""
    last_check: float | None = None
    last_run: Run | None = None
    queued: int = 0
    failed: int = 0
    """The events whose runs have failed, and that are kept for a retry."""
    notes: str = ""
    url: str | None = None
    """A webhook's address."""
    details: str | None = None
    """What only the user is shown of its trigger, such as a webhook's secret."""
    file: str | None = None
    definition: dict[str, Any] = {}
    """The job as the keys of a file."""
    granted: tuple[str, ...] = ()
    """What the user has allowed for the job when a run asked."""
    since: float = 0
    runs: int = 0
    usage: Usage = Usage()
    cost_per_month: float | None = None


class JobList(Frozen):
    jobs: list[JobStatus]
    problems: list[str]
    next: str | None


class RunList(Frozen):
    runs: list[Run]
    next: str | None


class PageQuery(Frozen):
    limit: Annotated[int, Field(ge=1, le=1_000)] = 50
    cursor: Annotated[str, Field(max_length=200)] | None = None


class JobChanges(Frozen):
    """Changes to a job. What is left out stays, and an empty `model` or `timezone` goes back to the default."""

    task: Annotated[Text, Field(pattern=r"\S")] | None = None
    model: Text | None = None
    schedule: Text | None = None
    every: Text | None = None
    timezone: Text | None = None
    notes: Annotated[Text, Field(max_length=LONGEST_NOTES)] | None = None


class NewJob(Frozen):
    name: Text
    definition: dict[str, Any]
    """The keys of its file."""


class Saving(Frozen):
    name: Text
    task: Text | None = None
    """A file needs a task, so a job that has none must be given one."""
