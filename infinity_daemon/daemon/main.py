"""`Daemon`: puts the parts together, starts them, and stops them in order."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from typing import Any

from aiohttp import web

from infinity_daemon import __version__
from infinity_daemon.daemon.api import Api
from infinity_daemon.daemon.backend import backend_for
from infinity_daemon.daemon.environment import read_variables
from infinity_daemon.daemon.last_good import LastGoodFile, follow_files, toml_may_be_cut
from infinity_daemon.daemon.ledger import Ledger
from infinity_daemon.daemon.metrics import machine_readings
from infinity_daemon.daemon.models import SelectedModels
from infinity_daemon.daemon.notifier import Notifier
from infinity_daemon.daemon.own_tools import own_tools
from infinity_daemon.daemon.rap_manager import SessionRapManager
from infinity_daemon.daemon.settings import parse_settings
from infinity_daemon.daemon.shapes import Check
from infinity_daemon.daemon.telemetry import SECRET_VARIABLES, Telemetry
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.hosts.supervisor import Supervisor
from infinity_daemon.paths import Paths
from infinity_daemon.rap.callbacks import CallbackServer
from infinity_daemon.stores.disk import Disk
from infinity_daemon.system.builder import BUILTIN_TOOLS, AgentSystemBuilder
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.triggers.incidents import Incidents
from infinity_daemon.triggers.watch import WatchServices
from infinity_daemon.triggers.watch_state import WatchStates
from infinity_daemon.triggers.webhook import SECRET_VARIABLE_PREFIX, CreateWebhook

log = logging.getLogger(__name__)
GRACE_SECONDS = 5


class Daemon:
    def __init__(self, paths: Paths, clock: Clock | None = None, worker: int = 0) -> None:
        """A `worker`, with its number on this machine, has no socket and no console."""
        self.paths, self.started, self.stopping, self._worker = paths, time.time(), asyncio.Event(), worker
        self.settings = LastGoodFile(paths, paths.settings, parse_settings, toml_may_be_cut)
        settings = self.settings.get()
        if self.settings.problem and not self.settings.has_good_version:
            raise BadInput(self.settings.problem)
        if worker and not (settings.store.url and settings.store.slots):
            raise BadInput(f"A worker needs a database and slots. Set url under [store] in {paths.settings}.")
        self._store = settings.store
        self.backend = backend = backend_for(paths, settings.store)
        self.supervisor = Supervisor(paths.server_logs)
        clock = clock or Clock()
        self.ledger = Ledger(backend.book, clock)
        self.models = SelectedModels(self.settings, self.supervisor, self.ledger)
        self.tools = SessionRapManager(paths, self.settings, self.supervisor)
        self.notifier = Notifier(f"{paths.data}/notices{worker or ''}", self.settings, self.supervisor)
        self.telemetry = Telemetry(self.models)
        builder = AgentSystemBuilder.new_local(backend.conversations, backend.state, self.telemetry)
        builder.thread_config(self.tools).with_sleep_tools().clock(clock).observer(self.ledger).notices(self.notifier)
        if settings.callbacks.public_url:
            builder.callback_url(settings.callbacks.public_url)
        self.system = self.models.system = self.tools.system = self.notifier.system = backend.build(builder, worker)
        self.system.grace_seconds = GRACE_SECONDS
        self.callbacks = CallbackServer(self.system, host=settings.callbacks.host, port=settings.callbacks.port)
        self.tools.own_tools = [*own_tools(self.system), self.notifier.tool()]
        self.incidents = Incidents(self.system, f"{paths.data}/incidents")
        self.tools.watch_services = WatchServices(WatchStates(f"{paths.data}/watches"), self.incidents, clock)
        create_webhook = CreateWebhook(self.system, self.callbacks, self.incidents, self._read_variable)
        self.tools.trigger_tools = [BUILTIN_TOOLS["schedule"], create_webhook]
        self.settings.on_change = self.reload
        self.reload()

    def reload(self) -> None:
        self.system.parts.limits = self.settings.get().limits
        secrets = *SECRET_VARIABLES, *self.models.key_variables(), *(["PGPASSWORD"] if self._store.url else [])
        webhook_secrets = [name for name in os.environ if name.startswith(SECRET_VARIABLE_PREFIX)]
        self.supervisor.secret_variables = {*self.supervisor.secret_variables, *secrets, *webhook_secrets}
        self.tools.reload()

    def _read_variable(self, name: str) -> str | None:
        """Return a variable as environment.toml has it now, so that a new or changed secret needs no restart."""
        return read_variables(self.paths).get(name) or os.environ.get(name)

    def warnings(self) -> list[str]:
        """What concerns every session."""
        moved = self.settings.get().store != self._store and "The changes to [store] count once the daemon restarts."
        problem = self.settings.problem and f"{self.settings.problem} The last good settings stay in use."
        troubles = problem, moved, self.system.trouble, self.callbacks.trouble, self.notifier.trouble
        return [trouble for trouble in troubles if trouble]

    def status(self) -> dict[str, Any]:
        servers = self.tools.user_servers
        troubles = filter(
            None, [*servers.get().problems, servers.problem, self.telemetry.trouble, self.backend.trouble]
        )
        return {
            "version": __version__,
            "pid": os.getpid(),
            "started": self.started,
            **{name: getattr(self.paths, name) for name in ("socket", "settings", "data", "log")},
            "store": self.backend.name,
            "node": self.system.node,
            "default_model": next(iter(self.models.names()), None),
            "keys": [name for name in self.models.key_variables() if os.environ.get(name)],
            "running_threads": self.system.running_threads,
            "processes": [{"name": child.name, "pid": child.pid} for child in self.supervisor.children],
            "warnings": [*self.warnings(), *troubles, *self.incidents.warnings],
        }

    async def doctor(self, cwd: str | None) -> list[Check]:
        from infinity_daemon.daemon.doctor import examine

        return await examine(self, cwd)

    def metrics(self) -> bytes:
        readings = {
            "infinity_running_threads": self.system.running_threads,
            "infinity_child_processes": len(self.supervisor.children),
            "infinity_warnings": len(self.status()["warnings"]),
            "process_start_time_seconds": self.started,
        }
        return self.telemetry.metrics.render(readings | machine_readings(self.paths.data))

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """With the lock held, since it takes over the socket."""
        tasks, api, hub = Tasks(), Api(self), self.system.engine.hub
        # A handler is cancelled when its client goes, or a stream with no news would never notice.
        runner = web.AppRunner(api.app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        async with AsyncExitStack() as exits:
            await exits.enter_async_context(self.backend)
            for part in (self.ledger, self.models, self.tools):
                exits.push_async_callback(part.aclose)
            await runner.setup()
            exits.push_async_callback(runner.cleanup)
            await exits.enter_async_context(self.callbacks)
            await exits.enter_async_context(self.telemetry.watching(hub))
            await exits.enter_async_context(self.notifier)
            for listener in (api.changes, self.notifier, self.tools):
                exits.enter_context(hub.listening(listener))
            await exits.enter_async_context(nullcontext() if self._worker else api.console)
            await exits.enter_async_context(self.system)
            if not self._worker:
                await web.SockSite(runner, _private_socket(self.paths.socket), backlog=1024).start()
                exits.callback(Disk().remove, self.paths.socket)
            tasks.start(follow_files([self.settings, self.tools.user_servers], self.notifier.store_for_daemon))
            exits.push_async_callback(tasks.cancel)
            exits.callback(self.stopping.set)
            log.info("infinity %s is %s", __version__, self.doing)
            if trouble := self.backend.trouble:
                log.warning("%s", trouble)
            if self._worker and self.settings.get().tools.bundled:
                log.warning("With tools.bundled on, every session needs its folder and so stays with its daemon")
            yield

    @property
    def doing(self) -> str:
        if self._worker:
            return f"working as the node {self.system.node}, on {self.backend.name}"
        return f"listening at {self.paths.socket}"


def _private_socket(path: str) -> socket.socket:
    Disk().remove(path)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(path)
        os.chmod(path, 0o600)  # Nobody can connect before it listens.
    except OSError as error:
        listener.close()
        raise InfinityError(f"The socket {path} cannot be made: {error.strerror}.") from None
    return listener
