"""`MovingTools`: `move_file` and `delete_file`. Both act on a link itself, and never on what it leads to."""

import errno
import os
import stat
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from infinity_daemon.tools.base import Approval, Arguments, Tool, ToolContext, ToolError
from infinity_daemon.tools.blocking import run_in_thread
from infinity_daemon.workspace.access import as_tool_errors
from infinity_daemon.workspace.approvals import stars_follow_guarded_path
from infinity_daemon.workspace.changes import disk
from infinity_daemon.workspace.changes.values import MAX_FILE_BYTES, TOO_LARGE, UNREADABLE, Change, Version
from infinity_daemon.workspace.file_tools import file_tool
from infinity_daemon.workspace.policy import APPROVED_PATH, APPROVED_TO, Boundary, PathJudge, Verdict, within
from infinity_daemon.workspace.work_folder import WorkFolder

MOVING_TOOLS = ("move_file", "delete_file")


class _Request(NamedTuple):
    """The real paths of a call, and what stands against it."""

    paths: list[str]
    objections: list[Verdict]


class MovingTools:
    def __init__(self, folder: WorkFolder) -> None:
        self._folder = folder

    def all(self) -> list[Tool]:
        return [self.move_file, self.delete_file]

    @file_tool(repeatable=False)
    async def move_file(
        self, call: ToolContext, path: str, to: str, approved_path: str = "", approved_to: str = ""
    ) -> str:
        """Move or rename. Makes missing folders, and never overwrites."""
        async with self._folder.changing() as boundary:
            with as_tool_errors(path):
                change = await run_in_thread(partial(self._plan_move, boundary, path, to, [approved_path, approved_to]))
                origin = change.origin or ""
                await self._folder.make(
                    call.thread_id, "move_file", boundary, change, partial(_move, origin, change.path)
                )
        return f"Moved {boundary.shown(origin)} to {boundary.shown(change.path)}."

    @file_tool(repeatable=False)
    async def delete_file(self, call: ToolContext, path: str, approved_path: str = "") -> str:
        """Delete a file or an empty folder."""
        async with self._folder.changing() as boundary:
            with as_tool_errors(path):
                real_path, found = await run_in_thread(partial(self._plan_deletion, boundary, path, approved_path))
                change = Change(real_path, found.version, None)
                delete = partial(disk.put, real_path, found, None, b"")
                await self._folder.make(call.thread_id, "delete_file", boundary, change, delete, [found.content])
        return f"Deleted {boundary.shown(real_path)}."

    def _plan_move(self, boundary: Boundary, path: str, to: str, approved: list[str]) -> Change:
        origin, destination = self._allowed_paths(boundary, {"path": path, "to": to}, approved)
        status = disk.status_of(origin)
        if status is None:
            raise FileNotFoundError
        if disk.status_of(destination):
            raise ToolError(f"{boundary.shown(destination)} exists, so nothing was moved. Give another whole path.")
        if within(destination, origin) or within(boundary.folder, origin):
            raise ToolError("That folder cannot be moved: it holds its destination, or is the session's own.")
        return Change(destination, None, Version.of(status), origin)

    def _plan_deletion(self, boundary: Boundary, path: str, approved_path: str) -> tuple[str, disk.Found]:
        (real_path,) = self._allowed_paths(boundary, {"path": path}, [approved_path])
        found = disk.read(real_path)
        if found is None:
            raise FileNotFoundError
        if real_path == boundary.folder:
            raise ToolError("That is the session's own folder.")
        return real_path, found

    def _allowed_paths(self, boundary: Boundary, args: Arguments, approved: list[str]) -> list[str]:
        if all(approved):
            return approved
        request = _judge(boundary, args, is_recording=self._folder.is_recording)
        if request.objections:
            raise ToolError(f"{_reason(request)} The user has not approved this call.")
        return request.paths


def _move(origin: str, destination: str) -> None:
    try:
        disk.move(origin, destination)
    except OSError as error:
        if error.errno == errno.EXDEV:
            raise ToolError("The two paths are on different file systems. Use the command mv.") from None
        raise


def moving_approval(boundary: Boundary, args: Arguments, *, is_recording: bool) -> Approval | None:
    """Return what to ask before a call of one of these tools. This blocks on files."""
    request = _judge(boundary, args, is_recording=is_recording)
    if not request.objections and APPROVED_PATH not in args and APPROVED_TO not in args:
        return None
    arguments = args | dict(zip((APPROVED_PATH, APPROVED_TO), request.paths, strict=False))
    approval = Approval(reason=_reason(request), arguments=arguments)
    if len(request.objections) != 1:  # A rule with stars could be meant for either path, so it must spell both out.
        return replace(approval, subject=" to ".join(request.paths), accepts_stars=lambda stars: not stars)
    verdict = request.objections[0]
    return replace(approval, subject=verdict.real_path, accepts_stars=partial(stars_follow_guarded_path, verdict))


def _reason(request: _Request) -> str:
    return " ".join(f"{verdict.real_path} {verdict.objection}." for verdict in request.objections)


def _judge(boundary: Boundary, args: Arguments, *, is_recording: bool) -> _Request:
    if any("\0" in args[name] or not args[name] for name in ("path", "to") if name in args):
        raise ToolError("A path cannot be empty, or have a NUL character in it.")
    judge = PathJudge(boundary, writing=True)
    if "to" in args:
        return _judge_move(judge, args["path"], args["to"])
    verdict = judge.judge(args["path"], follows_last_link=False)
    if verdict.objection is None and (loss := _why_lost_for_good(verdict.real_path, is_recording)):
        verdict = Verdict(verdict.real_path, f"could not be brought back, since {loss}")
    return _Request([verdict.real_path], [verdict] if verdict.objection else [])


def _judge_move(judge: PathJudge, path: str, to: str) -> _Request:
    if to.endswith("/"):
        to += os.path.basename(path.rstrip("/"))
    origin = judge.judge(path, follows_last_link=False)
    destination = judge.judge(to, follows_last_link=False)
    verdicts = [
        end if end.objection else judge.judge_below(origin.real_path, end.real_path) for end in (origin, destination)
    ]
    return _Request([origin.real_path, destination.real_path], [verdict for verdict in verdicts if verdict.objection])


def _why_lost_for_good(real_path: str, is_recording: bool) -> str | None:
    try:
        status = os.lstat(real_path)
    except OSError:
        return None  # The tool says what is wrong.
    if not is_recording:
        return "no record of changes is kept"
    if stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode):
        return None
    if not stat.S_ISREG(status.st_mode) or not os.access(real_path, os.R_OK):
        return UNREADABLE
    return TOO_LARGE if status.st_size > MAX_FILE_BYTES else None
