"""`Daemon`: puts the parts together, starts them, and stops them in order."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from aiohttp import web

from infinity_daemon.daemon.api.app import Api
from infinity_daemon.daemon.config.environment import parse_variables
from infinity_daemon.daemon.config.last_good import LastGoodFile, follow_files, json_may_be_cut, toml_may_be_cut
from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.daemon.config.settings import parse_settings
from infinity_daemon.daemon.feature_list import daemon_features
from infinity_daemon.daemon.models.selection import SelectedModels
from infinity_daemon.daemon.ops.health import Health
from infinity_daemon.daemon.ops.telemetry import SECRET_VARIABLES, Telemetry
from infinity_daemon.daemon.services import Services
from infinity_daemon.daemon.sessions.rules import UserRules
from infinity_daemon.daemon.storage.choosing import backend_for
from infinity_daemon.daemon.storage.side_files import move_side_files
from infinity_daemon.errors import BadInput, InfinityError
from infinity_daemon.paths import Paths
from infinity_daemon.processes.supervisor import Supervisor
from infinity_daemon.rap.callbacks import CallbackServer
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.system.builder import AgentSystemBuilder
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.version import __version__

logger = logging.getLogger(__name__)
GRACE_SECONDS = 5


class Daemon:
    def __init__(self, paths: Paths, clock: Clock | None = None, worker: int = 0) -> None:
        """A `worker`, with its number on this machine, has no socket and no console."""
        self.paths = paths
        self.stopping = asyncio.Event()
        self._worker = worker
        self.settings = LastGoodFile(paths, paths.settings, parse_settings, toml_may_be_cut)
        settings = self.settings.get()
        if self.settings.problem and not self.settings.has_good_version:
            raise BadInput(self.settings.problem)
        if worker and not (settings.store.url and settings.store.slots):
            raise BadInput(f"A worker needs a database and slots. Set url under [store] in {paths.settings}.")

        backend = backend_for(paths, settings.store)
        supervisor = Supervisor(paths.server_logs)
        variables = LastGoodFile(paths, paths.environment, parse_variables, lambda old, new: False)
        models = SelectedModels(self.settings, supervisor, self._metadata_of, variables.get)
        self.telemetry = Telemetry(models)
        builder = AgentSystemBuilder.new_local(backend.conversations, backend.state, self.telemetry)
        builder.thread_config(UserRules(self.settings)).with_sleep_tools().usage_store(backend.usage)
        builder.child_models(models.for_child).clock(clock or Clock())
        if settings.callbacks.public_url:
            builder.callback_url(settings.callbacks.public_url)
        self.system = backend.build(builder, worker)
        self.system.grace_seconds = GRACE_SECONDS

        self.services = Services(
            paths=paths,
            settings=self.settings,
            user_servers=LastGoodFile(paths, paths.tool_servers, parse_servers, json_may_be_cut),
            variables=variables,
            supervisor=supervisor,
            backend=backend,
            models=models,
            system=self.system,
            is_worker=bool(worker),
        )
        for feature in daemon_features(self.services):
            self.system.add_feature(feature)
        self.callbacks = CallbackServer(self.system, host=settings.callbacks.host, port=settings.callbacks.port)
        self.health = Health(self.services, self.callbacks, self.telemetry)
        self.settings.on_change(self._apply_settings)
        self._apply_settings()

    async def _metadata_of(self, thread_id: str) -> dict[str, Any]:
        return await (await self.system.thread(thread_id)).metadata()

    def reload(self) -> None:
        """Read the user's files now. Each use does so too, so this only spares the wait for the next."""
        self.settings.get()
        self.services.user_servers.get()

    def _apply_settings(self) -> None:
        settings = self.settings.get()
        self.system.limits = settings.limits
        secrets = {*SECRET_VARIABLES, *self.services.models.key_variables()}
        if settings.store.url:
            secrets.add("PGPASSWORD")
        for feature in self.system.features:
            secrets.update(feature.secret_variables())
        self.services.supervisor.hide(secrets)

    @property
    def doing(self) -> str:
        """What it does, to follow "infinity is"."""
        if self._worker:
            return f"working as the node {self.system.node}, on {self.services.backend.name}"
        return f"listening at {self.paths.socket}"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the daemon meanwhile. The home's lock must be held, since this takes over the socket."""
        services = self.services
        api = Api(services, self.health, self.stopping)
        # A handler is cancelled when its client goes, or a stream with no news would never notice.
        runner = web.AppRunner(api.app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        tasks = Tasks()
        async with AsyncExitStack() as exits:
            await exits.enter_async_context(services.backend)
            await move_side_files(self.paths, self.system, self._worker)
            exits.push_async_callback(services.models.aclose)
            await runner.setup()
            exits.push_async_callback(runner.cleanup)
            await exits.enter_async_context(self.callbacks)
            await exits.enter_async_context(self.telemetry.watching(self.system))
            exits.enter_context(self.system.listening(api.changes))
            if not self._worker:
                await exits.enter_async_context(api.console)
            await exits.enter_async_context(self.system)
            if not self._worker:
                await web.SockSite(runner, _private_socket(self.paths.socket), backlog=1024).start()
                exits.callback(Disk().remove, self.paths.socket)
            tasks.start(follow_files([self.settings, services.user_servers, services.variables], self.system))
            exits.push_async_callback(tasks.cancel)
            exits.callback(self.stopping.set)
            self._log_start()
            yield

    def _log_start(self) -> None:
        logger.info("infinity %s is %s", __version__, self.doing)
        if warning := self.services.backend.warning:
            logger.warning("%s", warning)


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
