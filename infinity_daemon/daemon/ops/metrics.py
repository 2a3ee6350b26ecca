"""`Metrics`: counters and histograms since the daemon started. docs/operating.md lists them.

The counts are plain numbers, which exposition.py hands to prometheus-client at each scrape. So a daemon that nobody
scrapes never imports that, and counting takes no lock.
"""

import shutil
from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from infinity_daemon.core.values import Usage

MAX_SERIES = 500
BUCKET_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300, 3600)
LabelValues = tuple[str, ...]


class Definition(NamedTuple):
    help: str
    labels: tuple[str, ...] = ()


COUNTERS = {
    "infinity_threads_started_total": Definition("Sessions and child threads that were opened."),
    "infinity_threads_held_total": Definition("Times that a thread was retried, parked, paused or failed.", ("why",)),
    "infinity_messages_total": Definition("Messages that were stored.", ("role",)),
    "infinity_model_requests_total": Definition("Attempts to get a reply from a model.", ("model", "outcome")),
    "infinity_tokens_total": Definition("Tokens. The two cache types are parts of input.", ("model", "type")),
    "infinity_cost_dollars_total": Definition("Spending, where the price is known.", ("model",)),
    "infinity_tool_calls_total": Definition("Calls that got their result.", ("tool", "outcome")),
}
HISTOGRAMS = {
    "infinity_model_request_seconds": Definition("How long the attempts to get a reply took.", ("model",)),
    "infinity_tool_call_seconds": Definition("From a call to its result, with any wait for approval.", ("tool",)),
}
READINGS = {
    "infinity_running_threads": Definition("Threads that are at work now."),
    "infinity_child_processes": Definition("Tool servers and model servers that are up."),
    "infinity_warnings": Definition("The warnings that `infinity status` shows."),
    "infinity_data_free_bytes": Definition("Room on the data folder's disk."),
    "process_start_time_seconds": Definition("When the daemon started."),
    "process_cpu_seconds_total": Definition("The daemon's own user and system time."),
    "process_resident_memory_bytes": Definition("The daemon's own resident memory."),
    "process_open_fds": Definition("The daemon's open files and sockets."),
}
"""The metrics that are looked up at each scrape, and not counted."""


@dataclass(slots=True)
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKET_SECONDS) + 1))
    """How many times fell into each bucket and no earlier one. The last bucket has no bound."""
    total_seconds: float = 0


class Metrics:
    """Each method takes a metric's label values in the order of its `Definition`."""

    def __init__(self) -> None:
        self.counters: dict[str, dict[LabelValues, float]] = {name: {} for name in COUNTERS}
        self.histograms: dict[str, dict[LabelValues, Histogram]] = {name: {} for name in HISTOGRAMS}
        self.add("infinity_threads_started_total", amount=0)

    def add(self, name: str, *labels: str, amount: float = 1) -> None:
        series = self.counters[name]
        labels = _within_limit(series, labels)
        series[labels] = series.get(labels, 0) + amount

    def observe(self, name: str, *labels: str, seconds: float) -> None:
        series = self.histograms[name]
        labels = _within_limit(series, labels)
        if labels not in series:
            series[labels] = Histogram()
        histogram = series[labels]
        histogram.counts[bisect_left(BUCKET_SECONDS, seconds)] += 1
        histogram.total_seconds += max(seconds, 0)  # The clock may have been set back.

    def add_usage(self, model: str, usage: Usage) -> None:
        self.add("infinity_tokens_total", model, "input", amount=usage.input_tokens)
        self.add("infinity_tokens_total", model, "output", amount=usage.output_tokens)
        self.add("infinity_tokens_total", model, "cache_read", amount=usage.cache_read_tokens)
        self.add("infinity_tokens_total", model, "cache_write", amount=usage.cache_write_tokens)
        if usage.cost is not None:
            self.add("infinity_cost_dollars_total", model, amount=usage.cost)


def _within_limit(series: Mapping[LabelValues, object], labels: LabelValues) -> LabelValues:
    """Return the labels to count under. A model can make up any number of tool names, so new ones become "other"."""
    if labels in series or len(series) < MAX_SERIES:
        return labels
    return ("other", *labels[1:])


def machine_readings(data_folder: str) -> dict[str, float]:
    """Return those of `READINGS` that the operating system gives."""
    import psutil  # It is slow to import.

    process = psutil.Process()
    times = process.cpu_times()
    readings = {
        "process_cpu_seconds_total": times.user + times.system,
        "process_resident_memory_bytes": process.memory_info().rss,
        "process_open_fds": process.num_fds(),
    }
    with suppress(OSError):
        readings["infinity_data_free_bytes"] = shutil.disk_usage(data_folder).free
    return readings
