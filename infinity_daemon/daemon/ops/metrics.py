"""Counters and histograms since the daemon started, in Prometheus's text format. docs/operating.md lists them."""

import shutil
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate

from infinity_daemon.core.values import Usage
from infinity_daemon.version import __version__

Labels = tuple[tuple[str, str], ...]
MAX_SERIES = 500
BUCKET_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300, 3600)
HELP = {
    "infinity_build_info": "The daemon's version.",
    "infinity_running_threads": "Threads that are at work now.",
    "infinity_child_processes": "Tool servers and model servers that are up.",
    "infinity_warnings": "The warnings that `infinity status` shows.",
    "infinity_data_free_bytes": "Room on the data folder's disk.",
    "infinity_threads_started_total": "Sessions and child threads that were opened.",
    "infinity_threads_held_total": "Times that a thread was retried, parked, paused or failed.",
    "infinity_messages_total": "Messages that were stored.",
    "infinity_model_requests_total": "Attempts to get a reply from a model.",
    "infinity_model_request_seconds": "How long those attempts took.",
    "infinity_tokens_total": "Tokens. The two cache types are parts of input.",
    "infinity_cost_dollars_total": "Spending, where the price is known.",
    "infinity_tool_calls_total": "Calls that got their result.",
    "infinity_tool_call_seconds": "From a call to its result, with any wait for approval.",
    "process_start_time_seconds": "When the daemon started.",
    "process_cpu_seconds_total": "The daemon's own user and system time.",
    "process_resident_memory_bytes": "The daemon's own resident memory.",
    "process_open_fds": "The daemon's open files and sockets.",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Metrics:
    def __init__(self) -> None:
        self._series: dict[str, dict[Labels, list[float]]] = {name: {} for name in HELP}
        self.add("infinity_build_info", version=__version__)
        self.add("infinity_threads_started_total", 0)

    def add(self, name: str, amount: float = 1, **labels: str) -> None:
        self._cells(name, labels, 1)[0] += amount

    def observe(self, name: str, seconds: float, **labels: str) -> None:
        """A histogram's cells are its buckets, the one without a bound, and the sum."""
        cells = self._cells(name, labels, len(BUCKET_SECONDS) + 2)
        cells[bisect_left(BUCKET_SECONDS, seconds)] += 1
        cells[-1] += max(seconds, 0)

    def spent(self, model: str, usage: Usage) -> None:
        for kind in ("input", "output", "cache_read", "cache_write"):
            self.add("infinity_tokens_total", getattr(usage, f"{kind}_tokens"), model=model, type=kind)
        if usage.cost is not None:
            self.add("infinity_cost_dollars_total", usage.cost, model=model)

    def _cells(self, name: str, labels: dict[str, str], size: int) -> list[float]:
        series, key = self._series[name], tuple(labels.items())
        if key not in series and len(series) >= MAX_SERIES:  # A model can make up any number of tool names.
            key = tuple((labels | {next(iter(labels)): "other"}).items())
        return series.get(key) or series.setdefault(key, [0] * size)

    def render(self, readings: Mapping[str, float]) -> bytes:
        """`readings` has the values that are looked up and not counted."""
        self._series |= {name: {(): [value]} for name, value in readings.items()}
        return "".join(f"{line}\n" for line in self._lines()).encode(errors="replace")

    def _lines(self) -> Iterator[str]:
        for name, series in self._series.items():
            histogram = name.startswith("infinity") and name.endswith("_seconds")
            yield f"# HELP {name} {HELP[name]}"
            yield f"# TYPE {name} {'histogram' if histogram else 'counter' if name.endswith('_total') else 'gauge'}"
            for labels, (*buckets, total) in series.items():
                if histogram:
                    for bound, count in zip((*BUCKET_SECONDS, "+Inf"), accumulate(buckets), strict=True):
                        yield _sample(f"{name}_bucket", (*labels, ("le", str(bound))), count)
                    yield _sample(f"{name}_count", labels, sum(buckets))
                yield _sample(name + "_sum" * histogram, labels, total)


def _sample(name: str, labels: Labels, value: float) -> str:
    pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels)
    return f"{name}{{{pairs}}} {value}" if pairs else f"{name} {value}"


def machine_readings(data_folder: str) -> dict[str, float]:
    import psutil

    process = psutil.Process()
    readings = {
        "process_cpu_seconds_total": sum(process.cpu_times()[:2]),
        "process_resident_memory_bytes": process.memory_info().rss,
        "process_open_fds": process.num_fds(),
    }
    with suppress(OSError):
        readings["infinity_data_free_bytes"] = shutil.disk_usage(data_folder).free
    return readings
