"""`infinity jobs`, and its commands, which read and steer jobs."""

import os
import time

import click
from click.shell_completion import CompletionItem

from infinity_daemon.client import Client
from infinity_daemon.client.types import Job, JobPage
from infinity_daemon.errors import BadInput, InfinityError, NotFound
from infinity_daemon.frontends.cli.commands.options import COMPLETION_SECONDS, TITLE_WIDTH, json_option, yes_option
from infinity_daemon.frontends.cli.connecting import connect_or_start
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.finding import find_job
from infinity_daemon.frontends.cli.job_editing import edit_job_file, problem_with
from infinity_daemon.frontends.cli.job_lines import (
    how_to_make_lines,
    job_command,
    job_list,
    job_overview,
    job_summary,
    run_details,
    run_table,
)
from infinity_daemon.frontends.cli.job_running import follow_run
from infinity_daemon.frontends.cli.keyboard import confirm
from infinity_daemon.frontends.cli.terminal import PIPE_WIDTH, clip, dim_line, stderr, stdout, warn
from infinity_daemon.frontends.cli.text_input import typed_text
from infinity_daemon.frontends.wording import count, short_path
from infinity_daemon.paths import Paths

COMPLETED_JOBS = 200


def complete_job(context: click.Context, parameter: click.Parameter, start: str) -> list[CompletionItem]:
    """Return the shell's completions of a job's id. There are none if the daemon does not answer."""
    try:
        page = Client(timeout_seconds=COMPLETION_SECONDS).jobs(COMPLETED_JOBS)
    except InfinityError:
        return []
    return [
        CompletionItem(job["id"], help=clip(job["trigger"], TITLE_WIDTH))
        for job in page["jobs"]
        if job["id"].startswith(start)
    ]


job_argument = click.argument("name", metavar="JOB", shell_complete=complete_job)
jobs_argument = click.argument("names", metavar="JOB...", nargs=-1, required=True, shell_complete=complete_job)
limit_option = click.option("--limit", "-n", type=click.IntRange(1, 1000), metavar="N", help="List N.  [default: 50]")


@click.group(invoke_without_command=True)
@limit_option
@click.option("--all", "-a", "list_all", is_flag=True, help="List every job.")
@json_option
@click.pass_context
def jobs(context: click.Context, limit: int | None, list_all: bool, as_json: bool) -> None:
    """List standing jobs, and read or steer them.

    A job is a task with a trigger. Ask for one in a conversation, or write one with `infinity jobs edit NAME`.
    """
    if context.invoked_subcommand is not None:
        if limit or list_all or as_json:
            raise click.UsageError(f"Put the options after `{context.invoked_subcommand}`.")
        return
    client = Client()
    page = client.jobs(limit)
    if list_all and page["next"]:
        page = JobPage(jobs=list(client.all_jobs()), problems=page["problems"], next=None)
    if as_json:
        stdout.json(page)
    elif page["jobs"] or page["problems"]:
        stdout.lines(job_list(page, time.time(), _width()))
        if page["next"]:
            stderr.line(("There are more jobs. `infinity jobs --all` lists them too.", "dim"))
    else:
        stderr.lines(how_to_make_lines(Paths.find().jobs))


# Reading


@jobs.command()
@job_argument
@json_option
def show(name: str, as_json: bool) -> None:
    """Print a job's task, notes, settings and last run."""
    client = Client()
    job = find_job(client, name)
    if as_json:
        stdout.json(job)
        return
    stdout.lines(job_overview(job, time.time()))
    _warn_of_broken_file(client, job)


@jobs.command()
@job_argument
@limit_option
@click.option("--all", "-a", "list_all", is_flag=True, help="List every run.")
@click.option("--full", is_flag=True, help="Print whole summaries and notifications.")
@json_option
def runs(name: str, limit: int | None, list_all: bool, full: bool, as_json: bool) -> None:
    """List a job's runs, newest first.

    `infinity show THREAD` prints all that one of them did.
    """
    client = Client()
    try:
        job_id = find_job(client, name)["id"]
    except NotFound:
        job_id = name  # A job that has been removed still has its runs.
    page = client.runs(job_id, limit)
    while list_all and page["next"]:
        older = client.runs(job_id, 1_000, page["next"])
        page["runs"] += older["runs"]
        page["next"] = older["next"]

    now = time.time()
    if as_json:
        stdout.json(page)
        return
    if not page["runs"]:
        stderr.line((f"No run yet. `{job_command('run', job_id)}` starts one now.", "dim"))
    elif full:
        stdout.lines([line for run in page["runs"] for line in [[], *run_details(run, now)]][1:])
    else:
        stdout.lines(run_table(page["runs"], now, stdout.terminal_width))
    if page["next"]:
        stderr.line(("There are older runs. --all lists them too.", "dim"))


# Steering


@jobs.command()
@job_argument
@click.option("--detach", "-d", is_flag=True, help="Print the run's thread and leave.")
@json_option
def run(name: str, detach: bool, as_json: bool) -> Exit:
    """Run a job now, even if it is paused, and watch.

    Starts the daemon if need be. The exit codes are those of `infinity run`.
    """
    client = connect_or_start()
    before = find_job(client, name)
    _warn_of_broken_file(client, before)
    job = client.run_job(before["id"])
    started = job["last_run"]
    if started is None or (before["last_run"] and before["last_run"]["thread_id"] == started["thread_id"]):
        raise InfinityError("The run is stored, and no node has taken it yet. `infinity doctor` may say why.")
    if not detach:
        return follow_run(client, job, started["thread_id"], as_json=as_json)
    if as_json:
        stdout.json(started)
    else:
        stdout.line(started["thread_id"])
    return Exit.OK


@jobs.command()
@jobs_argument
@json_option
def retry(names: tuple[str, ...], as_json: bool) -> None:
    """Run again the events whose runs have failed."""
    client = Client()
    found = _find_each(client, names)
    for job in found:
        client.retry_job(job["id"])
        if as_json:
            continue
        if not job["failed"]:
            stderr.line(f"{job['id']} has no failed events.")
        elif job["status"] == "paused":
            stderr.line(f"Queued {count(job['failed'], 'failed event')} of {job['id']}, which is paused.")
        else:
            stderr.line(f"Running {count(job['failed'], 'failed event')} of {job['id']} again.")
    if as_json:
        stdout.json({"retried": [job["id"] for job in found if job["failed"]]})


@jobs.command()
@jobs_argument
@json_option
def revoke(names: tuple[str, ...], as_json: bool) -> None:
    """Take back what you have allowed "for this job"."""
    client = Client()
    found = _find_each(client, names)
    for job in found:
        client.revoke_job(job["id"])
        if not as_json:
            stderr.line(f"Revoked {count(len(job['granted']), 'grant')} of {job['id']}.")
    if as_json:
        stdout.json({"revoked": [job["id"] for job in found]})


@jobs.command()
@jobs_argument
@json_option
def pause(names: tuple[str, ...], as_json: bool) -> None:
    """Start no more runs until `resume`.

    Events are kept, and times that pass are skipped. A run that is under way goes on.
    """
    client = Client()
    found = _find_each(client, names)
    for job in found:
        client.pause_job(job["id"])
        if not as_json:
            stderr.line(f"Paused {job['id']}.")
    if as_json:
        stdout.json({"paused": [job["id"] for job in found]})


@jobs.command()
@jobs_argument
@json_option
def resume(names: tuple[str, ...], as_json: bool) -> None:
    """Let paused jobs go on."""
    client = Client()
    found = _find_each(client, names)
    for job in found:
        resumed = client.resume_job(job["id"])
        if not as_json:
            stderr.lines(job_summary(resumed, time.time(), _width()))
    if as_json:
        stdout.json({"resumed": [job["id"] for job in found]})


# Changing


@jobs.command()
@job_argument
@click.option("--task", metavar="TEXT", help="What each run must do.")
@click.option("--every", metavar="INTERVAL", help="Run this often, such as 10m, 2h or 1d.")
@click.option("--schedule", metavar="CRON", help='Run at these times, such as "30 7 * * 1-5".')
@click.option("--timezone", metavar="ZONE", help="The schedule's zone, such as Europe/Paris.")
@click.option("--model", "-m", metavar="PROVIDER/MODEL", help='The model of its runs. "" means the default.')
@click.option("--notes", metavar="TEXT", help="Replace its notes.")
@json_option
def edit(name: str, as_json: bool, **options: str | None) -> None:
    """Change a job, or write a new one.

    With no option, opens the job's file in $VISUAL or $EDITOR. Starts the daemon if need be.
    """
    changes = {key: typed_text(value) for key, value in options.items() if value is not None}
    if not changes.get("task", "unchanged").strip():
        raise click.UsageError("--task cannot be empty.")
    client = connect_or_start()
    if changes:
        job_id = find_job(client, name)["id"]
        _print_changed(client.change_job(job_id, **changes), as_json)
    else:
        _print_changed(_edit_in_editor(client, name), as_json)


@jobs.command()
@job_argument
@click.argument("new_name", metavar="NAME")
@click.option("--task", metavar="TEXT", help="Its task. Needed if its runs take theirs from the conversation.")
@json_option
def save(name: str, new_name: str, task: str | None, as_json: bool) -> None:
    """Write a conversation's job as the file NAME.toml.

    It keeps its notes, runs and address, and NAME becomes its id.
    """
    client = Client()
    file_name = typed_text(new_name).removesuffix(".toml")
    job = client.save_job(find_job(client, name)["id"], file_name, task and typed_text(task))
    if not as_json:
        stderr.line(f"Wrote {short_path(job['file'] or '')}.")
    _print_changed(job, as_json)


@jobs.command()
@jobs_argument
@yes_option
@json_option
def rm(names: tuple[str, ...], yes: bool, as_json: bool) -> Exit:
    """Stop jobs and their runs for good.

    A job's file gets .removed after its name. To rename it back brings the job back, with its notes and runs.
    """
    client = Client()
    found = _find_each(client, names)
    question = [f"{job['id']}  {clip(job['task'] or job['trigger'], TITLE_WIDTH)}" for job in found]
    question.append(f"Remove {count(len(found), 'job')}?")
    if not yes and not confirm("\n".join(question), "Add --yes to remove without asking."):
        stderr.line("Nothing was removed.")
        return Exit.ERROR
    for job in found:
        client.remove_job(job["id"])
        if as_json:
            continue
        if job["file"]:
            stderr.line(f"Removed {job['id']}. Its file is now {short_path(job['file'])}.removed.")
        else:
            stderr.line(f"Removed {job['id']}.")
    if as_json:
        stdout.json({"removed": [job["id"] for job in found]})
    return Exit.OK


def _edit_in_editor(client: Client, name: str) -> Job:
    """Return the job once the daemon has read the edit. Raises BadInput if it cannot use that."""
    path = _file_of(client, name)
    if not edit_job_file(path):
        raise BadInput(f"There is no job {name}, and none was made, since the draft was left as it was.")
    job_id = os.path.basename(path).removesuffix(".toml")
    if problem := problem_with(client, path):
        raise BadInput(f"{problem} `{job_command('edit', job_id)}` opens it again.")
    return client.job(job_id)


def _file_of(client: Client, name: str) -> str:
    """Return the path of a job's file, or of the one that a new job of that name would have."""
    try:
        job = find_job(client, name)
    except NotFound:
        if not name or name.startswith((".", "#")) or "/" in name:
            raise BadInput("Give a job's name, with no slash, and no dot or # at its start.") from None
        return os.path.join(Paths.find().jobs, f"{typed_text(name).removesuffix('.toml')}.toml")
    if job["file"] is None:
        raise BadInput(
            f"The job {job['id']} has no file here. Change it with options such as --task and --every, "
            f"or give it a file with `{job_command('save', job['id'])} NAME`."
        )
    return job["file"]


def _print_changed(job: Job, as_json: bool) -> None:
    if as_json:
        stdout.json(job)
    else:
        stdout.lines(job_summary(job, time.time(), _width()))
        if job["last_run"] is None:
            stderr.line(*dim_line(f"`{job_command('run', job['id'])}` tries it now."))


def _warn_of_broken_file(client: Client, job: Job) -> None:
    if job["file"] and (problem := problem_with(client, job["file"])):
        warn(f"{problem} Its last good version is in use.")


def _find_each(client: Client, names: tuple[str, ...]) -> list[Job]:
    """Return each job once. All are found before any is changed, so that a wrong name changes nothing."""
    found = [find_job(client, name) for name in names]
    return list({job["id"]: job for job in found}.values())


def _width() -> int:
    return stdout.terminal_width or PIPE_WIDTH
