"""The same agent on each system. Each runs in a process of its own, under `scripts.benchmarks.runners.__main__`.

A module's `start(folder, url)` is a context manager that gives a `Runner`. With a `url`, the model and the tool are
called there over HTTP. Without one, both are instant and in the process.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from scripts.benchmarks.workload import Turn


class Runner(NamedTuple):
    ask: Callable[[Turn], Awaitable[str]]
    """Returns the answer once it is on disk."""
    seed: Callable[[list[Turn]], Awaitable[object]] | None = None
    """Store the first turns of a conversation without running them."""
