"""`edit_job_file`: opens a job's file, or the draft of a new one, in the user's editor."""

import json
import os
from pathlib import Path

from infinity_daemon.client import Client
from infinity_daemon.frontends.cli.editor import open_editor
from infinity_daemon.frontends.cli.finding import current_folder
from infinity_daemon.frontends.wording import short_path

DRAFT = """\
# What each run must do. A run starts fresh, with this task, the job's notes and its last few runs.
task = \"\"\"
\"\"\"
folder = {folder}

# Keep one trigger.
schedule = "0 9 * * *"    # minute hour day month weekday
# every = "1h"
# watch = "inbox"
# webhook = true

# With schedule or every: run only when this has changed, and cost nothing until then.
# check = {{ url = "https://example.com/feed.xml" }}
# check = {{ command = "git ls-remote origin main" }}

# model = "provider/model"
# allow = ["run_command(git log*)"]
# cost_per_day = 1
"""


def edit_job_file(path: str) -> bool:
    """Let the user edit a file, which may be new. Returns False if they have left a new one's draft as it was."""
    if os.path.lexists(path):
        _open_editor(path)
        return True
    # The daemon reads no file whose name starts with a dot.
    draft = Path(path).with_name(f".{Path(path).name}")
    untouched = DRAFT.format(folder=json.dumps(short_path(current_folder()), ensure_ascii=False))
    untouched_bytes = untouched.encode(errors="replace")
    draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not draft.exists():  # One that an editor's crash has left may hold the user's work.
        draft.write_bytes(untouched_bytes)
    _open_editor(str(draft))
    if draft.read_bytes() == untouched_bytes:
        draft.unlink()
        return False
    draft.rename(path)
    return True


def problem_with(client: Client, path: str) -> str | None:
    """Return why the daemon cannot use a job's file as that is now, if it cannot."""
    problems = client.jobs(limit=1)["problems"]
    starts = tuple(path + separator for separator in " :,")
    return next((problem for problem in problems if problem.startswith(starts)), None)


def _open_editor(path: str) -> None:
    open_editor(path, f"The job's file is {path}.")
