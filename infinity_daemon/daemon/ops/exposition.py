"""`Scrape`: the daemon's metrics as prometheus-client takes them. This is imported at the first scrape."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, InfoMetricFamily
from prometheus_client.registry import Collector

from infinity_daemon.core.values import clean
from infinity_daemon.daemon.ops.metrics import BUCKET_SECONDS, COUNTERS, HISTOGRAMS, READINGS, Metrics
from infinity_daemon.version import __version__

BUCKET_BOUNDS = [*map(str, BUCKET_SECONDS), "+Inf"]


class Scrape(Collector):
    def __init__(self, metrics: Metrics, readings: Mapping[str, float]) -> None:
        """`readings` has the present values of `READINGS`."""
        self._metrics = metrics
        self._readings = readings

    def as_text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield InfoMetricFamily("infinity_build", "The daemon's version.", {"version": __version__})

        for name, definition in COUNTERS.items():
            counter = CounterMetricFamily(name, definition.help, labels=definition.labels)
            for labels, count in self._metrics.counters[name].items():
                counter.add_metric([clean(label) for label in labels], count)
            yield counter

        for name, definition in HISTOGRAMS.items():
            histogram = HistogramMetricFamily(name, definition.help, labels=definition.labels)
            for labels, times in self._metrics.histograms[name].items():
                buckets = list(zip(BUCKET_BOUNDS, accumulate(times.counts), strict=True))
                histogram.add_metric([clean(label) for label in labels], buckets, times.total_seconds)
            yield histogram

        for name, value in self._readings.items():
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield family(name, READINGS[name].help, value)
