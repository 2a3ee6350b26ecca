"""`watch_files`: a subscription to the changes in a folder or a file.

A watch that has begun ends only when it is cancelled. While it cannot work it keeps trying, and reports an incident.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from dataclasses import dataclass, field

from infinity_daemon.core.ids import session_of
from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.job_values import Trigger
from infinity_daemon.errors import InfinityError
from infinity_daemon.features.watches.events import CHANGE_KINDS, describe_changes
from infinity_daemon.features.watches.hints import FileHints
from infinity_daemon.features.watches.monitor import Monitor
from infinity_daemon.features.watches.snapshot import Changes, Scanner
from infinity_daemon.features.watches.state import WatchState, WatchStates
from infinity_daemon.system.base import System
from infinity_daemon.system.job_handle import JobHandle
from infinity_daemon.tools.base import Approval, Arguments, StreamEvent, StreamTool, ToolContext, ToolError, new_id
from infinity_daemon.tools.jobs import JOB_PARAMETERS, JobDesk, JobTool
from infinity_daemon.workspace.approvals import path_approval
from infinity_daemon.workspace.own_changes import OwnChanges
from infinity_daemon.workspace.policy import APPROVED_PATH, Boundary

logger = logging.getLogger(__name__)
GRACE_SECONDS = 10
"""How long trouble must last to be an incident. A deploy or a sync may take a folder away for a moment."""


@dataclass(frozen=True, slots=True)
class WatchServices:
    """What all watches of a daemon share."""

    states: WatchStates
    system: System
    desk: JobDesk
    hints: FileHints = field(default_factory=FileHints)


class WatchFiles(JobTool, StreamTool):
    """The tool, for one session's folder."""

    name = "watch_files"
    description = (
        "Make a job that runs when files change. A new child thread handles each burst of changes. "
        "Your own edits, version control, dependencies and temporary files are left out."
    )
    parameters = {
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "A folder, watched with all below it, or one file."},
            "glob": {"type": "string", "description": "Only files that match, such as *.pdf, or /*.pdf for the top."},
            "ignore": {"type": "array", "items": {"type": "string"}, "description": "Patterns as in .gitignore."},
            "changes": {
                "type": "array",
                "items": {"enum": CHANGE_KINDS},
                "minItems": 1,
                "description": "All by default.",
            },
            **JOB_PARAMETERS,
        },
        "required": ["path"],
        "additionalProperties": False,
    }
    associative = False

    def __init__(self, boundary: Boundary, services: WatchServices, own_changes: OwnChanges) -> None:
        super().__init__(services.desk)
        self._boundary = boundary
        self._services = services
        self._own_changes = own_changes

    def trigger_of(self, args: Arguments, thread_id: str, call_id: str) -> Trigger:
        happening = f"are {' or '.join(args['changes'])}" if args.get("changes") else "change"
        files = f"{args['glob']} files" if args.get("glob") else "files"
        return Trigger(words=f"When {files} in {args['path']} {happening}")

    async def approval(self, args: Arguments) -> Approval | None:
        of_path = await asyncio.to_thread(path_approval, self._boundary, args, writing=False)
        return await self.with_model_question(args, of_path)

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult:
        scanner = await asyncio.to_thread(_make_scanner, self._boundary, args, was_file=False)
        files = await asyncio.to_thread(scanner.scan)
        await self._services.states.save(context.thread_id, id, WatchState(files, scanner.is_file))
        text = f"Watching. {len(files)} files are there now; only what changes from here on is reported."
        return await self.make_job(args, id, context, text)

    def stream(self, args: Arguments, id: str, context: ToolContext) -> AsyncIterator[StreamEvent]:
        job = self._services.system.job(context.thread_id, id)
        return _Watch(job, args, self._boundary, self._services, self._own_changes).events()

    async def cancel(self, id: str, context: ToolContext) -> None:
        await self._services.states.remove(context.thread_id, id)


def _make_scanner(boundary: Boundary, args: Arguments, *, was_file: bool) -> Scanner:
    """Check the path anew for each scan, since a folder may have been replaced by a link to anywhere."""
    real_path, objection = boundary.check(args["path"], writing=False)
    if objection and real_path != args.get(APPROVED_PATH):
        raise ToolError(f"{real_path} {objection}.")
    return Scanner(real_path, args.get("glob"), args.get("ignore", ()), boundary.hidden, was_file=was_file)


class _Watch:
    """One running subscription."""

    def __init__(
        self, job: JobHandle, args: Arguments, boundary: Boundary, services: WatchServices, own_changes: OwnChanges
    ) -> None:
        self._job = job
        self._title = f"The watch on {args['path']}"
        self._args = args
        self._boundary = boundary
        self._services = services
        self._own_changes = own_changes
        self._path = os.path.join(boundary.folder, os.path.expanduser(args["path"]))
        self._monitor = Monitor(services.hints, self._path, self._make_scanner)
        self._state: WatchState | None = None
        self._is_saved = True
        self._failing_since: float | None = None
        self._is_reported_failing: bool | None = None
        """What its job was last told, if anything has been since the start."""

    async def events(self) -> AsyncIterator[StreamEvent]:
        with closing(self._monitor):
            while True:
                is_working = await self._try_to_advance()
                # Events are saved with the files that they tell of, before they are sent. So a crash loses none,
                # and one that is sent again is known by its id.
                if self._state and self._state.events and self._is_saved:
                    for event_id, text in self._state.events.items():
                        yield StreamEvent(text, event_id)
                    self._state.events = {}
                    with suppress(InfinityError):
                        await self._services.states.save(self._job.thread_id, self._job.call, self._state)
                if is_working:
                    await self._monitor.wait_for_change()
                else:
                    await self._monitor.wait_after_failure()

    async def _try_to_advance(self) -> bool:
        """Advance, and begin or end an incident by how that went. Returns whether it worked."""
        try:
            await self._advance()
        except Exception as error:
            now = self._services.system.clock.now()
            if self._failing_since is None:
                self._failing_since = now
                if not isinstance(error, InfinityError | OSError):
                    logger.exception("%s has failed", self._title)
            if abs(now - self._failing_since) >= GRACE_SECONDS:  # The clock may have been set back.
                await self._report(f"{self._title} is not working, and keeps trying. {_describe_error(error)}")
            return False
        self._failing_since = None
        await self._report(None)
        return True

    async def _report(self, reason: str | None) -> None:
        if self._is_reported_failing != (reason is not None):
            with suppress(InfinityError):  # It is then reported after the next try.
                await self._job.report("trigger", reason)
                self._is_reported_failing = reason is not None

    async def _advance(self) -> None:
        """Look at the files once, and save the changes that have settled along with their events."""
        if self._state is None:
            self._state = await self._load_state()
        state = self._state
        if self._is_saved:  # Otherwise the last save has failed, and comes first.
            changes = await self._monitor.look(state.files)
            state.is_file = self._monitor.scanner.is_file
            if changes:
                for text in await asyncio.to_thread(self._describe, state, changes):
                    state.events[new_id()] = text
                state.apply(changes)
                self._is_saved = False
        if not self._is_saved:
            await self._services.states.save(self._job.thread_id, self._job.call, state)
            self._is_saved = True

    async def _load_state(self) -> WatchState:
        state = await self._services.states.load(self._job.thread_id, self._job.call, os.path.basename(self._path))
        if state is not None:
            return state
        files = await self._monitor.snapshot()
        reason = f"Its record of the files was lost, so it starts afresh from the {len(files)} that are there now."
        text = f"{self._title} goes on, but may have missed something. {reason}"
        await self._job.tell(text)
        await self._services.system.notify("failed", text, thread_id=self._job.thread_id)
        self._is_saved = False
        return WatchState(files, self._monitor.scanner.is_file)

    def _make_scanner(self) -> Scanner:
        was_file = self._state is not None and self._state.is_file
        return _make_scanner(self._boundary, self._args, was_file=was_file)

    def _describe(self, state: WatchState, changes: Changes) -> list[str]:
        return describe_changes(
            changes,
            state.files,
            root=self._monitor.scanner.root,
            session_folder=self._boundary.folder,
            kinds=self._args.get("changes", CHANGE_KINDS),
            own=self._own_changes.of_session(session_of(self._job.thread_id), self._boundary.folder),
        )


def _describe_error(error: Exception) -> str:
    if isinstance(error, InfinityError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename or 'A file'} cannot be used: {error.strerror}."
    return "That is a bug in infinity. The daemon's log has the details."
