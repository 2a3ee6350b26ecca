"""`Recorder`: what the tools see of the record. Without one, they make their changes all the same."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

from infinity_daemon.errors import Unavailable
from infinity_daemon.tools.base import ToolError
from infinity_daemon.tools.blocking import run_in_thread
from infinity_daemon.workspace.changes.record import HEARTBEAT_SECONDS, SURE_SECONDS, FolderRecord
from infinity_daemon.workspace.changes.records import ChangeRecords
from infinity_daemon.workspace.changes.values import Change, Step

NAMED_LOSSES = 5


class Recorder:
    def __init__(self, folder: str, records: ChangeRecords | None) -> None:
        self._folder = folder
        self._records = records

    async def make(
        self, real_folder: str, by: tuple[str, str], change: Change, contents: Sequence[bytes], act: Callable[[], None]
    ) -> None:
        """Record a change that has real paths, and then `act`. `by` is the thread and the tool."""
        if self._records is None:
            await run_in_thread(act)
            return

        def make(record: FolderRecord) -> None:
            thread_id, tool = by
            step = Step(thread_id, "tool", tool, record.now())
            origin = change.origin and record.relative(change.origin)
            relative = replace(change, path=record.relative(change.path), origin=origin)
            with record.apart_from_commands(relative.paths), record.making(step, relative, contents):
                act()

        await self._records.use(real_folder, make)

    @asynccontextmanager
    async def command(self, thread_id: str, command: str, notes: list[str]) -> AsyncIterator[None]:
        """Record what changes while a command runs inside. What that cannot cover is added to `notes`."""
        records = self._records
        if records is None:
            yield
            return
        folder = await run_in_thread(partial(os.path.realpath, self._folder))
        record = records.of(folder)
        beginning = run_in_thread(partial(record.begin_command, thread_id, command))
        heartbeat = asyncio.create_task(_beat(record))
        try:
            try:
                await asyncio.shield(beginning)
            except OSError as error:
                raise ToolError(f"The command was not run, since its changes cannot be recorded: {error}") from None
            yield
        finally:
            heartbeat.cancel()
            await asyncio.wait([beginning])  # A call that is cancelled during the scan must still end its step.
            if beginning.exception() is None:
                notes += await records.use(folder, partial(_end_command, beginning.result()))


async def _beat(record: FolderRecord) -> None:
    """Beat until the command has run for so long that all its changes are doubtful anyway."""
    for _ in range(round(2 * SURE_SECONDS / HEARTBEAT_SECONDS)):
        await asyncio.sleep(HEARTBEAT_SECONDS)
        with suppress(OSError):
            record.beat()


def _end_command(step: Step, record: FolderRecord) -> list[str]:
    try:
        changes = record.end_command(step)
    except (Unavailable, OSError) as error:
        return [f"[What it changed could not be recorded, and so cannot be undone. Tell the user. {error}]"]
    lost = [change.path for change in changes if change.gap and change.after is None]
    if not lost:
        return []
    more = f" and {len(lost) - NAMED_LOSSES} more" if len(lost) > NAMED_LOSSES else ""
    return [f"[Deleted for good, being ignored or too large for undo: {', '.join(lost[:NAMED_LOSSES])}{more}]"]
