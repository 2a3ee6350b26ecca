"""`watch_files`. The system's notices only say when to look; what changed comes from comparing with a stored look.

So changes made while the daemon was down are found in the same way as any others.
"""

import asyncio
import json
import os
import threading
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing, suppress
from typing import Any

import watchfiles

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.stores.disk import Disk
from infinity_daemon.tools.base import Approval, Arguments, StreamEvent, StreamTool, ToolContext, ToolError, new_id
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.triggers.own_changes import OwnChanges
from infinity_daemon.triggers.snapshot import Files, Kind, Scanner, Stamp, differences
from infinity_daemon.workspace.policy import APPROVED_PATH, Boundary, within

SETTLE_SECONDS = 1.0
FILES_PER_EVENT = 50
KINDS = ["added", "changed", "deleted"]


class WatchFiles(StreamTool):
    name = "watch_files"
    description = (
        "Be woken when files change, for as long as it takes. Each burst of changes is an event that a new child "
        "thread handles. Your own edits, version control, dependencies and temporary files are left out."
    )
    parameters = {
        "type": "object",
        "properties": {
            "path": {"type": "string", "description": "A folder, watched with all below it, or one file."},
            "glob": {"type": "string", "description": "Only files that match, such as *.pdf, or /*.pdf for the top."},
            "ignore": {"type": "array", "items": {"type": "string"}, "description": "Patterns as in .gitignore."},
            "changes": {"type": "array", "items": {"enum": KINDS}, "minItems": 1, "description": "All by default."},
        },
        "required": ["path"],
        "additionalProperties": False,
    }
    associative = False
    repeatable = True

    def __init__(self, boundary: Boundary, records: str, own_changes: OwnChanges) -> None:
        """Each watch keeps its last look in a file in the folder `records`."""
        self._boundary, self._records, self._own, self._disk = boundary, records, own_changes, Disk()

    async def approval(self, args: Arguments) -> Approval | None:
        real, objection = self._boundary.check(args["path"], writing=False)
        if objection is None:
            return None
        return Approval(subject=real, reason=f"{real} {objection}.", arguments=args | {APPROVED_PATH: real})

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult:
        scanner = await asyncio.to_thread(self._scanner, args)
        files, folders = await asyncio.to_thread(scanner.scan)
        async with _notices(folders):
            await self._save(id, files, {})
        text = f"Watching. {len(files)} files are there now; only what changes from here on is reported."
        return ToolResult(text=text, subscription=True)

    async def cancel(self, id: str, context: ToolContext) -> None:
        await self._disk.run(id, lambda: self._disk.remove(f"{self._records}/{id}.json"))

    async def stream(self, args: Arguments, id: str, context: ToolContext) -> AsyncIterator[StreamEvent]:
        try:
            async with aclosing(self._events(args, id, context)) as events:
                async for event in events:
                    yield event
        except ToolError:
            await self.cancel(id, context)
            raise

    async def _events(self, args: Arguments, id: str, context: ToolContext) -> AsyncGenerator[StreamEvent]:
        scanner = await asyncio.to_thread(self._scanner, args)
        saved = await self._disk.run(id, lambda: json.loads(self._disk.read(f"{self._records}/{id}.json")))
        known: Files = {name: Stamp(*stamp) for name, stamp in saved["files"].items()}
        for event_id, text in saved["events"].items():  # If they did arrive before the restart, they are ignored.
            yield StreamEvent(text, event_id)
        async for settled in _settled_looks(scanner, known):
            changes = differences(known, settled)
            lines = self._describe(scanner, args, context.thread_stack[0], changes, known, settled)
            parts = [lines[n : n + FILES_PER_EVENT] for n in range(0, len(lines), FILES_PER_EVENT)]
            events = {new_id(): "Files have changed:\n" + "\n".join(part) for part in parts}
            while not await self._try_to_save(id, settled, events):
                await asyncio.sleep(5)
            known.clear()
            known |= settled
            for event_id, text in events.items():
                yield StreamEvent(text, event_id)
            await self._try_to_save(id, settled, {})

    def _scanner(self, args: Arguments) -> Scanner:
        real, objection = self._boundary.check(args["path"], writing=False)
        if objection and real != args.get(APPROVED_PATH):
            raise ToolError(f"{real} {objection}.")
        return Scanner(real, args.get("glob"), args.get("ignore", ()), self._boundary.hidden)

    def _describe(
        self, scanner: Scanner, args: Arguments, session: str, changes: dict[str, Kind], before: Files, after: Files
    ) -> list[str]:
        gone, lines = {before[name] for name, kind in changes.items() if kind == "deleted"}, []
        for name, kind in changes.items():
            path, folder = os.path.join(scanner.root, name), self._boundary.folder
            moved_or_deleted = kind == "deleted" or after[name] in gone
            if kind in args.get("changes", KINDS) and not self._own.explains(
                session, path, moved_or_deleted=moved_or_deleted
            ):
                shown = os.path.relpath(path, folder) if within(path, folder) else path
                lines.append(f"{kind}: {json.dumps(shown, ensure_ascii=False)}")
        return lines

    async def _save(self, id: str, files: Files, events: dict[str, str]) -> None:
        def save() -> None:
            self._disk.add_folder(self._records)
            self._disk.replace(f"{self._records}/{id}.json", json.dumps({"files": files, "events": events}).encode())

        await self._disk.run(id, save)

    async def _try_to_save(self, id: str, files: Files, events: dict[str, str]) -> bool:
        with suppress(OSError):
            await self._save(id, files, events)
            return True
        return False


async def _settled_looks(scanner: Scanner, known: Files) -> AsyncIterator[Files]:
    """Each differs from `known`, which the caller keeps up to date. A file counts once two looks at it agree."""
    last, folders = await asyncio.to_thread(scanner.scan)
    while True:
        async with _notices(watched := folders) as noticed:
            while folders == watched:
                await asyncio.sleep(SETTLE_SECONDS)
                noticed.clear()
                files, folders = await asyncio.to_thread(scanner.scan)
                moving = differences(last, files).keys()
                settled = {name: stamp for name, stamp in files.items() if name not in moving}
                settled |= {name: known[name] for name in moving if name in known}
                if differences(known, settled):
                    yield settled
                last = files
                if not moving and folders == watched:
                    await noticed.wait()
                    last, folders = await asyncio.to_thread(scanner.scan)


@asynccontextmanager
async def _notices(folders: list[str]) -> AsyncIterator[asyncio.Event]:
    """An event that is set when anything happens in exactly these folders, so that ignored ones cost no watches."""
    loop, noticed, stop = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
    options: dict[str, Any] = {"watch_filter": None, "recursive": False, "step": 200, "ignore_permission_denied": True}

    def watch() -> None:
        present = [folder for folder in folders if os.path.isdir(folder)]
        with closing(
            watchfiles.watch(*present, stop_event=stop, rust_timeout=400, yield_on_timeout=True, **options)
        ) as bursts:
            for number, changes in enumerate(bursts):
                if changes or number == 0:
                    loop.call_soon_threadsafe(noticed.set)

    watching = asyncio.ensure_future(call_without_blocking(watch))
    watching.add_done_callback(lambda _: noticed.set())
    try:
        await noticed.wait()
        if watching.done() and not isinstance(error := watching.exception(), FileNotFoundError | ValueError | None):
            raise ToolError(f"The system refused the watch: {error}. Watch fewer folders, or raise its inotify limits.")
        if watching.done():  # A folder went just now. An empty list makes the caller start again.
            folders.clear()
        yield noticed
    finally:
        stop.set()
        await asyncio.wait([watching])
