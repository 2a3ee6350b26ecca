import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from infinity_daemon.daemon.ops.exposition import Scrape
from infinity_daemon.daemon.ops.metrics import MAX_SERIES, READINGS, Metrics
from tests.model_server import Call, Fail
from tests.world import tool_server


@pytest.fixture(autouse=True)
def no_ambient_collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def exports(aiohttp_server, monkeypatch):
    bodies = []

    async def take(request):
        bodies.append(await request.read())
        return web.Response()

    (app := web.Application()).router.add_post("/v1/traces", take)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", str((await aiohttp_server(app, host="127.0.0.1")).make_url("")))
    return bodies


def samples(body):
    """Returns each value by its metric's name and its labels' values, which are in the order of their names."""
    families = text_string_to_metric_families(body.decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def work(world, model):
    world.use(tool_server())
    model.queue([Call("echo", text="private argument"), Call("made_up")], "private answer", Fail(401, "private error"))
    session = await world.session()
    await session.ask("private question")
    await session.say("again")
    await session.becomes("failed")
    return session


async def test_metrics_count_requests_tokens_calls_and_failures(world, model):
    usage = (await (await work(world, model)).info())["usage"]
    found = samples(await (await world.http.get("/v1/metrics")).read())
    assert found["infinity_model_requests_total", "test/one", "ok"] == 2
    assert found["infinity_model_requests_total", "test/one", "AccessRefused"] == 1
    assert found["infinity_model_request_seconds_bucket", "+Inf", "test/one"] == 3
    assert found["infinity_tokens_total", "test/one", "input"] == usage["input_tokens"] > 0
    assert found["infinity_tool_calls_total", "ok", "echo"] == 1
    assert found["infinity_tool_calls_total", "error", "made_up"] == 1
    assert found["infinity_threads_held_total", "failed"] == found["infinity_child_processes",] == 1
    assert found["process_resident_memory_bytes",] > 10**7


def test_labels_stay_text_and_their_number_is_bounded():
    metrics, awkward = Metrics(), 'a"} 1\nb\\'
    for tool in [awkward, *map(str, range(MAX_SERIES + 9))]:
        metrics.observe("infinity_tool_call_seconds", tool, seconds=1)
    found = samples(Scrape(metrics, {}).as_text())
    assert [found["infinity_tool_call_seconds_bucket", bound, awkward] for bound in ("0.25", "1", "5")] == [0, 1, 1]
    assert found["infinity_tool_call_seconds_count", "other"] == 10


def test_the_manual_lists_every_metric():
    manual = (Path(__file__).parents[2] / "docs/operating.md").read_text()
    text = Scrape(Metrics(), dict.fromkeys(READINGS, 0)).as_text().decode()
    assert set(re.findall(r"`((?:infinity|process)_\w+)`", manual)) == set(re.findall(r"# TYPE (\w+)", text))


async def test_a_turn_is_one_trace_and_no_text_is_exported(world, model, exports):
    session = await work(world, model)
    await world.stop()
    assert b"private" not in b"".join(exports)
    batches = [batch for body in exports for batch in ExportTraceServiceRequest.FromString(body).resource_spans]
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    turn, failed = [span for span in spans if span.name == "invoke_agent infinity"]
    inside = [span for span in spans if span.parent_span_id == turn.span_id]
    assert sorted(span.name for span in inside) == ["chat one", "chat one", "execute_tool echo", "execute_tool made_up"]
    about = {pair.key: pair.value.string_value or pair.value.int_value for pair in inside[0].attributes}
    assert about["gen_ai.conversation.id"] == session.id
    assert about["gen_ai.provider.name"] == "test"
    assert about["gen_ai.usage.input_tokens"] > 0
    assert (turn.status.code, failed.status.code) == (0, 2)
    assert turn.trace_id != failed.trace_id


@pytest.mark.parametrize(("name", "value"), [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")])
async def test_the_standard_switches_turn_spans_off(world, exports, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    await (await world.session()).ask("hello")
    await world.stop()
    assert exports == []


async def test_a_missing_extra_is_a_warning_and_work_goes_on(world, exports, monkeypatch):
    monkeypatch.setitem(sys.modules, "infinity_daemon.daemon.ops.spans", None)
    await (await world.session()).ask("hello")
    assert "otel" in (await world.ok("GET", "/status"))["warnings"][0]


def test_the_daemon_loads_none_of_it_unasked():
    code = "import sys, infinity_daemon.daemon.process; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {
        "opentelemetry",
        "prometheus_client",
        "infinity_daemon.daemon.ops.doctor",
        "infinity_daemon.client.service",
    } & set(loaded)
