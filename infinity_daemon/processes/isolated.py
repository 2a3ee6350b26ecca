"""`run_isolated`: calls a function in a child process, where a crash, a hang or a hunger for memory hurts nothing else.

It is for parsers of files from outside. All calls share one child, and take turns. The child is started by the first
call, and is ended when it has been idle for a while, or has failed.
"""

import asyncio
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any, TypeVar

from infinity_daemon.errors import Unavailable
from infinity_daemon.processes.groups import signal_group, start_group

T = TypeVar("T")
CALL_SECONDS = 30
IDLE_SECONDS = 30
MEMORY_BYTES = 1536 * 2**20
"""The child's limit, which only Linux enforces."""
LOADER_VARIABLE_PREFIXES = ("PYTHON", "LD_", "DYLD_")


class IsolatedFailure(Exception):
    """The work crashed, or met a limit. The message is a clause about its input, such as "it takes over 30 seconds"."""


async def run_isolated(function: Callable[..., T], *args: object, seconds: float = CALL_SECONDS) -> T:
    """Return `function(*args)`, or raise its exception.

    The child imports the function by its name, so it must be at the top of a module, and one that imports little.
    Its arguments and its result are pickled. Raises IsolatedFailure, or Unavailable if no child can be started.
    """
    runner = _runner()
    result: T = await asyncio.get_running_loop().run_in_executor(runner.thread, runner.call, function, args, seconds)
    return result


class _Child:
    """One child process, from its start until `close`."""

    def __init__(self) -> None:
        self._socket, childs_socket = socket.socketpair()
        with childs_socket, ExitStack() as on_failure:
            on_failure.enter_context(self._socket)
            module = "infinity_daemon.processes.isolated_child"
            self._process = start_group(
                [sys.executable, "-P", "-m", module, str(MEMORY_BYTES)],
                folder="/",
                environment=_child_environment(),
                stdout=childs_socket.fileno(),
                stderr=None,
            )
            on_failure.pop_all()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: bytes, seconds: float) -> tuple[Any, Exception | None]:
        """Return the function's result and its exception. After an IsolatedFailure, this child is of no more use."""
        self._socket.settimeout(seconds)
        try:
            self._socket.sendall(request)
            with self._socket.makefile("rb") as replies:
                result, error = pickle.load(replies)
        except TimeoutError:
            raise IsolatedFailure(f"it takes over {seconds:g} seconds") from None
        except (OSError, EOFError, pickle.UnpicklingError):
            raise IsolatedFailure("it crashes the program that reads it") from None
        if isinstance(error, MemoryError):
            raise IsolatedFailure(f"it takes over {MEMORY_BYTES // 2**20:,} MiB of memory")
        return result, error

    def close(self) -> None:
        signal_group(self._process, signal.SIGKILL)
        self._socket.close()
        self._process.wait()


class _Runner:
    """The owner of the child. It uses threads and no event loop, so that all loops of a program can share it."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "infinity-isolated")
        self._lock = threading.Lock()
        self._child: _Child | None = None
        self._idle_timer: threading.Timer | None = None

    def call(self, function: Callable[..., Any], args: tuple[object, ...], seconds: float) -> Any:
        request = pickle.dumps((function, args))
        with self._lock:
            try:
                result, error = self._live_child().ask(request, seconds)
            except IsolatedFailure:
                self._end_child()
                raise
            finally:
                self._restart_idle_timer()
        if error:
            raise error
        return result

    def _live_child(self) -> _Child:
        if self._child and self._child.is_alive:
            return self._child
        self._end_child()
        try:
            self._child = _Child()
        except OSError as error:
            raise Unavailable(f"No process can be started just now: {error.strerror}.") from None
        return self._child

    def _end_child(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _restart_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = threading.Timer(IDLE_SECONDS, self._end_idle_child)
        self._idle_timer.daemon = True
        self._idle_timer.start()

    def _end_idle_child(self) -> None:
        with self._lock:
            self._end_child()


@cache
def _runner() -> _Runner:
    return _Runner()


os.register_at_fork(after_in_child=_runner.cache_clear)


def _child_environment() -> dict[str, str]:
    """Return only what the child needs to import the same modules as we do, and so none of our secrets."""
    environment = {name: value for name, value in os.environ.items() if name.startswith(LOADER_VARIABLE_PREFIXES)}
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    return environment
