"""`JobDefinition`: a job as its file, or a program, gives it."""

import os
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from infinity_daemon.core import schedules
from infinity_daemon.core.job_status import JobView
from infinity_daemon.core.job_values import JobCheck, JobSettings, Trigger
from infinity_daemon.errors import BadInput
from infinity_daemon.tools.jobs import schedule_of, timed_trigger
from infinity_daemon.tools.permissions import Permissions
from infinity_daemon.user_files.toml import Section, Url

LONGEST_TASK = 50_000
TRIGGER_KEYS = ("schedule", "every", "watch", "webhook")
WATCH_TOOL = "watch_files"
WEBHOOK_TOOL = "create_webhook"


def _passing(check: Any) -> AfterValidator:
    """Return a validator that keeps a value as it is, once a function has taken it without BadInput."""

    def validate(value: Any) -> Any:
        try:
            check(value)
        except BadInput as error:
            raise ValueError(str(error).removesuffix(".")) from None
        return value

    return AfterValidator(validate)


def _check_folder(folder: str) -> None:
    if "\0" in folder or not os.path.isabs(os.path.expanduser(folder)):
        raise BadInput("give its whole path, which starts with / or ~/")


def _number_as_text(value: object) -> object:
    """Let a bare number reach the check that asks for its unit."""
    return str(value) if isinstance(value, int | float) else value


def _as_table(key: str, shorthand: type) -> BeforeValidator:
    """Return a validator that takes a plain value for a table with that one key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, shorthand) else value)


Filled = Annotated[str, Field(min_length=1)]
Rules = Annotated[tuple[str, ...], _passing(Permissions)]


class CheckTable(Section):
    command: Filled | None = None
    url: Url | None = None

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('give either a command or a URL, as in check = { url = "https://example.com" }')
        return self


class WatchTable(Section):
    path: Filled
    glob: str | None = None
    ignore: tuple[str, ...] = ()
    changes: tuple[Literal["added", "changed", "deleted"], ...] = ()


class WebhookTable(Section):
    enabled: bool = True
    signed: bool = False
    secret_name: Annotated[str, Field(pattern="^[A-Za-z0-9_]{1,30}$")] | None = None


class ToolCall(NamedTuple):
    tool: str
    arguments: dict[str, Any]


class JobDefinition(Section):
    task: Annotated[str, Field(min_length=1, max_length=LONGEST_TASK)]
    folder: Annotated[str, _passing(_check_folder)]
    schedule: Annotated[str, _passing(lambda cron: schedules.cron_schedule(cron, "UTC"))] | None = None
    every: Annotated[str, BeforeValidator(_number_as_text), _passing(schedules.interval_schedule)] | None = None
    watch: Annotated[WatchTable, _as_table("path", str)] | None = None
    webhook: Annotated[WebhookTable, _as_table("enabled", bool)] | None = None
    timezone: Annotated[str, _passing(schedules.find_zone)] | None = None
    check: CheckTable | None = None
    model: Filled | None = None
    inherit: bool = False
    tools: tuple[Filled, ...] | None = None
    skills: tuple[Filled, ...] = ()
    allow: Rules = ()
    deny: Rules = ()
    cost_per_day: Annotated[float, Field(gt=0, strict=True)] | None = None

    @model_validator(mode="after")
    def _has_one_trigger(self) -> Self:
        given = [key for key in TRIGGER_KEYS if getattr(self, key) not in (None, WebhookTable(enabled=False))]
        if not given:
            raise ValueError('it has no trigger. Add one of schedule, every, watch and webhook, such as every = "1h"')
        if len(given) > 1:
            raise ValueError(f"it has {' and '.join(given)}, and a job has one trigger. Remove all but one")
        if self.check and not (self.schedule or self.every):
            raise ValueError("check needs schedule or every, to say when to look")
        return self

    @property
    def real_folder(self) -> str:
        return os.path.realpath(os.path.expanduser(self.folder))

    @property
    def watched_path(self) -> str | None:
        if self.watch is None:
            return None
        return os.path.join(self.real_folder, os.path.expanduser(self.watch.path))

    def settings(self, name: str) -> JobSettings:
        fields = self.model_dump(include=JobSettings.model_fields.keys() - {"name"})
        return JobSettings(name=name, **fields)

    def trigger(self, timezone: str) -> Trigger | ToolCall:
        """Return the trigger if that is the clock, and otherwise the call that makes it. `timezone` is the user's."""
        if self.watch:
            arguments = self.watch.model_dump(mode="json", exclude_defaults=True)
            return ToolCall(WATCH_TOOL, arguments | {"path": self.watched_path})
        if self.webhook and self.webhook.enabled:
            return ToolCall(WEBHOOK_TOOL, self.webhook.model_dump(exclude_defaults=True))
        check = JobCheck(**self.check.model_dump()) if self.check else None
        return timed_trigger(schedule_of(self.schedule, self.every, self.timezone or timezone), check)


def definition_of(job: JobView, folder: str) -> dict[str, Any]:
    """Return a job as the keys of a file, as far as it has them."""
    settings = job.settings.model_dump(mode="json", exclude={"name"})
    keys = {"task": settings.pop("task", None), "folder": folder, **_trigger_keys(job), **settings}
    return {key: value for key, value in keys.items() if value is not None}


def _trigger_keys(job: JobView) -> dict[str, Any]:
    if job.trigger and job.trigger.schedule:
        schedule = job.trigger.schedule
        keys: dict[str, Any] = {"schedule": schedule.cron, "timezone": schedule.timezone}
        if schedule.every_seconds:
            keys = {"every": schedules.interval_text(schedule.every_seconds)}
        return keys | {"check": job.trigger.check and job.trigger.check.model_dump()}
    if job.tool == WATCH_TOOL:
        watch = {key: value for key, value in job.arguments.items() if key in WatchTable.model_fields}
        return {"watch": watch if len(watch) > 1 else watch.get("path")}
    if job.tool == WEBHOOK_TOOL:
        webhook = {key: value for key, value in job.arguments.items() if key in WebhookTable.model_fields and value}
        return {"webhook": webhook or True}
    return {}
