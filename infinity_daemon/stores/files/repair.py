"""The work of a repair on a data folder: finding damage, replacing damaged files, and rebuilding what logs imply."""

import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from infinity_daemon.core.ids import child_number, lineage, parent_of
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Damaged, NotFound
from infinity_daemon.stores.checkpoints import decode_checkpoint
from infinity_daemon.stores.files import salvage
from infinity_daemon.stores.files.folder import DataFolder
from infinity_daemon.stores.files.stores import JsonStores
from infinity_daemon.stores.lines import NewerLine, encode_line, newer_format

CURE = "`infinity doctor --repair` keeps a copy and saves what can be saved."
FORMAT_MARKER = re.compile(rb'\{\s*"format"\s*:\s*[1-9]\d*\s*\}')


class Rewritten(NamedTuple):
    report: str
    """What was done, for the user."""
    metadata: dict[str, Any]
    """The thread's metadata afterwards."""


def damaged_small_files(folder: DataFolder, value_checks: Mapping[str, Callable[[bytes], object]]) -> list[str]:
    """Return the paths of the damaged ones among the format's marker and the system's values with these keys."""
    checks: dict[str, Callable[[bytes], object]] = {folder.marker: FORMAT_MARKER.fullmatch}
    for key, is_sound in value_checks.items():
        checks[f"{folder.path}/kept/{key}"] = is_sound
    present = [path for path in checks if folder.disk.exists(path)]
    return [path for path in present if not checks[path](_read(folder, path).strip())]


def set_aside(folder: DataFolder, path: str) -> str:
    """Rename a damaged file that is written anew when it is missing. Returns what to tell the user."""
    copy = _name_for_copy(path)
    folder.disk.rename(path, copy)
    return f"Moved the damaged {path} to {copy}. The daemon writes a new one when it next starts."


async def children_by_thread(stores: JsonStores, session_id: str) -> dict[str, list[str]]:
    """Return each thread that has a log, or a descendant with one, and its children. The deepest come first."""
    with_logs = await stores.conversations.threads(session_id)
    thread_ids = {ancestor for thread_id in with_logs for ancestor in lineage(thread_id)}
    deepest_first = sorted(thread_ids, key=lambda thread_id: (-thread_id.count("."), thread_id))
    children: dict[str, list[str]] = {thread_id: [] for thread_id in deepest_first}
    for thread_id in deepest_first:
        if parent := parent_of(thread_id):
            children[parent].append(thread_id)
    return children


async def examine(stores: JsonStores, thread_id: str, children: list[str]) -> Thread:
    """Return a thread's state from its log alone. Raises Damaged, or NotFound if it is being made or deleted.

    List `children` before this call, or one that is spawned meanwhile would look like damage.
    """
    folder = stores.folder
    path = folder.log(thread_id)
    try:
        thread = salvage.fold(thread_id, await stores.conversations.read(thread_id))
    except NotFound:
        if children and folder.disk.exists(folder.session(thread_id)):
            raise Damaged(f"{path} is missing or empty, though the thread has children. {CURE}") from None
        raise
    if any(child_number(child) > thread.spawned for child in children):
        raise Damaged(f"{path} has lost its last lines: it does not know all of the thread's children. {CURE}")
    for child in salvage.awaited_children(thread):
        if not await _has_log(stores, child) and folder.disk.exists(path):
            raise Damaged(f"{folder.log(child)} is missing or empty, and its parent waits for it. {CURE}")
    return thread


async def _has_log(stores: JsonStores, thread_id: str) -> bool:
    try:
        await stores.conversations.read(thread_id, 0, 0)
    except NotFound:
        return False
    except Damaged:
        pass  # That is reported when this thread is examined.
    return True


async def rebuild(stores: JsonStores, thread: Thread) -> None:
    """Write a thread's checkpoint, and any entry that the index lacks."""
    await stores.state.save(thread)
    await stores.conversations.search.read_again(thread.id)
    if not await stores.conversations.audit.is_indexed(thread):
        await stores.conversations.audit.put_back(thread)


async def rewrite(
    stores: JsonStores, thread_id: str, children: list[str], defaults: dict[str, Any], now: float
) -> Rewritten:
    """Replace a damaged log, while nothing else uses its session. `defaults` are for metadata that is lost."""
    try:
        return await stores.folder.run(thread_id, lambda: _rewrite(stores, thread_id, children, defaults, now))
    except NewerLine:  # It may come after the damage, or be in a relative's log. To go on would drop it.
        raise newer_format(f"A part of {stores.folder.session(thread_id)}") from None
    finally:
        await stores.conversations.search.read_again(thread_id)


def _rewrite(
    stores: JsonStores, thread_id: str, children: list[str], defaults: dict[str, Any], now: float
) -> Rewritten:
    folder = stores.folder
    path = folder.log(thread_id)
    data = _read(folder, path)
    relatives = {}
    for relative in filter(None, [*children, parent_of(thread_id)]):
        if commits := salvage.readable_commits(_read(folder, folder.log(relative))):
            relatives[relative] = commits
    checkpoint = decode_checkpoint(_read(folder, folder.checkpoint(thread_id)))
    metadata = checkpoint.metadata if checkpoint else salvage.readable_settings(data)
    salvaged = salvage.salvage(thread_id, data, relatives, defaults | metadata, now)

    copy = _name_for_copy(path)
    folder.mark_current_format()
    folder.disk.replace(copy, data)
    folder.disk.remove(folder.checkpoint(thread_id))
    folder.disk.replace(path, b"".join(map(encode_line, salvaged.commits)))
    stores.conversations.forget_logs()

    loss = "none of its records lost" if salvaged.is_whole else "what could not be read left out"
    report = f"Repaired {path}, with {loss}. The old file is kept as {os.path.basename(copy)}."
    return Rewritten(report, salvage.fold(thread_id, salvaged.commits).metadata)


def _read(folder: DataFolder, path: str) -> bytes:
    try:
        return folder.disk.read(path)
    except FileNotFoundError:
        return b""


def _name_for_copy(path: str) -> str:
    return f"{path}.damaged-{time.time_ns()}"
