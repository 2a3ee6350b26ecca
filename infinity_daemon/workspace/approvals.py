"""`approval`: what the user is asked before a call of a workspace tool, and how far a rule's stars may reach."""

import os
from dataclasses import replace
from functools import partial

from infinity_daemon.tools.base import Approval, Arguments, Span
from infinity_daemon.workspace.command_paths import stars_stay_in_bounds
from infinity_daemon.workspace.commands import OUTSIDE_SANDBOX, RUNS_OUTSIDE
from infinity_daemon.workspace.policy import APPROVED_PATH, Boundary, PathJudge, Verdict
from infinity_daemon.workspace.removals import first_loss_by

READING_TOOLS = ("read_file", "list_files", "grep")
WRITING_TOOLS = ("write_file", "edit_file")


def approval(boundary: Boundary, tool: str, args: Arguments, *, sandboxed: bool) -> Approval | None:
    """Return what to ask before this call, or None if it needs no consent. This blocks on files."""
    if tool == "run_command" and args.get(OUTSIDE_SANDBOX):
        needed = approval(boundary, tool, {"command": args.get("command", "")}, sandboxed=False)
        return needed and replace(needed, reason=f"{RUNS_OUTSIDE} {needed.reason}".strip())
    if tool == "run_command":
        return _command_approval(boundary, str(args.get("command", "")), sandboxed)
    if tool in READING_TOOLS or tool in WRITING_TOOLS:
        return path_approval(boundary, args, writing=tool in WRITING_TOOLS)
    return None


def _command_approval(boundary: Boundary, command: str, sandboxed: bool) -> Approval | None:
    if sandboxed:
        # A sandbox always shows its own folder, so it cannot hide the credentials that this folder may lie among.
        _, objection = boundary.check(".", writing=False)
        if objection is None:
            return _loss_approval(boundary, command)
    accepts_stars = partial(stars_stay_in_bounds, boundary, command)
    return Approval(subject=command, is_command=True, accepts_stars=accepts_stars, folder=boundary.folder)


def _loss_approval(boundary: Boundary, command: str) -> Approval | None:
    loss = first_loss_by(command, boundary)
    if loss is None:
        return None
    path, gap = loss
    # The subject is not the command, or to allow this for the session would also let it run outside the sandbox.
    return Approval(subject=f"deleting {path}", reason=f"{path} could not be brought back, since {gap}.")


def path_approval(boundary: Boundary, args: Arguments, *, writing: bool) -> Approval | None:
    """Return what to ask before a call uses the file or folder in its argument `path`."""
    path = str(args.get("path", "."))
    try:
        verdict = PathJudge(boundary, writing=writing).judge(path)
    except ValueError:
        verdict = Verdict(path)  # The tool refuses such a path, and says why.
    if verdict.objection is None and APPROVED_PATH not in args:
        return None
    reason = ""
    if verdict.objection:
        reason = f"{verdict.real_path} {verdict.objection}."
    return Approval(
        subject=verdict.real_path,
        reason=reason,
        arguments=args | {APPROVED_PATH: verdict.real_path},
        accepts_stars=partial(stars_follow_guarded_path, verdict),
    )


def spellings_of(boundary: Boundary, path: str) -> list[str]:
    """Return a path as given and as it really is, each both whole and from the folder. This blocks on files."""
    given = os.path.normpath(os.path.join(boundary.folder, os.path.expanduser(path.replace("\0", ""))))
    whole_paths = [given, os.path.realpath(given)]
    spellings = [*whole_paths, *(os.path.relpath(whole, boundary.folder) for whole in whole_paths)]
    return spellings + [f"{spelling}/" for spelling in spellings]  # A rule for what is in a folder covers the folder.


def stars_follow_guarded_path(verdict: Verdict, stars: list[Span]) -> bool:
    """Return whether a rule spells out the guarded path: `~/.ssh/*` does, and `~/*` does not."""
    guarded_length = len(verdict.guarded_path or "")
    return all(star.start >= guarded_length for star in stars)
