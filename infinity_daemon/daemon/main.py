"""The daemon's life: take the lock, put the parts together, serve until told to stop, and stop in order."""

import asyncio
import faulthandler
import gc
import logging
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from logging.handlers import RotatingFileHandler
from typing import Any

import uvloop
import watchfiles
from aiohttp import web

from infinity_daemon import __version__
from infinity_daemon.daemon.api import Api
from infinity_daemon.daemon.environment import load_variables
from infinity_daemon.daemon.ledger import Ledger
from infinity_daemon.daemon.metrics import machine_readings
from infinity_daemon.daemon.models import SelectedModels
from infinity_daemon.daemon.notifier import Notifier
from infinity_daemon.daemon.own_tools import own_tools
from infinity_daemon.daemon.rap_manager import SessionRapManager
from infinity_daemon.daemon.sd_notify import Manager
from infinity_daemon.daemon.settings import parse_settings
from infinity_daemon.daemon.shapes import Check
from infinity_daemon.daemon.telemetry import SECRET_VARIABLES, Telemetry
from infinity_daemon.daemon.user_files import UserFile
from infinity_daemon.errors import BadInput, Conflict, InfinityError
from infinity_daemon.hosts.supervisor import Supervisor
from infinity_daemon.paths import Paths
from infinity_daemon.rap.callbacks import CallbackServer
from infinity_daemon.stores.disk import Disk
from infinity_daemon.stores.json_files import JsonStores
from infinity_daemon.system.builder import BUILTIN_TOOLS, AgentSystemBuilder
from infinity_daemon.system.clock import Clock
from infinity_daemon.system.tasks import Tasks
from infinity_daemon.triggers.webhook import CreateWebhook

log = logging.getLogger(__name__)
GRACE_SECONDS = 5
YOUNG_OBJECTS = 20_000
LOG_BYTES = 5 * 2**20


class Daemon:
    def __init__(self, paths: Paths, clock: Clock | None = None) -> None:
        self.paths, self.started, self.stopping = paths, time.time(), asyncio.Event()
        self.settings = UserFile(paths.settings, parse_settings)
        settings = self.settings.get()
        if self.settings.problem:
            raise BadInput(self.settings.problem)
        self.supervisor = Supervisor(paths.server_logs)
        clock = clock or Clock()
        self.ledger = Ledger(f"{paths.data}/usage", clock)
        self.models = SelectedModels(self.settings, self.supervisor, self.ledger)
        self.tools = SessionRapManager(paths, self.settings, self.supervisor)
        self.stores = stores = JsonStores(paths.data)
        self.notifier = Notifier(f"{paths.data}/notices", self.settings, self.supervisor)
        self.telemetry = Telemetry(self.models)
        builder = AgentSystemBuilder.new_local(stores.conversations, stores.state, self.telemetry)
        builder.thread_config(self.tools).with_sleep_tools().clock(clock).observer(self.ledger).notices(self.notifier)
        if settings.callbacks.public_url:
            builder.callback_url(settings.callbacks.public_url)
        self.system = self.models.system = self.tools.system = self.notifier.system = builder.build_local()
        self.system.grace_seconds = GRACE_SECONDS
        self.callbacks = CallbackServer(self.system, host=settings.callbacks.host, port=settings.callbacks.port)
        self.tools.own_tools = [*own_tools(self.system), self.notifier.tool()]
        self.tools.trigger_tools = [BUILTIN_TOOLS["schedule"], CreateWebhook(self.system, self.callbacks)]
        self.settings.on_change = self.reload
        self.reload()

    def reload(self) -> None:
        self.system.parts.limits = self.settings.get().limits
        secrets = *SECRET_VARIABLES, *self.models.key_variables()
        self.supervisor.secret_variables = {*self.supervisor.secret_variables, *secrets}
        self.tools.reload()

    def warnings(self) -> list[str]:
        """What concerns every session."""
        self.settings.get()
        problem = self.settings.problem and f"{self.settings.problem} The last good settings stay in use."
        return [warning for warning in (problem, self.callbacks.trouble, self.notifier.trouble) if warning]

    def status(self) -> dict[str, Any]:
        servers = self.tools.user_servers
        troubles = filter(None, [*servers.get().problems, servers.problem, self.telemetry.trouble])
        return {
            "version": __version__,
            "pid": os.getpid(),
            "started": self.started,
            **{name: getattr(self.paths, name) for name in ("socket", "settings", "data", "log")},
            "default_model": next(iter(self.models.names()), None),
            "keys": [name for name in self.models.key_variables() if os.environ.get(name)],
            "running_threads": self.system.running_threads,
            "processes": [{"name": child.name, "pid": child.pid} for child in self.supervisor.children],
            "warnings": [*self.warnings(), *troubles],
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
        tasks, api = Tasks(), Api(self)
        # A handler is cancelled when its client goes, or a stream with no news would never notice.
        runner = web.AppRunner(api.app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        async with AsyncExitStack() as exits:
            exits.push_async_callback(self.models.aclose)
            exits.push_async_callback(self.tools.aclose)
            await runner.setup()
            exits.push_async_callback(runner.cleanup)
            await exits.enter_async_context(self.callbacks)
            await exits.enter_async_context(self.telemetry.watching(self.system.engine.hub))
            await exits.enter_async_context(self.notifier)
            exits.enter_context(self.system.engine.hub.listening(api.changes))
            await exits.enter_async_context(api.console)
            await exits.enter_async_context(self.system)
            await web.SockSite(runner, _private_socket(self.paths.socket), backlog=1024).start()
            exits.callback(Disk().remove, self.paths.socket)
            tasks.start(self._watch_settings())
            exits.push_async_callback(tasks.cancel)
            exits.callback(self.stopping.set)
            log.info("infinity %s is listening at %s", __version__, self.paths.socket)
            yield

    async def _watch_settings(self) -> None:
        """Each use of a file also looks at it, so this only makes an edit count while nothing else happens."""
        files = {self.paths.settings, self.paths.tool_servers}
        with suppress(OSError):
            async for _ in watchfiles.awatch(
                self.paths.config,
                watch_filter=lambda _, path: path in files,
                recursive=False,
                step=200,
                stop_event=self.stopping,
            ):
                self.reload()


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


def take_home(paths: Paths) -> int:
    """Make the folders, and return the lock that makes this the only daemon on them."""
    try:
        for folder in (paths.config, paths.runtime, paths.data, paths.logs, paths.server_logs):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        for folder in (paths.data, paths.logs):
            os.chmod(folder, 0o700)
        return Disk().open(paths.lock, create=True, wait=False)
    except BlockingIOError:
        raise Conflict(f"A daemon is already running at {paths.socket}. `infinity shutdown` stops it.") from None
    except OSError as error:
        raise InfinityError(
            f"{error.filename} cannot be used: {error.strerror}. Set INFINITY_HOME to a folder of yours."
        ) from None


def _set_up_logging(paths: Paths) -> logging.Handler | None:
    """Returns the log's handler, unless standard error goes to the log anyway."""
    file = RotatingFileHandler(paths.log, maxBytes=LOG_BYTES, backupCount=1, errors="replace")
    apart = not os.path.samestat(os.fstat(sys.stderr.fileno()), os.stat(paths.log))
    handlers: list[logging.Handler] = [file, logging.StreamHandler()] if apart else [file]
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING, handlers=handlers)
    logging.getLogger("infinity_daemon").setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk is reported where it matters.
    faulthandler.enable()  # A watchdog ends a stuck daemon with SIGABRT, and this shows where it was stuck.
    return file if apart else None


async def _serve(paths: Paths) -> None:
    manager, tasks = Manager(), Tasks()
    load_variables(paths)
    daemon, loop = Daemon(paths), asyncio.get_running_loop()

    def ready() -> None:
        manager.tell(
            "READY=1", f"STATUS={daemon.settings.problem or f'Listening at {paths.socket}'}".replace("\n", " ")
        )

    def reload() -> None:
        if not daemon.stopping.is_set():
            manager.tell("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            daemon.reload()
            log.info("%s", daemon.settings.problem or "The settings have been read again")
            ready()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, daemon.stopping.set)
    loop.add_signal_handler(signal.SIGHUP, daemon.reload)
    tasks.start(manager.feed_watchdog())
    async with daemon.running():
        gc.freeze()  # What the imports made is here for good, and need not be walked again.
        gc.set_threshold(YOUNG_OBJECTS)  # What running turns hold would else be taken for old, and bring on full walks.
        loop.add_signal_handler(signal.SIGHUP, reload)
        ready()
        await daemon.stopping.wait()
        manager.tell("STOPPING=1")
    await tasks.cancel()
    log.info("infinity has stopped")


def serve(paths: Paths) -> None:
    take_home(paths)
    log_file = _set_up_logging(paths)
    with suppress(ValueError, OSError):  # macOS allows 256 open files unless asked for more.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192 if hard < 0 else min(8192, hard)), hard))
    try:
        uvloop.run(_serve(paths))
    except InfinityError as error:
        if log_file:  # The caller prints it, but a service's standard error is not where `infinity logs` looks.
            log_file.handle(logging.makeLogRecord({"levelname": "ERROR", "msg": str(error)}))
        raise
