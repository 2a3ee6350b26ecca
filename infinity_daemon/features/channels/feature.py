"""`Channels`: starts the channels that are set up, and hands them what sessions have for them.

The rest of this package is imported only once a channel is in use.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from infinity_daemon.core.messages import Entry
from infinity_daemon.core.records import Notice
from infinity_daemon.features.channels.host import ChannelHost
from infinity_daemon.features.channels.pairing import Pairing
from infinity_daemon.features.channels.settings import ChannelsSettings
from infinity_daemon.net.routes import Route, routes_of
from infinity_daemon.system.base import System
from infinity_daemon.system.features import Check, Feature
from infinity_daemon.system.tasks import Tasks

if TYPE_CHECKING:
    from infinity_daemon.features.channels.running import RunningChannel
    from infinity_daemon.features.channels.state import ChannelState


class Channels(Feature):
    name = "channels"

    def __init__(
        self, system: System, settings: Callable[[], ChannelsSettings], host: ChannelHost | None = None
    ) -> None:
        """`settings` returns the settings as they are now. Call `follow_settings` when they have changed."""
        self._system = system
        self._settings = settings
        self._host = host or ChannelHost()
        self.pairing = Pairing(system, settings)
        self._states: dict[str, ChannelState] = {}
        self._running: dict[str, tuple[RunningChannel, asyncio.Task[None]]] = {}
        self._tasks = Tasks()
        self._is_running = False

    def _state_of(self, name: str) -> "ChannelState":
        from infinity_daemon.features.channels.state import ChannelState

        if name not in self._states:
            self._states[name] = ChannelState(self._system, name)
        return self._states[name]

    # Life cycle

    async def run(self) -> None:
        self._is_running = self._host.connects
        self.follow_settings()

    def follow_settings(self) -> None:
        """Start, stop or start anew each channel whose settings have changed."""
        if not self._is_running:
            return
        configured = self._settings().configured
        for name in {*configured, *self._running}:
            channel, task = self._running.get(name, (None, None))
            settings = configured.get(name)
            if (channel and channel.settings) == settings:
                continue
            self._running.pop(name, None)
            if task:
                task.cancel()
            if settings:
                from infinity_daemon.features.channels.running import RunningChannel

                channel = RunningChannel(self._system, self._host, self._state_of(name), settings, self.pairing)
                self._running[name] = channel, self._tasks.start(_run_after(task, channel))

    async def aclose(self) -> None:
        self._is_running = False
        await self._tasks.cancel()

    def secret_variables(self) -> Iterable[str]:
        return self._settings().token_variables

    # What is owed to it

    @property
    def takes_notices(self) -> bool:
        settings = self._settings()
        return bool(settings.telegram or settings.slack)

    async def on_notice(self, thread_id: str | None, notice: Notice) -> None:
        from infinity_daemon.features.channels.posting import post_notice

        for name, settings in self._settings().configured.items():
            await post_notice(self._system, self._host, self._state_of(name), settings, thread_id, notice)
            self._wake(name)

    async def on_messages(self, thread_id: str, entries: Sequence[Entry]) -> None:
        from infinity_daemon.features.channels.posting import post_replies
        from infinity_daemon.features.channels.state import binding_of

        binding = await binding_of(self._system, thread_id).get(thread_id)
        # Among several nodes, another may have the channel that this one lacks.
        if binding and (binding.channel in self._settings().configured or self._system.node is not None):
            await post_replies(self._system, self._state_of(binding.channel), binding, thread_id, entries)
            self._wake(binding.channel)

    def _wake(self, name: str) -> None:
        if name in self._running:
            channel, _ = self._running[name]
            channel.has_work.set()

    # What people see

    def routes(self) -> Sequence[Route]:
        return routes_of(self.pairing)

    def warnings(self) -> Sequence[str]:
        return list(dict.fromkeys(text for channel, _ in self._running.values() for text in channel.problems.values()))

    async def checks(self, folder: str | None) -> Sequence[Check]:
        checks = []
        for name, settings in self._settings().configured.items():
            from infinity_daemon.features.channels.running import RunningChannel

            channel, _ = self._running.get(name, (None, None))
            channel = channel or RunningChannel(self._system, self._host, self._state_of(name), settings, self.pairing)
            checks.append(await channel.check())
        return checks


async def _run_after(earlier: asyncio.Task[None] | None, channel: "RunningChannel") -> None:
    if earlier:
        await asyncio.wait([earlier])  # Two at once would send a message twice.
    await channel.run()
