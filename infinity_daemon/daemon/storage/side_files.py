"""`move_side_files`: the migration of what format 1 kept in folders of its own into the key-value store."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path

from infinity_daemon.daemon.config.given_servers import save_given_servers
from infinity_daemon.daemon.storage.console_address import StoredConsoleAddress
from infinity_daemon.errors import BadInput, NotFound, Unavailable
from infinity_daemon.mcp.sign_ins import VALUES_NAME, StoredSecret, StoredSignIns
from infinity_daemon.paths import Paths
from infinity_daemon.system.base import System

Mover = Callable[[System, Path, bytes], Awaitable[None]]
logger = logging.getLogger(__name__)


class _CannotMove(Exception):
    """This file stays where it is."""


async def move_side_files(paths: Paths, system: System, worker: int) -> None:
    """Store each file as a value, and only then remove it. After a crash, the next start does the rest."""
    movers: dict[str, Mover] = {f"notices{worker or ''}/*": _move_notice}
    if not worker:
        movers["console.json"] = _move_console
        movers["watches/*.json"] = _move_watch
        movers["servers/*.json"] = _move_given_servers
        movers["tokens/oauth.sqlite3"] = _move_sign_ins
    data = Path(paths.data)
    try:
        for pattern, move in movers.items():
            for path in await asyncio.to_thread(_files, data, pattern):
                with suppress(_CannotMove):
                    with suppress(BadInput):  # A draft has a name that is no key.
                        await move(system, path, await asyncio.to_thread(path.read_bytes))
                    path.unlink()
            if "/" in pattern:
                with suppress(OSError):  # It is not there, or holds something else.
                    (data / pattern).parent.rmdir()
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


async def _move_given_servers(system: System, path: Path, content: bytes) -> None:
    try:
        await save_given_servers(system, path.stem, content)
    except NotFound:  # Its session is in the other kind of store, to which the user may go back.
        raise _CannotMove from None


async def _move_sign_ins(system: System, path: Path, content: bytes) -> None:
    entries = await asyncio.to_thread(_read_sign_ins, path)
    await StoredSignIns(system.values(VALUES_NAME)).add_missing(entries)


def _read_sign_ins(path: Path) -> dict[str, StoredSecret]:
    """Read the MCP SDK's own file. It is opened by its path, since a crash may have left a journal beside it."""
    import sqlite3  # Few starts need it.

    try:
        with closing(sqlite3.connect(path)) as database:
            rows = database.execute("select key, value, expires_at from entries where typeof(value) = 'text'")
            return {key: StoredSecret(value, expires_at) for key, value, expires_at in rows}
    except sqlite3.Error as error:
        logger.warning("%s cannot be read (%s), so MCP servers will ask you to sign in again. Delete it.", path, error)
        raise _CannotMove from None
