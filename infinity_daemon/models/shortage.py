"""Treats a shortage of file descriptors or memory as passing trouble: `load_in_thread` and `shortage_as_outage`.

SDKs and the catalog are loaded on first use, which may come just when the process has nothing to spare.
"""

import asyncio
import errno
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ExtensionFileLoader
from importlib.metadata import MetadataPathFinder
from typing import TypeVar

from infinity_daemon.models.base import ProviderUnavailable
from infinity_daemon.models.failures import causes_of

Loaded = TypeVar("Loaded")

SPARE_DESCRIPTORS = 4
"""How many descriptors must be free for a load to begin."""

_SHORTAGE_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
_SHORTAGE_WORDS = re.compile(
    r"too many open files|cannot allocate memory|failed to map segment|can't start new thread", re.IGNORECASE
)
"""How the dynamic loader, OpenSSL and `threading` report a shortage. Their errors have no such errno."""


async def load_in_thread(subject: str, load: Callable[[], Loaded]) -> Loaded:
    """Call a function that imports modules or reads files, in a worker thread.

    Raises ProviderUnavailable in a shortage, and the same call can then be made again.
    """
    with shortage_as_outage(subject):
        # Libraries often take a file that they cannot open for one that is missing, and remember that. So the
        # surest way to leave nothing broken is not to begin.
        _require_spare_descriptors()
        return await asyncio.to_thread(_load_or_undo, load)


@contextmanager
def shortage_as_outage(subject: str) -> Iterator[None]:
    """Raise ProviderUnavailable, which says that `subject` failed, in place of an error that a shortage caused."""
    try:
        yield
    except ProviderUnavailable:
        raise
    except Exception as error:
        if is_shortage(error):
            raise shortage_error(subject) from error
        raise


def shortage_error(subject: str) -> ProviderUnavailable:
    return ProviderUnavailable(
        f"{subject} failed: this process is short of file descriptors or memory. "
        "If that lasts, raise its limit on open files, or free some memory."
    )


def lacked_descriptors(error: BaseException) -> bool:
    """Tell whether a want of file descriptors is certain to have caused this error."""
    return any(isinstance(cause, OSError) and cause.errno in (errno.EMFILE, errno.ENFILE) for cause in causes_of(error))


def is_shortage(error: BaseException) -> bool:
    """Tell whether a shortage caused this error, or may have."""
    for cause in causes_of(error):
        if isinstance(cause, MemoryError):
            return True
        if isinstance(cause, OSError) and cause.errno in _SHORTAGE_ERRNOS:
            return True
        if isinstance(cause, ImportError | OSError | RuntimeError) and _SHORTAGE_WORDS.search(str(cause)):
            return True
    # The true cause may have been swallowed, as when credentials are "not found" because their file would not open.
    try:
        _require_spare_descriptors()
    except OSError as probe_error:
        return probe_error.errno in _SHORTAGE_ERRNOS
    return False


def _require_spare_descriptors() -> None:
    """Raise OSError unless a few more files can be opened."""
    with ExitStack() as descriptors:
        for _ in range(SPARE_DESCRIPTORS):
            descriptors.callback(os.close, os.open(os.devnull, os.O_RDONLY))


def _load_or_undo(load: Callable[[], Loaded]) -> Loaded:
    modules_before = set(sys.modules)
    try:
        return load()
    except Exception:
        _forget_orphaned_modules(set(sys.modules) - modules_before)
        # A folder that could not be listed is remembered as one with no packages in it.
        MetadataPathFinder().invalidate_caches()
        raise


def _forget_orphaned_modules(names: set[str]) -> None:
    """Forget those of these modules whose package failed to import.

    Python forgets only the package. Imported again, it would lack its older submodules as attributes, and they would
    go on using the half of it that failed.
    """
    for name in sorted(names):  # A package comes before its submodules.
        package = name.rpartition(".")[0]
        if not package or package in sys.modules:
            continue
        loader = getattr(sys.modules.get(name), "__loader__", None)
        if not isinstance(loader, ExtensionFileLoader):  # Many extension modules cannot be loaded twice.
            sys.modules.pop(name, None)
