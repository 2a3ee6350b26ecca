"""What each provider is asked to cache, and for how long, given what is known of the next wake."""

import json
from dataclasses import replace

import pytest

from infinity_daemon.models.base import Reuse
from infinity_daemon.models.openai_responses import OpenAIResponsesProvider
from tests.model_server import Call, Raw, message_end, message_start

CLAUDE = "claude-haiku-4-5"
claude_apis = pytest.mark.parametrize(
    ("api", "name", "model_id"),
    [
        ("anthropic", "test", CLAUDE),
        ("bedrock", "test", "global.anthropic.claude-sonnet-5-6"),
        ("openai", "openrouter", "anthropic/claude-sonnet-5.6"),
    ],
)


async def ask(talk, reuse):
    return await talk.model.provider.complete(replace(talk.request(), reuse=reuse), talk.deltas.append)


async def lifetimes(server, talk, reuse):
    """Return the lifetime of each cache mark, in order, in the request after a task and two rounds of calls."""
    server.queue([Call("echo")], [Call("echo")])
    await talk.turn("The task.")
    await talk.turn(None)
    await ask(talk, reuse)
    body = server.requests[-1].body
    blocks = [*body.get("system", ()), *(part for message in body["messages"] for part in message["content"] or ())]
    return [block["cache_control"].get("ttl", "5m") for block in blocks if "cache_control" in block]


@claude_apis
async def test_only_what_the_next_run_reads_is_cached_for_the_hour(server, talk_to, api, name, model_id):
    reuse = Reuse(after_seconds=1_800, messages=1)
    assert await lifetimes(server, talk_to(api, model_id, name), reuse) == ["1h", "1h", "5m", "5m"]


@pytest.mark.parametrize(
    ("reuse", "expected"),
    [
        (Reuse(after_seconds=60, is_only_round=True), ["5m"] * 3),
        (Reuse(after_seconds=300), ["1h"] * 3),
        (Reuse(after_seconds=3_600), ["5m"] * 3),
        (Reuse(after_seconds=3_600, is_only_round=True), []),
    ],
)
async def test_no_cache_is_bought_that_will_have_expired(server, talk_to, reuse, expected):
    assert await lifetimes(server, talk_to("anthropic", CLAUDE), reuse) == expected


async def test_a_model_that_may_not_have_the_hour_is_not_asked_for_it(server, talk_to):
    talk = talk_to("bedrock", "us.anthropic.claude-sonnet-4-20250514-v1:0")
    assert await lifetimes(server, talk, Reuse(after_seconds=1_800)) == ["5m"] * 3


@pytest.mark.parametrize(
    ("told", "dollars"),
    [({"cache_creation": {"ephemeral_1h_input_tokens": 600, "ephemeral_5m_input_tokens": 400}}, 0.0017), ({}, 0.002)],
)
async def test_tokens_that_are_cached_for_the_hour_cost_twice_the_input_price(server, talk_to, told, dollars):
    talk = talk_to("anthropic", CLAUDE)
    await talk.ask()
    start = message_start(input_tokens=0, output_tokens=0, cache_creation_input_tokens=1_000, **told)
    server.queue(Raw(start, *message_end("end_turn")))
    usage = (await ask(talk, Reuse(after_seconds=1_800))).usage
    assert usage.cost == pytest.approx(dollars + usage.output_tokens * 5e-6)


@pytest.mark.parametrize(("model_id", "breakpoints"), [("gpt-6.2-sol", 1), ("gpt-5.5", 0)])
async def test_a_jobs_runs_share_openais_cache(talk_to, model_id, breakpoints):
    talk = talk_to("openai-responses", model_id)
    await talk.turn("The task.")
    first = replace(talk.request(), reuse=Reuse(key="job", messages=1))

    def body(request, host="api.openai.com"):
        _, data = OpenAIResponsesProvider._encode(talk.model.provider, request, host)
        return json.loads(data)

    assert body(first)["prompt_cache_key"] == body(replace(first, thread_id="other"))["prompt_cache_key"]
    assert body(first)["prompt_cache_key"] != body(talk.request())["prompt_cache_key"]
    assert str(body(first)["input"][0]).count("prompt_cache_breakpoint") == breakpoints
    assert "prompt_cache" not in str(body(first, "127.0.0.1"))
