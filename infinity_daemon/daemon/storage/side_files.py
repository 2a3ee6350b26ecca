"""`move_side_files`: the migration of what format 1 kept in folders of its own into the key-value store."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from infinity_daemon.daemon.storage.console_address import StoredConsoleAddress
from infinity_daemon.errors import BadInput, NotFound, Unavailable
from infinity_daemon.paths import Paths
from infinity_daemon.system.base import System

Mover = Callable[[System, Path, bytes], Awaitable[None]]


async def move_side_files(paths: Paths, system: System, worker: int) -> None:
    """Store each file as a value, and only then remove it. After a crash, the next start does the rest."""
    movers: dict[str, Mover] = {f"notices{worker or ''}/*": _move_notice}
    if not worker:
        movers["console.json"] = _move_console
        movers["watches/*.json"] = _move_watch
    data = Path(paths.data)
    try:
        for pattern, move in movers.items():
            for path in await asyncio.to_thread(partial(_files, data, pattern)):
                # A draft has a name that is no key, and a session may have been deleted.
                with suppress(BadInput, NotFound):
                    await move(system, path, await asyncio.to_thread(path.read_bytes))
                path.unlink()
            if folder := os.path.dirname(pattern):
                with suppress(OSError):
                    (data / folder).rmdir()
    except OSError as error:
        raise Unavailable(f"{error.filename} cannot be moved into the store: {error.strerror}.") from None


def _files(data: Path, pattern: str) -> list[Path]:
    return [path for path in data.glob(pattern) if path.is_file()]


async def _move_console(system: System, path: Path, content: bytes) -> None:
    await StoredConsoleAddress(system).save_unless_stored(content)


async def _move_notice(system: System, path: Path, content: bytes) -> None:
    if path.suffix == ".sent":
        await system.values("notices-sent").get_or_create(path.stem, b"%f" % system.clock.now())
    elif path.suffix in (".command", ".url"):
        await system.values("notices").get_or_create(path.name, content)


async def _move_watch(system: System, path: Path, content: bytes) -> None:
    await system.values("watches").get_or_create(path.stem, content)
