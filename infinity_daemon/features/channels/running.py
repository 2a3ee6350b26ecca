"""`RunningChannel`: one channel's tasks. Among several nodes, they run only on the one that holds its lease."""

import asyncio
import logging
from contextlib import suppress

import aiohttp

from infinity_daemon.errors import InfinityError, Unavailable, as_infinity_error
from infinity_daemon.features.channels.context import LONGEST_BACKOFF_SECONDS, ChannelContext
from infinity_daemon.features.channels.host import ChannelHost
from infinity_daemon.features.channels.pairing import Pairing
from infinity_daemon.features.channels.prompts import Prompts
from infinity_daemon.features.channels.receiver import Receiver
from infinity_daemon.features.channels.sender import Sender
from infinity_daemon.features.channels.service import REQUEST_SECONDS, Refused, Service, Trouble
from infinity_daemon.features.channels.settings import ChannelSettings, SlackSettings, TelegramSettings
from infinity_daemon.features.channels.state import ChannelState
from infinity_daemon.stores.values import take_lease
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Check

logger = logging.getLogger(__name__)
LEASE_SECONDS = 30.0


def _service_for(settings: ChannelSettings, host: ChannelHost, http: aiohttp.ClientSession) -> Service:
    """Import a service only when it is used. Raises Trouble if it needs an extra that is missing."""
    if isinstance(settings, TelegramSettings):
        from infinity_daemon.features.channels.telegram import Telegram

        return Telegram(settings, host.read_variable, http)
    assert isinstance(settings, SlackSettings)
    try:
        from infinity_daemon.features.channels.slack import Slack
    except ModuleNotFoundError:
        raise Trouble("Slack needs an extra. Install 'infinity-daemon[slack]', and restart the daemon.") from None
    return Slack(settings, host.read_variable, http)


def _new_http() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(REQUEST_SECONDS), cookie_jar=aiohttp.DummyCookieJar())


class RunningChannel:
    def __init__(
        self, system: System, host: ChannelHost, state: ChannelState, settings: ChannelSettings, pairing: Pairing
    ) -> None:
        self.settings = settings
        self.problems: dict[str, str] = {}
        self.has_work = asyncio.Event()
        self._system = system
        self._host = host
        self._state = state
        self._pairing = pairing

    def _context(self, http: aiohttp.ClientSession) -> ChannelContext:
        return ChannelContext(
            system=self._system,
            host=self._host,
            settings=self.settings,
            state=self._state,
            service=_service_for(self.settings, self._host, http),
            problems=self.problems,
            has_work=self.has_work,
        )

    async def run(self) -> None:
        async with _new_http() as http:
            try:
                channel = self._context(http)
            except Trouble as error:
                self.problems["starting"] = str(error)
                logger.warning("%s", error)
                return
            while True:
                try:
                    await self._run_with_lease(channel)
                except* Exception as group:  # A channel that ends in silence would leave its user talking to nobody.
                    failure = group.exceptions[0]
                    if not isinstance(failure, InfinityError):
                        logger.error("The channel %s has failed", self._state.name, exc_info=failure)
                    await channel.report("starting", as_infinity_error(failure))
                    await self._system.clock.sleep(LONGEST_BACKOFF_SECONDS / 6)

    async def _run_with_lease(self, channel: ChannelContext) -> None:
        while not await self._take_lease():
            await self._system.clock.sleep(LEASE_SECONDS / 6)
        self.problems.clear()
        prompts = Prompts(channel)
        with self._system.listening(prompts):
            async with asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(Receiver(channel, self._pairing, prompts).run()),
                    group.create_task(Sender(channel, prompts).run()),
                ]
                if self._system.node is not None:
                    await self._keep_lease()
                    for task in tasks:
                        task.cancel()

    async def _keep_lease(self) -> None:
        while True:
            await self._system.clock.sleep(LEASE_SECONDS / 3)
            if not await self._take_lease():
                return

    async def _take_lease(self) -> bool:
        system = self._system
        if system.node is None:
            return True
        values = system.values("channels")
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(LEASE_SECONDS / 3):  # It must be known to be lost before another can take it.
                return await take_lease(values, self._state.name, system.node, system.clock.now(), LEASE_SECONDS)
        return False

    async def check(self) -> Check:
        name = self._state.name
        async with _new_http() as http:
            try:
                channel = self._context(http)
                bot = await channel.service.identity()
            except (Trouble, Refused) as error:
                return Check(name=name, ok=False, detail=str(error))
        if self.problems:
            return Check(name=name, ok=False, detail=" ".join(dict.fromkeys(self.problems.values())))
        people = await channel.everyone()
        if not people:
            return Check(name=name, ok=False, detail=f"Nobody may talk to {bot} yet. Run `infinity pair`.")
        return Check(name=name, ok=True, detail=f"{bot} answers {', '.join(people)}.")
