"""Jobs and their runs as lines: `job_list`, `job_overview` and `run_table`."""

import shlex

from infinity_daemon.client.types import Job, JobPage, JobState, Run, RunOutcome, Usage
from infinity_daemon.frontends.cli.layout import Field, Row, field_lines, table, tall_field
from infinity_daemon.frontends.cli.session_lines import describe_usage
from infinity_daemon.frontends.cli.terminal import Line, Span, Style, clip, dim_line, split_lines, warning_line
from infinity_daemon.frontends.wording import count, dollars, duration, local_time, short_path

STATE_STYLES: dict[JobState, Style] = {
    "waiting": "cyan",
    "running": "green",
    "needs_input": "yellow",
    "paused": "yellow",
    "failing": "red",
}
OUTCOME_STYLES: dict[RunOutcome, Style] = {"running": "green", "done": "", "failed": "red", "stopped": "dim"}
RUN_HEADINGS = ("STARTED", "THREAD", "CAUSE", "OUTCOME", "TOOK", "COST", "SUMMARY")
SPARE_RUN_HEADINGS = ("TOOK", "THREAD")
INDENT = "  "
NO_TASK = "(Its runs take their task from the conversation.)"


def how_to_make_lines(jobs_folder: str) -> list[Line]:
    return [
        ["No jobs yet. There are three ways to make one:"],
        [INDENT, 'infinity run "Brief me at 07:30 on weekdays on what changed here"'],
        [INDENT, "infinity jobs edit NAME"],
        [INDENT, f"put a file NAME.toml into {short_path(jobs_folder)}"],
    ]


def job_list(page: JobPage, now: float, width: int) -> list[Line]:
    """Return a paragraph for each job, and then the problems with job files."""
    paragraphs = [job_summary(job, now, width) for job in page["jobs"]]
    if page["problems"]:
        paragraphs.append([warning_line(problem) for problem in page["problems"]])
    return [line for paragraph in paragraphs for line in [[], *paragraph]][1:]


def job_summary(job: Job, now: float, width: int) -> list[Line]:
    """Return a few lines on a job. Its trigger is never clipped, since a slip in that has to be seen."""
    lines: list[Line] = [[(job["id"], "bold"), "  ", _state_span(job), "  ", job["trigger"]]]
    lines.append([INDENT, clip(job["task"] or NO_TASK, width - len(INDENT))])
    facts = [_describe_next(job, now), _describe_last_run(job, now), _describe_cost(job)]
    lines.append(dim_line(INDENT + "; ".join(filter(None, facts))))
    if backlog := _describe_backlog(job):
        lines.append([INDENT, (backlog, "yellow")])
    if job["error"]:
        lines += [[INDENT, (line, "red")] for line in split_lines(job["error"])]
    if job["status"] == "needs_input":
        lines.append([INDENT, (_how_to_answer(job), "yellow")])
    return lines


def job_overview(job: Job, now: float) -> list[Line]:
    """Return all that is known of a job, with nothing clipped."""
    definition = job["definition"]
    fields: list[Field] = [("Job", [(job["id"], "bold")]), ("Status", [_state_span(job)])]
    fields += _text_field("Error", job["error"], "red")
    if job["status"] == "needs_input":
        fields += _text_field("Prompt", _how_to_answer(job), "yellow")
    fields += _text_field("Trigger", job["trigger"])
    for target in definition.get("check", {}).values():  # The trigger has only the start of a long one.
        if target not in job["trigger"]:
            fields += _text_field("Check", target)
    if job["url"] and job["url"] not in (job["details"] or ""):
        fields += _text_field("URL", job["url"])
    fields += _text_field("Details", job["details"])
    fields += _time_field("Next check" if _has_check(job) else "Next run", job["next_run"], now)
    fields += _time_field("Last check", job["last_check"], now)
    fields += _text_field("Events", _describe_backlog(job), "yellow")
    fields += _text_field("Task", job["task"] or NO_TASK)
    fields += _text_field("Notes", job["notes"])
    fields += _text_field("Folder", short_path(definition.get("folder", "")))
    fields += _text_field("Model", definition.get("model"))
    if "tools" in definition:
        fields += _text_field("Tools", ", ".join(definition["tools"]) or "only those that every run has")
    fields += _text_field("Skills", ", ".join(definition.get("skills", ())))
    fields += _text_field("Allow", "\n".join(definition.get("allow", ())))
    fields += _text_field("Granted", "\n".join(job["granted"]))
    fields += _text_field("Deny", "\n".join(definition.get("deny", ())))
    if "cost_per_day" in definition:
        fields += _text_field("Budget", f"{dollars(definition['cost_per_day'])} a day")
    fields += _text_field("File", short_path(job["file"] or ""))
    fields += _text_field("Session", job["session_id"])
    if job["last_run"]:
        fields += _run_fields(job["last_run"], now)
        fields += _text_field("Usage", f"{count(job['runs'], 'run')}, {describe_usage(job['usage'])}")
    if job["cost_per_month"]:
        fields += _text_field("A month", f"about {dollars(job['cost_per_month'])}")
    return field_lines(fields)


def run_table(runs: list[Run], now: float, width: int | None) -> list[Line]:
    return table(RUN_HEADINGS, [_run_row(run, now) for run in runs], width, SPARE_RUN_HEADINGS)


def run_details(run: Run, now: float) -> list[Line]:
    """Return all that is known of a run, with nothing clipped."""
    return field_lines([*_run_fields(run, now, "Run"), *_text_field("Usage", describe_usage(run["usage"]))])


def describe_spending(usage: Usage) -> str:
    """Return a cost, or the tokens if the model has no price. It is empty if nothing was used."""
    if usage["cost"]:
        return dollars(usage["cost"])
    tokens = usage["input_tokens"] + usage["output_tokens"]
    return count(tokens, "token") if tokens else ""


def job_command(verb: str, job_id: str) -> str:
    """Return a command that can be pasted into a shell, whatever the job's name."""
    return f"infinity jobs {verb} {shlex.quote(job_id)}"


def _state_span(job: Job) -> Span:
    return job["status"], STATE_STYLES.get(job["status"], "")


def _outcome_span(run: Run) -> Span:
    return run["outcome"], OUTCOME_STYLES.get(run["outcome"], "")


def _has_check(job: Job) -> bool:
    return "check" in job["definition"]


def _how_to_answer(job: Job) -> str:
    return f"A run waits for you: `infinity answer {job['session_id']}`"


def _describe_next(job: Job, now: float) -> str:
    if job["next_run"] is None:
        return ""
    what = "check" if _has_check(job) else "run"
    return f"next {what} {_from_now(job['next_run'], now)}"


def _describe_last_run(job: Job, now: float) -> str:
    run = job["last_run"]
    if run is None:
        return "no run yet"
    return f"last run {duration(now - run['started'])} ago, {run['outcome']}"


def _describe_cost(job: Job) -> str:
    spent = describe_spending(job["usage"])
    if not spent:
        return ""
    if job["cost_per_month"]:
        return f"{spent} so far, {dollars(job['cost_per_month'])} a month"
    return f"{spent} so far"


def _describe_backlog(job: Job) -> str:
    parts = []
    if job["queued"]:
        parts.append(f"{count(job['queued'], 'event')} queued")
    if job["failed"]:
        parts.append(f"{count(job['failed'], 'event')} failed: `{job_command('retry', job['id'])}`")
    return "; ".join(parts)


def _from_now(at: float, now: float) -> str:
    return f"in {duration(at - now)}" if at > now else "is due"


def _text_field(name: str, text: str | None, style: Style = "") -> list[Field]:
    """Return a field with all the lines of a text, or none if that is empty."""
    if not text:
        return []
    return tall_field(name, ([(line, style)] for line in split_lines(text)))


def _time_field(name: str, at: float | None, now: float) -> list[Field]:
    if at is None:
        return []
    distance = f"in {duration(at - now)}" if at > now else f"{duration(now - at)} ago"
    return [(name, [local_time(at, now), (f" ({distance})", "dim")])]


def _run_fields(run: Run, now: float, name: str = "Last run") -> list[Field]:
    headline: Line = [local_time(run["started"], now), "  ", _outcome_span(run), "  ", (run["thread_id"], "dim")]
    return [
        (name, headline),
        *_text_field("Cause", run["cause"]),
        *_text_field("Summary", run["summary"]),
        *_text_field("Told you", run["told"]),
    ]


def _run_row(run: Run, now: float) -> Row:
    summary = run["summary"]
    if run["told"] and run["outcome"] != "failed":
        summary = f"Told you: {run['told']}"
    return [
        (local_time(run["started"], now), ""),
        (run["thread_id"], "dim"),
        (run["cause"], ""),
        _outcome_span(run),
        (duration((run["ended"] or now) - run["started"]), "dim"),
        (describe_spending(run["usage"]), ""),
        (summary, ""),
    ]
