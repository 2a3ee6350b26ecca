"""The daemon as a process: its lock, its log, its limits and its signals."""

import asyncio
import faulthandler
import gc
import logging
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from logging.handlers import RotatingFileHandler

import uvloop

from infinity_daemon.daemon.config.environment import load_variables
from infinity_daemon.daemon.main import Daemon
from infinity_daemon.daemon.ops.sd_notify import ServiceManager
from infinity_daemon.errors import Conflict, InfinityError
from infinity_daemon.paths import Paths
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.system.tasks import Tasks

logger = logging.getLogger(__name__)
YOUNG_OBJECTS = 20_000
"""How many new objects bring on a garbage collection."""
OPEN_FILES = 8192
LOG_BYTES = 5 * 2**20


def take_home(paths: Paths, worker: int = 0) -> int:
    """Make the folders, and return the lock that makes this the only daemon on them, or the only such worker."""
    try:
        for folder in (paths.config, paths.runtime, paths.data, paths.logs, paths.server_logs):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        for folder in (paths.data, paths.logs):
            os.chmod(folder, 0o700)
        lock_path = f"{paths.data}/worker{worker}.lock" if worker else paths.lock
        return Disk().lock(lock_path)
    except BlockingIOError:
        raise Conflict(f"A daemon is already running at {paths.socket}. `infinity shutdown` stops it.") from None
    except OSError as error:
        raise InfinityError(
            f"{error.filename} cannot be used: {error.strerror}. Set INFINITY_HOME to a folder of yours."
        ) from None


def serve(paths: Paths, *, as_worker: bool = False, preloads: bool = False) -> None:
    """Run the daemon, or a worker, until it is told to stop.

    If it `preloads`, it loads the default model's SDK as soon as it is ready. Otherwise the first request does.
    """
    worker = 0
    if as_worker:
        worker = _take_worker_number(paths)
        paths = paths._replace(logs=f"{paths.logs}/worker{worker}")
        os.makedirs(paths.server_logs, mode=0o700, exist_ok=True)
    else:
        take_home(paths)
    log_file = _set_up_logging(paths)
    _raise_limit_on_open_files()
    try:
        uvloop.run(_serve(paths, worker, preloads))
    except InfinityError as error:
        if log_file:  # The caller prints it, but a service's standard error is not where `infinity logs` looks.
            log_file.handle(logging.makeLogRecord({"levelname": "ERROR", "msg": str(error)}))
        raise


def _take_worker_number(paths: Paths) -> int:
    """Take the lowest number that is free, so that a worker which starts again is the same node as before."""
    number = 1
    while True:
        with suppress(Conflict):
            take_home(paths, number)
            return number
        number += 1


def _set_up_logging(paths: Paths) -> logging.Handler | None:
    """Log to the file and to standard error. Returns the file's handler, or None if those two are one."""
    file = RotatingFileHandler(paths.log, maxBytes=LOG_BYTES, backupCount=1, errors="replace")
    handlers: list[logging.Handler] = [file]
    stderr_is_the_log = os.path.samestat(os.fstat(sys.stderr.fileno()), os.stat(paths.log))
    if not stderr_is_the_log:
        handlers.append(logging.StreamHandler())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING, handlers=handlers)
    logging.getLogger("infinity_daemon").setLevel(logging.INFO)
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # It would warn of each try in an outage.
    logging.raiseExceptions = False  # A full disk is reported where it matters.
    faulthandler.enable()  # A watchdog ends a stuck daemon with SIGABRT, and this shows where it was stuck.
    return None if stderr_is_the_log else file


def _raise_limit_on_open_files() -> None:
    """Ask for more than the default, which on macOS is 256."""
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        is_unlimited = hard < 0
        wanted = OPEN_FILES if is_unlimited else min(OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


async def _serve(paths: Paths, worker: int, preloads: bool) -> None:
    manager = ServiceManager()
    load_variables(paths)
    time.tzset()  # TZ may be among them.
    daemon = Daemon(paths, worker=worker)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, daemon.stopping.set)
    loop.add_signal_handler(signal.SIGINT, daemon.stopping.set)
    loop.add_signal_handler(signal.SIGHUP, daemon.reload)  # Until it is ready, the manager must not be told so.
    tasks = Tasks()
    tasks.start(manager.feed_watchdog())
    async with daemon.running():
        gc.freeze()  # What start-up made is here for good, and need not be walked again.
        gc.set_threshold(YOUNG_OBJECTS)  # What running turns hold would else be taken for old, and bring on full walks.
        loop.add_signal_handler(signal.SIGHUP, _reload, daemon, manager)
        _tell_ready(daemon, manager)
        if preloads:  # No sooner: threads take turns, so an import beside start-up delays that by as much as it gains.
            tasks.start(_preload(daemon))
        await daemon.stopping.wait()
        manager.tell("STOPPING=1")
    await tasks.cancel()
    logger.info("infinity has stopped")


async def _preload(daemon: Daemon) -> None:
    await daemon.services.models.preload()
    gc.freeze()  # An SDK is here for good too, and one walk of it would hold every session up for up to 100 ms.


def _reload(daemon: Daemon, manager: ServiceManager) -> None:
    if daemon.stopping.is_set():
        return
    manager.tell("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
    daemon.reload()
    logger.info("%s", daemon.settings.problem or "The settings have been read again")
    _tell_ready(daemon, manager)


def _tell_ready(daemon: Daemon, manager: ServiceManager) -> None:
    doing = daemon.doing[0].upper() + daemon.doing[1:]  # `capitalize` would put a path in lower case.
    status = (daemon.settings.problem or doing).replace("\n", " ")
    manager.tell("READY=1", f"STATUS={status}")
