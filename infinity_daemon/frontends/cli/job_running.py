"""`follow_run`: what `infinity jobs run` does once the run has been started."""

import time
from contextlib import suppress

from infinity_daemon.client import Client
from infinity_daemon.client.asking import thread_in
from infinity_daemon.client.types import Job, Run, RunOutcome
from infinity_daemon.errors import NotFound, Unavailable
from infinity_daemon.frontends.cli.exits import Exit
from infinity_daemon.frontends.cli.follower import Follower
from infinity_daemon.frontends.cli.job_lines import describe_spending
from infinity_daemon.frontends.cli.terminal import Line, dim_line, error_line, stderr, stdout
from infinity_daemon.frontends.cli.transcript import notice_lines
from infinity_daemon.frontends.wording import duration

EXITS_BY_OUTCOME: dict[RunOutcome, Exit] = {"done": Exit.OK, "failed": Exit.FAILED, "stopped": Exit.STOPPED}
HANDOVER_SECONDS = 30
"""How long a run's thread may take to hear from its job's thread, or to be heard by it."""
POLL_SECONDS = 0.05


def follow_run(client: Client, job: Job, thread_id: str, *, as_json: bool) -> Exit:
    """Draw a run and ask its prompts, until it has ended or has to wait for long. Returns the exit code."""
    _wait_for_thread(client, thread_id)
    exit_code = Follower(client, thread_id, as_json=as_json, stays=False).follow(after=0)
    thread = thread_in(client.session(job["session_id"]), thread_id)
    run = _find_run(client, job["id"], thread_id, has_closed=thread is None or thread["status"] == "closed")
    if as_json:
        stdout.json(run)
    stderr.lines(_ending_lines(run))
    return EXITS_BY_OUTCOME.get(run["outcome"], exit_code)


def _wait_for_thread(client: Client, thread_id: str) -> None:
    deadline = time.monotonic() + HANDOVER_SECONDS
    while time.monotonic() < deadline:
        with suppress(NotFound):
            client.history(thread_id, limit=1)
            return
        time.sleep(POLL_SECONDS)
    raise Unavailable(f"The run {thread_id} is stored, and has yet to begin. `infinity doctor` may say why.")


def _find_run(client: Client, job_id: str, thread_id: str, *, has_closed: bool) -> Run:
    """Return a run. Its job notes its ending a moment after its thread has closed."""
    deadline = time.monotonic() + HANDOVER_SECONDS
    cursor = None
    while True:
        page = client.runs(job_id, cursor=cursor)
        run = next((run for run in page["runs"] if run["thread_id"] == thread_id), None)
        if run is None and page["next"] is None:
            raise NotFound(f"The job {job_id} no longer has the run {thread_id}.")
        if run is None:
            cursor = page["next"]
        elif run["ended"] is not None or not has_closed or time.monotonic() > deadline:
            return run
        else:
            time.sleep(POLL_SECONDS)


def _ending_lines(run: Run) -> list[Line]:
    lines = notice_lines("Told you", run["told"]) if run["told"] else []
    if run["outcome"] == "failed":
        lines.append(error_line(f"The run has failed. {run['summary']}"))
    elif run["outcome"] == "stopped":
        lines.append(["The run was stopped."])
    elif run["ended"] is not None:
        facts = [f"Done in {duration(run['ended'] - run['started'])}", describe_spending(run["usage"])]
        if not run["told"]:
            facts.append("with no notification")
        lines.append(dim_line(", ".join(filter(None, facts)) + "."))
    return lines
