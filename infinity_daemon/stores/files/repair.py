"""Looks over a data folder, replaces damaged files, and rebuilds what is derived from logs."""

import os
import re
import time
from contextlib import suppress
from typing import Any

from infinity_daemon.core.ids import lineage, parent_of
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.stores.checkpoints import decode_checkpoint
from infinity_daemon.stores.files import salvage
from infinity_daemon.stores.files.folder import DataFolder
from infinity_daemon.stores.files.stores import JsonStores
from infinity_daemon.stores.lines import NewerLine, encode_line, newer_format

CURE = "`infinity doctor --repair` keeps a copy and saves what can be saved."
SMALL_FILES = {
    "format.json": rb'\{\s*"format"\s*:\s*[1-9]\d*\s*\}',
    "kept/callback-key": rb"[0-9a-f]{64}",
    "kept/callback-port": rb"[23]\d{4}",
}


def _read(folder: DataFolder, path: str) -> bytes:
    with suppress(FileNotFoundError):
        return folder.disk.read(path)
    return b""


def _copy_of(path: str) -> str:
    return f"{path}.damaged-{time.time_ns()}"


def damaged_small_files(folder: DataFolder) -> list[str]:
    """Each of these is written anew when it is missing."""
    there = {path: form for name, form in SMALL_FILES.items() if folder.disk.exists(path := f"{folder.path}/{name}")}
    return [path for path, form in there.items() if not re.fullmatch(form, _read(folder, path).strip())]


def set_aside(folder: DataFolder, path: str) -> str:
    folder.disk.rename(path, copy := _copy_of(path))
    return f"Moved the damaged {path} to {copy}. The daemon writes a new one when it next starts."


async def threads(stores: JsonStores, session_id: str) -> dict[str, list[str]]:
    """Each thread that has a log or a descendant with one, and its children. Children come before their parents."""
    logs = await stores.conversations.threads(session_id)
    ids = sorted({above for id in logs for above in lineage(id)}, key=lambda id: (-id.count("."), id))
    children: dict[str, list[str]] = {id: [] for id in ids}
    for id in ids:
        if parent := parent_of(id):
            children[parent].append(id)
    return children


async def examine(stores: JsonStores, thread_id: str, children: list[str]) -> Thread:
    """The thread's state from its log alone. `children` were listed before this call. Raises Damaged or NotFound."""
    folder, path = stores.folder, stores.folder.log(thread_id)
    try:
        thread = salvage.fold(thread_id, await stores.conversations.read(thread_id))
    except NotFound:
        if children and folder.disk.exists(folder.session(thread_id)):
            raise Damaged(f"{path} is missing or empty, though the thread has children. {CURE}") from None
        raise
    if any(int(id.rpartition(".")[2]) > thread.spawned for id in children):
        raise Damaged(f"{path} has lost its last lines: it does not know all of the thread's children. {CURE}")
    for id in salvage.awaited_children(thread):
        try:
            with suppress(Damaged):  # That is a fault of its own.
                await stores.conversations.read(id, 0, 0)
        except NotFound:
            if folder.disk.exists(path):
                raise Damaged(f"{folder.log(id)} is missing or empty, and its parent waits for it. {CURE}") from None
    return thread


async def rebuild(stores: JsonStores, thread: Thread) -> None:
    """Write its checkpoint, and any entry that the index lacks."""
    await stores.state.save(thread)
    if not await stores.conversations.audit.is_indexed(thread):
        await stores.conversations.audit.put_back(thread)


async def rewrite(
    stores: JsonStores, thread_id: str, children: list[str], defaults: dict[str, Any], now: float
) -> tuple[str, dict[str, Any]]:
    """Replace a damaged log, while nothing else uses its session. Returns what was done, and the metadata now."""
    folder, disk = stores.folder, stores.folder.disk

    def metadata(data: bytes) -> dict[str, Any]:
        checkpoint = decode_checkpoint(_read(folder, folder.checkpoint(thread_id)))
        return checkpoint.metadata if checkpoint else salvage.noted_at_start(data)

    def rewrite() -> tuple[str, dict[str, Any]]:
        data, relatives = _read(folder, path := folder.log(thread_id)), [*children, parent_of(thread_id)]
        family = {id: log for id in relatives if id and (log := salvage.good_commits(_read(folder, folder.log(id))))}
        commits, is_whole = salvage.salvage(thread_id, data, family, defaults | metadata(data), now)
        folder.mark_current_format()
        disk.replace(copy := _copy_of(path), data)
        disk.remove(folder.checkpoint(thread_id))
        disk.replace(path, b"".join(map(encode_line, commits)))
        stores.conversations.forget_logs()
        loss = "none of its records lost" if is_whole else "what could not be read left out"
        done = f"Repaired {path}, with {loss}. The old file is kept as {os.path.basename(copy)}."
        return done, salvage.fold(thread_id, commits).metadata

    try:
        return await folder.run(thread_id, rewrite)
    except NewerLine:  # It may come after the damage, or be in a relative's log. To go on would drop it.
        raise newer_format(f"A part of {folder.session(thread_id)}") from None
