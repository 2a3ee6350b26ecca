"""`KeyRoutes`: gives a running daemon a provider's new key."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from infinity_daemon.core.status import Status
from infinity_daemon.daemon.api import schemas
from infinity_daemon.daemon.config.environment import save_variables
from infinity_daemon.daemon.services import Services
from infinity_daemon.errors import BadInput, InfinityError, Unavailable
from infinity_daemon.net.routes import route
from infinity_daemon.system.base import System
from infinity_daemon.tools.blocking import run_in_thread

PAGE_SESSIONS = 200


class KeyRoutes:
    def __init__(self, services: Services) -> None:
        self._services = services
        saved = services.variables.get()
        self._from_shell = {name: value for name, value in os.environ.items() if value and value != saved.get(name)}

    @route("PUT /v1/keys/{provider}")
    async def set_key(self, provider: str, body: schemas.NewKey) -> schemas.KeySet:
        services = self._services
        variables = services.models.key_variables_of(provider)
        if not variables:
            raise BadInput(f"No provider {provider[:100]} takes a key. Check its name, or give it an api_key_env.")
        key = body.key.strip()
        if not (key and key.isascii() and key.isprintable()) or " " in key:
            raise BadInput("That is not a key: it is empty, or has spaces or unusual characters. Copy it again.")
        variable = variables[0]
        in_shell = self._from_shell.get(variable, key) != key
        try:
            await run_in_thread(partial(save_variables, services.paths, {variable: key}))
        except OSError as error:
            raise Unavailable(f"{services.paths.environment} cannot be written: {error.strerror}.") from None
        os.environ[variable] = key
        resumed = await self._resume_users_of(services.system, provider)
        return schemas.KeySet(variable=variable, resumed=resumed, is_also_in_shell=in_shell)

    async def _resume_users_of(self, system: System, provider: str) -> list[str]:
        """Let the threads try again that have failed with this provider, or wait for it."""
        resumed = []
        # A thread that will try again in a few seconds counts as running.
        held = await _held_threads(system, needs_user=True) | await _held_threads(system, status=["running"])
        for thread_id in sorted(held):
            with suppress(InfinityError):
                if (await self._services.models.selection(thread_id)).startswith(f"{provider}/"):
                    await (await system.thread(thread_id)).resume()
                    resumed.append(thread_id)
        return resumed


async def _held_threads(system: System, *, needs_user: bool = False, status: Sequence[Status] = ()) -> set[str]:
    """Return the threads that have failed or wait for a provider, in the sessions that pass a filter."""
    held: set[str] = set()
    cursor = None
    while True:
        page = await system.sessions(PAGE_SESSIONS, cursor, status=status, needs_user=needs_user)
        for session in page.sessions:
            held.update(thread.id for thread in session.threads if thread.status == "failed" or thread.retry_at)
        if (cursor := page.next) is None:
            return held
