"""What every measurement uses: sizes, a scratch folder, child processes, alternating runs, and figures."""

import asyncio
import operator
import os
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

K = TypeVar("K")
ROOT = Path(__file__).parents[2]
COMPARISONS = {"<=": operator.le, ">=": operator.ge}
SAME = ("<=", 1.5)
"""The target for two costs that should not differ, with room for noise."""


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    target: tuple[str, float] | None = None

    @property
    def met(self) -> bool | None:
        return self.target and COMPARISONS[self.target[0]](self.value, self.target[1])

    def __str__(self) -> str:
        digits = 0 if abs(self.value) >= 100 or isinstance(self.value, int) else 1 if abs(self.value) >= 10 else 2
        line = f"  {self.name:<62}{self.value:>9,.{digits}f} {self.unit:<8}"
        if self.target is None:
            return line.rstrip()
        return f"{line}{self.target[0]} {self.target[1]:<6g}{'met' if self.met else 'MISSED'}"


class Cost(NamedTuple):
    ms: float
    cpu_ms: float


@dataclass
class Bench:
    """One measurement's surroundings. All that it starts ends with it."""

    quick: bool
    scratch: Path
    exits: AsyncExitStack
    figures: list[Figure] = field(default_factory=list)

    @property
    def log(self) -> Path:
        """The children's standard error."""
        return self.scratch / "children.log"

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def report(self, name: str, value: float, unit: str, target: tuple[str, float] | None = None) -> None:
        self.figures.append(figure := Figure(name, value, unit, target))
        print(figure, flush=True)

    def compare(self, values: Mapping[str, float], unit: str, target: tuple[str, float] | None) -> None:
        """Report two values, and the second as a multiple of the first."""
        for name, value in values.items():
            self.report(name, value, unit)
        (_, base), (name, value) = values.items()
        self.report(f"{name}, as a ratio", value / base, "x", target)

    def environment(self, **more: str) -> dict[str, str]:
        """No key, proxy or tracing setting of the user's reaches a child."""
        return {"PATH": os.environ["PATH"], "HOME": str(self.scratch), "PYTHONPATH": str(ROOT), **more}

    @asynccontextmanager
    async def child(self, *command: object, **env: str) -> AsyncIterator[asyncio.subprocess.Process]:
        with self.log.open("ab") as log:
            streams = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "stderr": log}
            process = await asyncio.create_subprocess_exec(
                *map(str, command), cwd=self.scratch, env=self.environment(**env), **streams
            )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            process.stdin.close()
            await process.wait()


async def alternate(runs: int, works: Mapping[K, Callable[[], Awaitable[Any]]]) -> dict[K, Any]:
    """Run each in turn, so that a busy moment falls on all alike. Returns medians, field by field for a `Cost`."""
    samples: dict[K, list[Any]] = {name: [] for name in works}
    for _ in range(runs):
        for name, work in works.items():
            samples[name].append(await work())
    return {name: _median(values) for name, values in samples.items()}


def _median(values: list[Any]) -> Any:
    if isinstance(values[0], tuple):
        return type(values[0])(*map(statistics.median, zip(*values, strict=True)))
    return statistics.median(values)


async def timed(work: Awaitable[object], *, per: int = 1, pid: int | None = None) -> Cost:
    """The time that it takes, and the CPU time that this process or that one uses meanwhile."""
    start, cpu = time.perf_counter(), cpu_seconds(pid)
    await work
    return Cost(1000 * (time.perf_counter() - start) / per, 1000 * (cpu_seconds(pid) - cpu) / per)


def cpu_seconds(pid: int | None = None) -> float:
    if pid is None:
        return time.process_time()
    if sys.platform == "linux":  # As clock_getcpuclockid does. psutil counts in ticks of 10 ms there.
        return time.clock_gettime(~pid << 3 | 2)
    return sum(psutil.Process(pid).cpu_times()[:2])


def memory_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


def disk_mb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
