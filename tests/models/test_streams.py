"""Streams as real servers send them, and the data that they want back."""

import json
from dataclasses import replace

import pytest

from infinity_daemon.core.values import Usage
from infinity_daemon.models import http
from infinity_daemon.models.base import (
    AccessRefused,
    BrokenReply,
    ContextOverflow,
    ProviderError,
    ProviderUnavailable,
    RequestRejected,
)
from tests.model_server import APIS, Call, Cut, Fail, Raw, Stall, block, chunk, message_end, message_start, response_end

A, B = '{"text": "a"}', '{"text": "b"}'
USE = {"type": "tool_use", "id": "theirs", "name": "echo"}
THINKING = {"type": "thinking", "thinking": ""}
TEXT = {"type": "text", "text": ""}
messages_apis = pytest.mark.parametrize("api", ["anthropic", "bedrock"])


def piece(arguments="", name="echo", **labels):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **labels}])


def chat(*events, finish="stop"):
    return Raw(*events, chunk(finish), "[DONE]")


def messages(*events, reason="tool_use", **fields):
    return Raw(message_start(), *events, *message_end(reason, **fields))


def function_call(arguments, **fields):
    return {"type": "function_call", "call_id": "theirs", "name": "echo", "arguments": arguments, **fields}


def said(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


@pytest.mark.parametrize(
    "pieces",
    [
        [piece(A, id="1"), piece(B, id="2")],
        [piece(A), piece(B)],
        [piece(A, id="1", index=0), piece(B, id="2", index=0)],
        [piece(A, index=0), piece(index=0), piece(B, None, index=0)],
        [piece(A, id="same", index=0), piece(B, id="same", index=1)],
        [piece(id="1", index=0), piece(id="2", index=1), piece(A, "", id="", index=0), piece(B, None, index=1)],
        [piece(id="1"), piece(id="2"), piece(A, None, id="1"), piece(B, None, id="2")],
        [piece(A[:4], id="1", index=0), piece(A[4:], id="1", index=0), piece(id="1", index=0), piece(B, id="2")],
        [piece(A[:4], id="1", index=0), piece(A[4:], None, id="new", index=0), piece(B, id="2", index=1)],
        [piece(json.loads(A), index=0), piece(json.loads(B), index=1)],
    ],
)
async def test_calls_are_told_apart_however_they_are_labelled(server, talk_to, pieces):
    server.queue(chat(*pieces))
    calls = (await talk_to("openai").ask()).calls
    assert [(call.name, json.loads(call.arguments)["text"]) for call in calls] == [("echo", "a"), ("echo", "b")]


@pytest.mark.parametrize("cut", ["", '{"text": "pro'])
async def test_arguments_that_the_limit_cut_do_not_parse(server, talk, api, cut):
    if api == "openai":
        server.queue(chat(piece(A, index=0), piece(cut, index=1), finish="length"))
    elif api == "openai-responses":
        server.queue(Raw(response_end(function_call(A), function_call(cut), status="incomplete")))
    else:
        first, second = block(0, USE, partial_json=[A]), block(1, USE | {"input": {}}, partial_json=[cut])
        server.queue(messages(*first, *second, reason="max_tokens"))
    reply = await talk.ask()
    assert (reply.is_whole, reply.was_filtered) == (False, False)
    whole, broken = reply.calls
    assert whole.arguments == A
    assert broken.arguments == (cut or "{")


@messages_apis
async def test_a_call_without_arguments_is_complete(server, talk):
    server.queue(messages(*block(0, USE)), messages(*block(0, USE), *block(1, TEXT, text=["so"]), reason="max_tokens"))
    assert [(await talk.ask()).calls[0].arguments for _ in range(2)] == ["", "{}"]


@pytest.mark.parametrize(
    ("api", "reply", "words"),
    [
        ("openai", chat(chunk(refusal="I will not.")), "I will not."),
        ("openai", chat(piece(A), finish="content_filter"), "content filter"),
        ("openai", chat(chunk(reasoning="hm"), finish="length"), "output limit"),
        ("openai-responses", Raw(response_end({"type": "message", "content": [{"refusal": "No."}]})), "No."),
        (
            "openai-responses",
            Raw(response_end(status="incomplete", incomplete_details={"reason": "content_filter"})),
            "content filter",
        ),
        ("anthropic", messages(*block(0, USE), reason="refusal", stop_details={"explanation": "Unsafe."}), "Unsafe."),
        ("bedrock", messages(reason="refusal"), "declined"),
    ],
)
async def test_a_refusal_leaves_words_and_runs_nothing(server, talk, reply, words):
    server.queue(reply)
    reply = await talk.ask()
    assert words in reply.text
    assert not reply.calls
    assert not reply.is_whole
    assert reply.was_filtered == (words != "output limit")


def error_event(kind, message="scripted"):
    return {"type": "error", "error": {"type": kind, "message": message}}


@pytest.mark.parametrize(
    ("api", "reply", "kind"),
    [
        ("anthropic", Raw(error_event("permission_error")), AccessRefused),
        ("anthropic", Raw(error_event("invalid_request_error", "That tool is unavailable")), RequestRejected),
        ("anthropic", Raw(error_event("unheard_of")), BrokenReply),
        ("anthropic", Raw(error_event("invalid_request_error")), RequestRejected),
        ("anthropic", messages(reason="model_context_window_exceeded"), ContextOverflow),
        ("anthropic", Raw(message_start(), {"type": "content_block_delta"}), BrokenReply),
        ("bedrock", Raw(error_event("throttlingException", "Too many tokens, please wait")), ProviderUnavailable),
        ("bedrock", Raw(error_event("validationException", "Input is too long for requested model")), ContextOverflow),
        ("openai", Raw({"error": {"code": "content_filter", "message": "No"}}), RequestRejected),
        ("openai", chat(chunk(content="half"), finish="error"), BrokenReply),
        ("openai", Raw("[DONE]"), BrokenReply),
        ("openai-responses", Raw({"type": "error", "code": "context_length_exceeded", "message": ""}), ContextOverflow),
        ("openai-responses", Raw(response_end(status="failed", error={"code": "invalid_prompt"})), RequestRejected),
    ],
)
async def test_an_error_inside_a_stream_has_its_kind(server, talk, reply, kind):
    server.queue(reply)
    with pytest.raises(ProviderError) as caught:
        await talk.ask()
    assert type(caught.value) is kind


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        *((api, Raw(error_event("overloaded_error"))) for api in APIS),
        *((api, Fail(200, {"error": {"code": 502, "message": "upstream"}})) for api in APIS),
        ("anthropic", Raw(message_start(), error_event("api_error"))),
        ("anthropic", Raw(message_start(), error_event("timeout_error"))),
        ("bedrock", Raw(message_start(), error_event("internalServerException"))),
        ("bedrock", Raw(message_start(), error_event("serviceUnavailableException"))),
        ("bedrock", Raw(message_start(), error_event("modelStreamErrorException"))),
        ("bedrock", Raw(message_start(), error_event("modelTimeoutException"))),
        ("openai", chat(chunk(content="half"), {"error": {"code": 502, "message": "upstream"}})),
        ("openai", Raw({"error": {"code": 503, "status": "UNAVAILABLE"}})),
        ("openai", Raw({"object": "error", "type": "InternalServerError", "message": "scripted"})),
        ("openai", Raw({"error": "server busy, please try again"})),
        ("openai", chat(chunk(content="half"), finish="insufficient_system_resource")),
        ("openai-responses", Raw(response_end(status="failed", error={"code": "server_error"}))),
        ("openai-responses", Raw({"type": "error", "code": "server_is_overloaded", "message": "scripted"})),
    ],
)
async def test_an_overload_or_server_error_inside_a_stream_is_an_outage(server, talk, reply):
    server.queue(reply)
    with pytest.raises(ProviderError) as caught:
        await talk.ask()
    assert type(caught.value) is ProviderUnavailable


async def test_a_whole_reply_counts_though_its_trailer_never_comes(server, talk_to, monkeypatch):
    monkeypatch.setattr(http, "TRAILER_SECONDS", 0.05)
    talk = talk_to("openai")
    for ending in ([chunk("stop"), Cut("")], [chunk("stop"), Stall()], ["[DONE]"]):
        server.queue(Raw(chunk(content="whole"), *ending))
        reply = await talk.ask()
        assert (reply.text, reply.usage) == ("whole", None)


@messages_apis
async def test_thinking_goes_back_in_order_to_its_own_model_under_its_own_prefix(server, talk):
    hidden = {"type": "redacted_thinking", "data": "c2VjcmV0"}
    server.queue(
        messages(
            *block(0, dict(THINKING), thinking=["let me ", "see"], signature=["c2ln"]),
            *block(1, TEXT, text=["One."]),
            *block(2, USE, partial_json=[A]),
            *block(3, hidden),
            *block(4, TEXT, text=["\n"]),
            *block(5, TEXT, text=["Two."]),
            *block(6, USE),
            *block(7, THINKING, thinking=["and then"]),
        )
    )
    assert (await talk.turn()).thinking == "let me see\n\nand then"
    await talk.ask(None)
    assert server.requests[-1].body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "let me see", "signature": "c2ln"},
        {"type": "text", "text": "One."},
        {**USE, "id": "call_1_0", "input": {"text": "a"}},
        hidden,
        {"type": "text", "text": "Two."},
        {**USE, "id": "call_1_1", "input": {}},
    ]
    for model_id, prefix in (("small", "second"), ("other", "first")):
        talk.model, talk.prefix = replace(talk.model, model_id=model_id), prefix
        await talk.ask(None)
        kinds = [part["type"] for part in server.requests[-1].body["messages"][1]["content"]]
        assert kinds == ["text", "tool_use", "tool_use"]


async def test_encrypted_reasoning_goes_back_with_its_ids_and_phases(server, talk_to):
    talk = talk_to("openai-responses")
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VjcmV0"}
    server.queue(
        Raw(response_end(thought, said("Looking.", id="msg_1", phase="commentary"), function_call(A, id="fc")))
    )
    await talk.turn()
    await talk.ask(None)
    body = server.requests[-1].body
    _, first, text, call, _ = body["input"]
    assert first == thought
    assert (text["id"], text["phase"], text["content"][0]["text"]) == ("msg_1", "commentary", "Looking.")
    assert (call["id"], call["call_id"]) == ("fc", "call_1_0")
    assert (body["store"], body["include"], body["tools"][0]["strict"]) == (
        False,
        ["reasoning.encrypted_content"],
        False,
    )
    talk.model = replace(talk.model, model_id="other")
    await talk.ask(None)
    assert not any("id" in item for item in server.requests[-1].body["input"])


async def test_gemini_gets_its_signatures_back_and_a_placeholder_for_other_calls(server, talk_to):
    def signatures():
        made = [call for message in server.requests[-1].body["messages"] for call in message.get("tool_calls", ())]
        return [call.get("extra_content", {}).get("google", {}).get("thought_signature") for call in made]

    foreign, talk = talk_to("anthropic"), talk_to("openai", name="gemini")
    signed = piece(A, id="1", extra_content={"google": {"thought_signature": "c2ln"}})
    server.queue(Call("echo"), chat(signed, piece(B, id="2")))
    await foreign.turn()
    talk.messages = foreign.messages
    await talk.turn(None)
    await talk.ask(None)
    assert signatures() == ["skip_thought_signature_validator", "c2ln", None]
    talk.model = talk_to("openai").model
    await talk.ask(None)
    assert signatures() == [None, None, None]


async def test_deepseek_gets_reasoning_content_on_every_reply(server, talk_to):
    talk = talk_to("openai", name="deepseek")
    server.queue(Call("echo"), chat(chunk(reasoning_content="let me "), chunk(reasoning_content="see"), piece(A)))
    await talk.turn()
    assert (await talk.turn(None)).thinking == "let me see"
    await talk.ask(None)
    replies = [message for message in server.requests[-1].body["messages"] if message["role"] == "assistant"]
    assert [message["reasoning_content"] for message in replies] == ["", "let me see"]


async def test_openrouter_gets_its_reasoning_details_back_whole(server, talk_to):
    talk = talk_to("openai", "anthropic/claude-sonnet-5.6", "openrouter")
    parts = [{"text": "let me "}, {"text": "see"}, {"signature": "c2ln"}]
    details = [chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **part}]) for part in parts]
    server.queue(chat(*details, piece(A), {"usage": {"prompt_tokens": 9, "cost": 0.25}}))
    assert (await talk.turn()).usage.cost == 0.25
    await talk.ask(None)
    assert server.requests[-1].body["messages"][2]["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "let me see", "signature": "c2ln"}
    ]


@pytest.mark.parametrize(
    ("api", "name", "model_id", "cached"),
    [
        ("anthropic", "test", "small", True),
        ("bedrock", "test", "small", True),
        ("openai", "openrouter", "anthropic/claude-sonnet-5.6", True),
        ("openai", "openrouter", "openai/gpt-6-sol", False),
    ],
)
async def test_the_cache_is_asked_for_at_the_end_of_this_request_and_the_last(
    server, talk_to, api, name, model_id, cached
):
    talk = talk_to(api, model_id, name)
    server.queue("one", [Call("echo"), Call("echo")])
    await talk.turn("first")
    await talk.turn("second")
    await talk.ask(None)
    body = server.requests[-1].body
    blocks = [*body.get("system", ()), *(part for message in body["messages"] for part in message["content"] or ())]
    marked = [part.get("text") or part["content"][0]["text"] for part in blocks if "cache_control" in part]
    assert marked == (["Be brief.", "second", "result of call_3_1"] if cached else [])
    assert "prompt_cache_key" not in body


async def test_cached_tokens_are_part_of_the_input(server, talk, api):
    details = {"cached_tokens": 70, "cache_write_tokens": 20}
    if api == "openai":
        server.queue(chat({"usage": {"prompt_tokens": 100, "prompt_tokens_details": details, "total_tokens": 110}}))
    elif api == "openai-responses":
        server.queue(
            Raw(response_end(usage={"input_tokens": 100, "input_tokens_details": details, "output_tokens": 10}))
        )
    else:
        start = message_start(input_tokens=10, cache_read_input_tokens=70, cache_creation_input_tokens=20)
        server.queue(Raw(start, *message_end("end_turn")))
    expected = Usage(input_tokens=100, cache_read_tokens=70, cache_write_tokens=20, output_tokens=10)
    assert (await talk.ask()).usage == expected


def signed_reply(api):
    """A call, with reasoning whose signature is c2ln."""
    if api == "openai":
        return chat(piece(A, extra_content={"google": {"thought_signature": "c2ln"}}))
    if api == "openai-responses":
        return Raw(response_end({"type": "reasoning", "encrypted_content": "c2ln"}, function_call(A)))
    return messages(*block(0, dict(THINKING), signature=["c2ln"]), *block(1, USE, partial_json=[A]))


async def test_a_refusal_of_reasoning_is_remembered_by_that_thread_alone(server, talk_to, api):
    def refuse_signatures(request):
        if "c2ln" in str(request.body):
            return Fail(400, "Invalid `signature` in `thinking` block.")
        return signed_reply(api)

    server.default = refuse_signatures
    talk = talk_to(api)
    await talk.turn()
    await talk.turn(None)
    assert len(server.requests) == 3

    restarted = talk_to(api)
    restarted.messages = [replace(message, encoded={}) for message in talk.messages]
    await restarted.turn(None)
    await restarted.turn(None)
    assert len(server.requests) == 5

    server.default = signed_reply(api)
    other = talk_to(restarted.model.provider)
    await other.turn()
    await other.turn(None)
    assert "c2ln" in str(server.requests[-1].body)


async def test_a_rejection_that_leaving_out_reasoning_does_not_cure_is_reported(server, talk, api):
    server.queue(signed_reply(api), Fail(400, "thinking is not supported"), Fail(400, "thinking is not supported"))
    await talk.turn()
    with pytest.raises(RequestRejected, match="not supported"):
        await talk.ask(None)
    await talk.ask(None)
    assert "c2ln" in str(server.requests[-1].body)


async def test_a_reply_without_a_finish_reason_is_whole_but_its_blank_arguments_are_not_run(server, talk_to):
    server.queue(Raw(piece(A, index=0), piece(index=1), "[DONE]"))
    reply = await talk_to("openai").ask()
    assert reply.is_whole
    assert [call.arguments for call in reply.calls] == [A, "{"]
