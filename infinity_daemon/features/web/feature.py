"""`Web`: gives a session `fetch_url`, and does the lookups and the fetching that its consent allows."""

import asyncio
import hashlib
import os
from collections.abc import Collection, Sequence
from functools import partial
from importlib import import_module

from infinity_daemon.core.inputs import ToolResult
from infinity_daemon.core.session_info import SessionInfo
from infinity_daemon.features.web.address import Address, parse_address
from infinity_daemon.features.web.consent import approval_for, spellings_of
from infinity_daemon.features.web.origin_reader import OriginReader
from infinity_daemon.features.web.origins import FETCH_TOOL
from infinity_daemon.features.web.results import result_of
from infinity_daemon.net.address_policy import PUBLIC_ONLY, Reach
from infinity_daemon.net.fetched import PrivateAddress
from infinity_daemon.stores.values import Values
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Feature
from infinity_daemon.tools.base import Approval, Arguments, Tool, ToolContext, ToolError
from infinity_daemon.tools.function import call_without_blocking
from infinity_daemon.tools.permissions import Permissions
from infinity_daemon.user_files.reading import UserFile

FETCHES_AT_ONCE = 16


class Web(Feature):
    """Lets the model read pages, documents, feeds and JSON from the web."""

    name = "web"

    def __init__(self, system: System, instructions: str | os.PathLike[str] | None = None) -> None:
        """`instructions` is a file of the user's own words. The addresses in it need no approval."""
        self._system = system
        self._origins = OriginReader(system)
        self._instructions = None if instructions is None else os.path.abspath(instructions)
        self._tools = [FetchUrl(system, self._origins, self._instructions)]

    def tools(self, session: SessionInfo) -> Sequence[Tool]:
        if session.folder is None or self._system.can_reach_folder_of(session):
            return self._tools
        return ()

    async def protected_paths(self, session_id: str) -> Collection[str]:
        return [self._instructions] if self._instructions else []

    async def session_deleted(self, session_id: str) -> None:
        self._origins.forget()  # Another session may get its id.


class FetchUrl(Tool):
    """A call that has needed consent runs with a second argument, `private`, which says what the consent was for."""

    name = FETCH_TOOL
    description = "Read a web page, PDF, feed, JSON or image. Copy an address exactly: any other needs approval."
    parameters = {
        "type": "object",
        "properties": {"url": {"type": "string"}},
        "required": ["url"],
        "additionalProperties": False,
    }
    repeatable = True
    is_local = True  # What `localhost` means, and what is private, differs from one machine to the next.

    def __init__(self, system: System, origins: OriginReader, instructions: str | None) -> None:
        self._system = system
        self._origins = origins
        self._instructions = instructions
        self._turns = asyncio.Semaphore(FETCHES_AT_ONCE)

    # Consent

    async def subjects(self, args: Arguments) -> list[str]:
        return spellings_of(parse_address(args["url"]))

    async def approval_in(self, thread_id: str, args: Arguments) -> Approval | None:
        address = parse_address(args["url"])
        config = await (await self._system.thread(thread_id)).config()
        if address.is_private_by_name or _is_denied(config.permissions, address):
            return approval_for(address, is_given=False, resolves_to_private=False)
        instructions = [config.system_prompt, await call_without_blocking(self._read_instructions)]
        is_given = await self._origins.is_given(address, thread_id, instructions)
        # A lookup tells the name to whoever owns its domain, so a name that the model has made up gets none unasked.
        may_look_up = (
            is_given
            or _is_allowed(config.permissions, address, as_private=False)
            or _is_allowed(config.permissions, address, as_private=True)
            or await self._private_hosts(thread_id).get(_key_of(address.host)) is not None
        )
        resolves_to_private = may_look_up and await _resolves_to_private(address.host)
        return approval_for(address, is_given=is_given, resolves_to_private=resolves_to_private)

    def _read_instructions(self) -> str:
        if self._instructions is None:
            return ""
        return UserFile(self._instructions, lambda text, path: text).get()

    def _private_hosts(self, thread_id: str) -> Values:
        """The hosts that a fetch has found to be private, and has therefore not reached."""
        return self._system.values("private-hosts", thread_id, private=True)

    # Fetching

    async def execute_synchronous(
        self, args: Arguments, id: str, call_id: str | None, context: ToolContext
    ) -> ToolResult:
        await _load_client()
        from infinity_daemon.net.fetching import fetch

        address = parse_address(args["url"])
        reach = PUBLIC_ONLY
        if args.get("private"):
            reach = Reach(includes_private=True, only_at=(address.host, address.port))
        config = await (await self._system.thread(context.thread_id)).config()
        check_redirect = partial(_check_redirect, config.permissions, address, "private" not in args)
        async with self._turns:
            try:
                fetched = await fetch(address.url, reach, check_redirect=check_redirect, sends_cookies=False)
            except PrivateAddress as error:
                target = parse_address(error.url)
                await self._private_hosts(context.thread_id).set(_key_of(target.host), b"1")
                raise ToolError(
                    f"It leads to {target.url}, a private address, which was not fetched. "
                    f"Call {FETCH_TOOL} with that address to ask the user."
                ) from None
            assert fetched  # The request was not conditional.
            return await result_of(fetched, address)


def _check_redirect(permissions: Permissions, asked: Address, is_given: bool, url: str) -> None:
    """Raise ToolError unless a fetch may go on to this URL. Whether that is private is judged by the client."""
    target = parse_address(url)
    if _is_denied(permissions, target):
        raise ToolError(f"It redirects to {target.host}, at an address that a rule of the user forbids.")
    # Many sites redirect to whatever their query names, so consent to one of those would be consent to all sites.
    is_models_choice = not is_given and target.host != asked.host and asked.mentions_host_of(target)
    if is_models_choice and not _is_allowed(permissions, target, as_private=False):
        raise ToolError(f"It redirects to {target.url}. Call {FETCH_TOOL} with that address to ask the user.")


def _is_denied(permissions: Permissions, address: Address) -> bool:
    return permissions.denies([FETCH_TOOL], spellings_of(address))


def _is_allowed(permissions: Permissions, address: Address, *, as_private: bool) -> bool:
    approval = approval_for(address, is_given=False, resolves_to_private=as_private)
    assert approval
    return permissions.allows([FETCH_TOOL], approval)


def _key_of(host: str) -> str:
    return hashlib.sha256(host.encode()).hexdigest()[:32]


async def _resolves_to_private(host: str) -> bool:
    await _load_client()
    from infinity_daemon.net.guarded_transport import addresses_of

    return PUBLIC_ONLY.refuses(await addresses_of(host))


async def _load_client() -> None:
    await asyncio.to_thread(import_module, "infinity_daemon.net.fetching")  # It is slow to load.
