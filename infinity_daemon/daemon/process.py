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
from infinity_daemon.daemon.ops.sd_notify import Manager
from infinity_daemon.errors import Conflict, InfinityError
from infinity_daemon.paths import Paths
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.system.tasks import Tasks

log = logging.getLogger(__name__)
YOUNG_OBJECTS = 20_000
LOG_BYTES = 5 * 2**20


def take_home(paths: Paths, worker: int = 0) -> int:
    """Make the folders, and return the lock that makes this the only daemon on them, or the only such worker."""
    try:
        for folder in (paths.config, paths.runtime, paths.data, paths.logs, paths.server_logs):
            os.makedirs(folder, mode=0o700, exist_ok=True)
        for folder in (paths.data, paths.logs):
            os.chmod(folder, 0o700)
        return Disk().lock(f"{paths.data}/worker{worker}.lock" if worker else paths.lock)
    except BlockingIOError:
        raise Conflict(f"A daemon is already running at {paths.socket}. `infinity shutdown` stops it.") from None
    except OSError as error:
        raise InfinityError(
            f"{error.filename} cannot be used: {error.strerror}. Set INFINITY_HOME to a folder of yours."
        ) from None


def _take_a_number(paths: Paths) -> int:
    """The lowest that is free, so that a worker which starts again is the same node, and takes its jobs back."""
    number = 1
    while True:
        with suppress(Conflict):
            take_home(paths, number)
            return number
        number += 1


def _set_up_logging(paths: Paths) -> logging.Handler | None:
    """Returns the log's handler, unless standard error goes to the log anyway."""
    file = RotatingFileHandler(paths.log, maxBytes=LOG_BYTES, backupCount=1, errors="replace")
    apart = not os.path.samestat(os.fstat(sys.stderr.fileno()), os.stat(paths.log))
    handlers: list[logging.Handler] = [file, logging.StreamHandler()] if apart else [file]
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING, handlers=handlers)
    logging.getLogger("infinity_daemon").setLevel(logging.INFO)
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # It would warn of each try in an outage.
    logging.raiseExceptions = False  # A full disk is reported where it matters.
    faulthandler.enable()  # A watchdog ends a stuck daemon with SIGABRT, and this shows where it was stuck.
    return file if apart else None


async def _serve(paths: Paths, worker: int) -> None:
    manager, tasks = Manager(), Tasks()
    load_variables(paths)
    time.tzset()  # TZ may be among them.
    daemon, loop = Daemon(paths, worker=worker), asyncio.get_running_loop()

    def ready() -> None:
        status = daemon.settings.problem or daemon.doing[0].upper() + daemon.doing[1:]
        manager.tell("READY=1", f"STATUS={status}".replace("\n", " "))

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


def serve(paths: Paths, *, as_worker: bool = False) -> None:
    if worker := _take_a_number(paths) if as_worker else 0:
        paths = paths._replace(logs=f"{paths.logs}/worker{worker}")
        os.makedirs(paths.server_logs, mode=0o700, exist_ok=True)
    else:
        take_home(paths)
    log_file = _set_up_logging(paths)
    with suppress(ValueError, OSError):  # macOS allows 256 open files unless asked for more.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192 if hard < 0 else min(8192, hard)), hard))
    try:
        uvloop.run(_serve(paths, worker))
    except InfinityError as error:
        if log_file:  # The caller prints it, but a service's standard error is not where `infinity logs` looks.
            log_file.handle(logging.makeLogRecord({"levelname": "ERROR", "msg": str(error)}))
        raise
