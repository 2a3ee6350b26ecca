"""What every provider promises."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from infinity_daemon.core import messages
from infinity_daemon.core.messages import ModelMessage
from infinity_daemon.core.values import Image, Usage
from infinity_daemon.models.base import AccessRefused, BrokenReply, ContextOverflow, ProviderError, ProviderUnavailable
from infinity_daemon.models.encoders.images import NO_IMAGE
from tests.model_server import APIS, KEY, Call, Cut, Fail, HangUp, ModelServer, Raw, Stall

PICTURE = Image(media_type="image/png", data="cGljdHVyZQ==")


def history(request):
    text = json.dumps(request.body.get("messages") or request.body["input"])
    return json.loads(text.replace(', "cache_control": {"type": "ephemeral"}', ""))


async def test_text_streams_and_calls_come_whole(server, talk):
    server.queue(["Let me see, 世界.", Call("echo", text="a"), Call("echo", text="b")])
    reply = await talk.turn()
    assert reply.text == "".join(delta.text for delta in talk.deltas) == "Let me see, 世界."
    assert len(talk.deltas) > 1
    assert (reply.is_whole, reply.was_filtered) == (True, False)
    assert [json.loads(call.arguments) for call in reply.calls] == [{"text": "a"}, {"text": "b"}]
    (request,) = server.requests
    assert reply.usage == Usage(input_tokens=request.tokens, output_tokens=10)
    assert (request.model, request.system, request.tools) == ("small", "Be brief.", ["echo"])
    assert request.headers["Authorization"] == f"Bearer {KEY}"


async def test_each_request_extends_the_last(server, talk):
    server.queue([Call("echo", text="a"), Call("echo")], Fail(503), "done")
    await talk.turn()
    with pytest.raises(ProviderUnavailable):
        await talk.ask(None)
    await talk.turn("are you there?")
    talk.messages = [replace(message, encoded={}) for message in talk.messages]  # as after a restart
    await talk.ask("more")
    for before, after in zip(server.requests, server.requests[1:], strict=False):
        assert history(after)[: len(history(before))] == history(before)


async def test_a_message_is_encoded_once(server, talk):
    await talk.turn("as first sent")
    talk.messages[0].text = "changed behind its back"
    await talk.ask()
    assert server.requests[-1].turns[0].text == "as first sent"


@pytest.mark.parametrize("other", APIS)
async def test_a_history_moves_to_any_other_api(server, talk, talk_to, other):
    server.queue(["Looking.", Call("echo", text="a")])
    await talk.turn()
    moved = talk_to(other)
    moved.messages = talk.messages
    await moved.ask("and now?")
    assert [turn.role for turn in server.requests[-1].turns] == ["user", "assistant", "tool", "user"]


async def test_images_reach_only_a_model_that_sees(server, talk):
    server.queue([Call("echo"), Call("echo")])
    await talk.turn(images=(PICTURE,))
    await talk.ask("and this", (PICTURE,))
    talk.model = replace(talk.model, images=True)
    await talk.ask(None)
    blind, seeing = server.requests[-2:]
    assert (sum(turn.images for turn in blind.turns), blind.text.count(NO_IMAGE)) == (0, 3)
    assert (sum(turn.images for turn in seeing.turns), seeing.text.count(NO_IMAGE)) == (3, 0)


async def test_options_join_the_body_but_those_about_tools_need_tools(server, talk_to, api):
    talk = talk_to(api, options={"temperature": 0, "max_tokens": 7, "parallel_tool_calls": False})
    await talk.ask()
    talk.tools, talk.system = (), ""
    await talk.ask()
    with_tools, without = (request.body for request in server.requests)
    assert with_tools.items() >= talk.model.options.items()
    assert not {"tools", "parallel_tool_calls", "system", "instructions"} & without.keys()


async def test_a_pair_split_across_deltas_is_joined(server, talk):
    server.queue("a\ud83d\ude00b\ud83d")  # sent two characters at a time
    assert (await talk.ask()).text == "a😀b\ufffd"
    assert "".join(delta.text for delta in talk.deltas) == "a😀b"


@pytest.mark.parametrize("reply", [Cut("half an"), Cut("half an", politely=True), Raw(), Fail(200, "not a stream")])
async def test_a_stream_that_ends_early_is_broken(server, talk, reply):
    server.queue(reply)
    with pytest.raises(BrokenReply):
        await talk.ask()
    assert (await talk.ask(None)).text == "ok"


@pytest.mark.parametrize("begun", [True, False])
async def test_silence_has_a_deadline(server, talk_to, api, begun):
    talk = talk_to(server.provider(api, silence_seconds=0.2))
    server.queue(Stall("half an") if begun else Raw(Stall()))
    with pytest.raises(ProviderUnavailable, match=r"nothing came for 0\.2 seconds"):
        await talk.ask()


async def test_an_attempt_can_be_cancelled_and_the_provider_closed_and_used_again(server, talk):
    server.queue(Stall("half an"))
    attempt = asyncio.create_task(talk.ask())
    await server.sees("hello")
    attempt.cancel()
    with pytest.raises(asyncio.CancelledError):
        await attempt
    await talk.model.provider.aclose()
    assert (await talk.ask(None)).text == "ok"


async def test_closing_a_provider_does_not_fail_an_attempt_for_good(server, talk):
    await talk.ask()
    attempt = asyncio.create_task(talk.ask())
    await asyncio.sleep(0)
    await talk.model.provider.aclose()
    with pytest.raises(ProviderUnavailable):
        await attempt


async def test_a_rate_limit_is_one_attempt_and_tells_how_long_to_wait(server, talk):
    server.queue(Fail(429, "slow down", {"Retry-After": "172800"}))
    with pytest.raises(ProviderUnavailable, match="slow down") as caught:
        await talk.ask()
    assert (caught.value.retry_after_seconds, len(server.requests)) == (172800, 1)


async def test_a_refused_key_is_explained_and_not_shown(server, talk):
    server.queue(Fail(401, f"Incorrect key: {KEY}"))
    with pytest.raises(ProviderError, match=r"Incorrect key: \[key\]\. Check the provider's key") as caught:
        await talk.ask()
    assert type(caught.value) is AccessRefused


async def test_a_long_history_overflows(server, talk):
    server.window = 10
    with pytest.raises(ContextOverflow):
        await talk.ask("word " * 100)


async def test_a_server_that_is_down_is_unavailable(talk_to, api):
    async with ModelServer() as gone:
        talk = talk_to(gone.provider(api))
    with pytest.raises(ProviderUnavailable, match=r"no answer from 127\.0\.0\.1") as caught:
        await talk.ask()
    assert type(caught.value) is ProviderUnavailable
    assert await talk.model.provider.describe("small") is None
    await talk.model.provider.aclose()


async def test_a_connection_that_was_closed_is_replaced_once(server, talk):
    server.queue(HangUp(), "here", HangUp(), HangUp())
    assert (await talk.ask()).text == "here"
    with pytest.raises(ProviderUnavailable):
        await talk.ask()


async def test_many_threads_share_a_provider(server, talk):
    server.default = lambda request: request.last
    requests = [replace(talk.request(), messages=[ModelMessage("user", f"thread {n}")]) for n in range(30)]
    replies = await asyncio.gather(*(talk.model.provider.complete(request, lambda _: None) for request in requests))
    assert [reply.text for reply in replies] == [f"thread {n}" for n in range(30)]


def test_making_providers_imports_no_sdk():
    script = f"""
import sys
from infinity_daemon.models.factory import make_provider
for api in {APIS}:
    make_provider(api, name="test", base_url="http://127.0.0.1:1", api_key="dummy")
assert not {{"openai", "anthropic", "genai_prices", "botocore", "httpx2"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


async def test_a_history_is_sent_the_same_however_much_of_it_was_sent_before(server, talk):
    async def sent(whole):
        await talk.model.provider.complete(replace(talk.request(), messages=whole), lambda _: None)
        return server.requests[-1].body

    def turn(n):
        calls = tuple(messages.Call(id=f"call_{n}_{k}", name="echo", arguments={}) for k in range(1 + n % 3))
        results = [ModelMessage("tool", call.id, (PICTURE,) * (n % 3), call=call.id) for call in calls]
        return [ModelMessage("user", f"question {n}"), ModelMessage("assistant", "", calls=calls), *results]

    turns = [turn(n) for n in range(12)]
    edited = [turns[0], turn(8), *turns[2:8]]
    for chosen in (turns[:7], turns, turns[:5], edited, turns):
        whole = [message for each in chosen for message in each]
        assert await sent(whole) == await sent([replace(message, encoded={}) for message in whole])


async def test_a_message_stays_encoded_for_a_model_and_its_fallback(server, talk):
    chosen = talk.model
    await talk.ask("as first sent")
    talk.model = replace(chosen, model_id="fallback")
    await talk.ask(None)
    talk.messages[0].text = "changed behind its back"
    await talk.ask(None)
    talk.model = chosen
    await talk.ask(None)
    assert [request.last for request in server.requests] == ["as first sent"] * 4


async def test_closing_a_provider_ends_the_reply_that_it_is_reading(server, talk):
    server.queue(Stall("It was a dark"))
    asking = asyncio.create_task(talk.ask())
    while not talk.deltas:
        await asyncio.sleep(0.01)
    await talk.model.provider.aclose()
    with pytest.raises(BrokenReply):
        await asyncio.wait_for(asking, 30)
