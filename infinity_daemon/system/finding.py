"""From what a request names to the thing itself: a folder, or a thread by the start of its id."""

import os
from contextlib import suppress

from infinity_daemon.core.ids import session_of
from infinity_daemon.errors import BadInput, Damaged, NotFound
from infinity_daemon.system.base import System
from infinity_daemon.system.handle import ThreadHandle


def existing_folder(path: object, cure: str = "Give the absolute path of one that exists.") -> str:
    """Return a folder's real path. Raises BadInput."""
    if not isinstance(path, str) or not os.path.isabs(path) or not os.path.isdir(path):
        raise BadInput(f"{str(path)[:500]} is not a folder. {cure}")
    return os.path.realpath(path)


async def full_id(system: System, name: str) -> str:
    """Return a thread's id. The root's part of `name` may be a prefix."""
    prefix, dot, below = name.partition(".")
    found = await system.find(prefix)
    if not found:
        raise NotFound(f"There is no session {prefix[:100]}. `infinity ls` lists them.")
    if len(found) > 1 and prefix not in found:
        raise BadInput(f"{prefix} could be {' or '.join(found[:5])}. Give more of the id.")
    return found[0] + dot + below


async def find_thread(system: System, name: str) -> ThreadHandle:
    with suppress(NotFound):
        return await system.thread(name)
    return await system.thread(await full_id(system, name))


async def find_session_id(system: System, name: str) -> str:
    """Return the id of the session that has this thread, even if it is damaged."""
    with suppress(Damaged):
        return session_of((await find_thread(system, name)).id)
    return session_of(await full_id(system, name))
