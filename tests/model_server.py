"""A scripted model on loopback that speaks Chat Completions, Responses, Messages and Bedrock.

    async with ModelServer() as model:
        model.queue(Call("echo", text="hi"), Fail(503), "done")
        provider = model.provider("anthropic")      # or point settings at model.base_url("anthropic")
        ...
        assert "hi" in model.requests[-1].text

A reply is text, a `Call`, a list of those, `Fail`, `Cut`, `Stall`, `HangUp`, `Raw`, or a function from the `Request`
to one of them. With nothing queued, the reply is `model.default`. A request that a real provider would refuse gets a
400, and leaving the block then fails the test.
"""

import asyncio
import base64
import json
import re
import struct
import zlib
from collections import deque
from dataclasses import dataclass, field

from aiohttp import web

from infinity_daemon.models.factory import make_provider

APIS = ("openai", "openai-responses", "anthropic", "bedrock")
KEY = "dummy-key-for-tests"


class Call:
    def __init__(self, name, /, **arguments):
        self.name, self.arguments = name, arguments


@dataclass
class Fail:
    """An error status. `error` is its message, or the whole body."""

    status: int
    error: object = "scripted failure"
    headers: dict = field(default_factory=dict)


@dataclass
class Cut:
    """The reply ends after this text: with a dropped connection, or with `politely` as if nothing were missing."""

    text: str
    politely: bool = False


@dataclass
class Stall:
    """The reply stops after this text, until `go` is set."""

    text: str = ""
    go: asyncio.Event = field(default_factory=asyncio.Event)


class HangUp:
    """The connection closes with no answer at all."""


class Raw:
    """The stream's exact events."""

    def __init__(self, *events):
        self.events = events


@dataclass
class Turn:
    """A message in any API. `calls` has (id, name, arguments), and `answers` is the id that a result is for."""

    role: str
    text: str = ""
    images: int = 0
    calls: list = field(default_factory=list)
    answers: str | None = None


@dataclass
class Request:
    api: str
    model: str
    headers: object
    body: dict
    system: str
    tools: list
    turns: list
    query: dict = field(default_factory=dict)

    @property
    def text(self):
        return "\n".join(turn.text for turn in self.turns)

    @property
    def last(self):
        return self.turns[-1].text

    @property
    def tokens(self):
        return 1 + (len(self.system) + sum(len(turn.text) + len(str(turn.calls)) for turn in self.turns)) // 4


class ModelServer:
    def __init__(self, default="ok", window=1_000_000):
        self.default, self.window = default, window
        self.requests, self.refusals = [], []
        self.pages = {}
        """JSON for other paths, or functions that give it."""
        self._replies, self._providers = deque(), []
        self._arrival = asyncio.Condition()

    async def __aenter__(self):
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/v1/{route:chat/completions|responses|messages}", self._complete)
        app.router.add_post("/openai/deployments/{deployment}/{route:chat/completions|responses}", self._complete)
        app.router.add_post("/model/{model}/invoke-with-response-stream", self._complete)
        app.router.add_route("*", "/{rest:.*}", self._page)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        for provider in self._providers:
            await provider.aclose()
        await self._runner.cleanup()
        assert not self.refusals, f"a real provider would have refused a request: {self.refusals[0]}"

    def base_url(self, api):
        return f"{self.url}/v1" if api.startswith("openai") else self.url

    def provider(self, api, *, name="test", api_key=KEY, base_url=None, **settings):
        """A provider for this server, closed with it."""
        provider = make_provider(api, name=name, base_url=base_url or self.base_url(api), api_key=api_key, **settings)
        self._providers.append(provider)
        return provider

    def queue(self, *replies):
        self._replies.extend(replies)

    async def sees(self, text, seconds=20):
        """The first request with this text in its history, once there is one."""
        async with asyncio.timeout(seconds), self._arrival:
            return await self._arrival.wait_for(lambda: next((r for r in self.requests if text in r.text), None))

    async def _page(self, http):
        if (page := self.pages.get(http.path)) is None:
            return _refuse(Fail(404, "no such route"))
        return web.json_response(page() if callable(page) else page)

    async def _complete(self, http):
        routes = {"chat/completions": "openai", "responses": "openai-responses", "messages": "anthropic"}
        api = routes.get(http.match_info.get("route"), "bedrock")
        read, write = _DIALECTS[api]
        try:
            assert http.content_type == "application/json", "the body is not labelled as JSON"
            body = json.loads(await http.read())
            assert ("anthropic_version" in body and "stream" not in body) if api == "bedrock" else body["stream"]
            request = Request(api, http.match_info.get("model") or body["model"], http.headers, body, *read(body))
            request.query = dict(http.query)
            _check(request)
        except (AssertionError, LookupError, TypeError, ValueError) as error:
            self.refusals.append(repr(error))
            return _refuse(Fail(400, repr(error)))
        if request.tokens > self.window:
            return _refuse(Fail(400, f"prompt is too long: {request.tokens} tokens > {self.window} maximum"))
        self.requests.append(request)
        reply = self._replies.popleft() if self._replies else self.default
        reply = reply(request) if callable(reply) else reply
        async with self._arrival:
            self._arrival.notify_all()
        if isinstance(reply, HangUp):
            http.transport.close()
            return web.Response()
        try:
            return _refuse(reply) if isinstance(reply, Fail) else await _stream(http, request, write, reply)
        except ConnectionError:  # Tests kill the client on purpose.
            return web.Response()


def _refuse(failure):
    body = {"error": {"message": failure.error}} if isinstance(failure.error, str) else failure.error
    return web.json_response(body, status=failure.status, headers=failure.headers)


async def _stream(http, request, write, reply):
    bedrock = request.api == "bedrock"
    kind = "application/vnd.amazon.eventstream" if bedrock else "text/event-stream"
    response = web.StreamResponse(headers={"Content-Type": kind})
    await response.prepare(http)
    parts = reply if isinstance(reply, list) else [reply]
    text = "".join(part if isinstance(part, str) else getattr(part, "text", "") for part in parts)
    calls = [(part.name, json.dumps(part.arguments)) for part in parts if isinstance(part, Call)]
    # A writer puts `...` where its text ends. A raw stream may hold a Stall or a Cut.
    for event in reply.events if isinstance(reply, Raw) else write(text, calls, request.tokens):
        event = reply if event is ... else event
        if isinstance(event, Stall):
            await event.go.wait()
        elif isinstance(event, Cut):
            if not event.politely:
                http.transport.close()
            break
        elif isinstance(event, dict) or (event == "[DONE]" and event is not reply):
            await response.write(_aws_frame(event) if bedrock else _sse(event))
    return response


def _sse(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _aws_frame(event):
    if error := event.get("error"):
        labels, payload = (
            {":message-type": "exception", ":exception-type": error["type"]},
            {"message": error["message"]},
        )
    else:
        labels = {":message-type": "event", ":event-type": "chunk"}
        payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
    head = b"".join(
        bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in labels.items()
    )
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", len(head) + len(body) + 16, len(head))
    frame += struct.pack(">I", zlib.crc32(frame)) + head + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def _check(request):
    json.dumps(request.body, ensure_ascii=False).encode()  # fails on half a surrogate pair
    turns, calls = request.turns, [call for turn in request.turns for call in turn.calls]
    assert turns[0].role == "user", "the user must speak first"
    assert turns[-1].role != "assistant", "the model must not speak last"
    assert len({*request.tools}) == len(request.tools), "a tool is offered twice"
    assert len({call[0] for call in calls}) == len(calls), "a call id is used twice"
    for name in request.tools + [call[1] for call in calls]:
        assert re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"the tool name {name!r}"
    for label, _, arguments in calls:
        assert re.fullmatch(r"[\w-]{1,40}", label, re.ASCII), f"the call {label!r}"
        assert isinstance(arguments, dict), f"the call {label!r}"
    owed = []
    for turn in turns:
        if turn.role == "tool":
            assert turn.answers in owed, f"the result for {turn.answers} follows no such call"
            owed.remove(turn.answers)
        else:
            assert not owed, f"no result for {owed}"
            assert turn.text.strip() or turn.images or turn.calls, f"an empty {turn.role} message"
            owed = [call[0] for call in turn.calls]
    assert not owed, f"no result for {owed}"


def _turn(role, content, **more):
    if not isinstance(content, list):
        return Turn(role, content or "", **more)
    texts = [block["text"] for block in content if block["type"].endswith("text")]
    assert all(text.strip() for text in texts), "a blank text block"
    return Turn(role, "\n".join(texts), sum("image" in block["type"] for block in content), **more)


def _pieces(text):
    return [text[start : start + 1 + len(text) // 3] for start in range(0, len(text), 1 + len(text) // 3)]


def _read_chat(body):
    turns = []
    for message in body["messages"]:
        assert message.get("tool_calls") != [], "an empty list of calls"
        made = [(call["id"], call["function"]) for call in message.get("tool_calls", ())]
        calls = [(label, function["name"], json.loads(function["arguments"])) for label, function in made]
        turns.append(_turn(message["role"], message["content"], calls=calls, answers=message.get("tool_call_id")))
        assert message["role"] == "user" or not turns[-1].images, "an image outside a user message"
    system = turns.pop(0).text if turns[0].role == "system" else ""
    return system, [tool["function"]["name"] for tool in body.get("tools", ())], turns


def chunk(finish=None, **delta):
    """An event of Chat Completions."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _write_chat(text, calls, tokens):
    yield chunk(role="assistant")
    yield from (chunk(content=piece) for piece in _pieces(text))
    yield ...
    for index, (name, arguments) in enumerate(calls):
        yield chunk(tool_calls=[{"index": index, "id": f"theirs{index}", "function": {"name": name}}])
        yield from (chunk(tool_calls=[{"index": index, "function": {"arguments": p}}]) for p in _pieces(arguments))
    yield chunk("tool_calls" if calls else "stop")
    yield {"choices": [], "usage": {"prompt_tokens": tokens, "completion_tokens": 10}}
    yield "[DONE]"


def _read_responses(body):
    turns, items = [], body["input"]
    for item, following in zip(items, [*items[1:], {}], strict=True):
        match item.get("type", "message"):
            case "reasoning":
                assert item.get("encrypted_content"), "reasoning that was not stored has no content"
                assert following.get("type") in ("reasoning", "message", "function_call"), "reasoning leads nowhere"
            case "function_call_output":
                turns.append(_turn("tool", item["output"], answers=item["call_id"]))
            case "function_call":
                if turns[-1].role != "assistant":
                    turns.append(Turn("assistant"))
                turns[-1].calls.append((item["call_id"], item["name"], json.loads(item["arguments"])))
            case _ if item["role"] == "assistant" and turns[-1].calls:
                turns[-1].text += _turn("assistant", item["content"]).text
            case _:
                turns.append(_turn(item["role"], item["content"]))
    return body.get("instructions", ""), [tool["name"] for tool in body.get("tools", ())], turns


def response_end(*output, status="completed", **fields):
    """The last event of Responses."""
    return {"type": f"response.{status}", "response": {"status": status, "output": list(output), **fields}}


def _write_responses(text, calls, tokens):
    yield {"type": "response.created", "response": {}}
    yield from ({"type": "response.output_text.delta", "delta": piece} for piece in _pieces(text))
    yield ...
    items = [{"type": "message", "content": [{"type": "output_text", "text": text}]}] if text else []
    items += [{"type": "function_call", "call_id": "theirs", "name": name, "arguments": a} for name, a in calls]
    yield from ({"type": "response.output_item.done", "item": item} for item in items)
    yield response_end(*items, usage={"input_tokens": tokens, "output_tokens": 10})


def _read_messages(body):
    assert body["max_tokens"] > 0
    assert json.dumps(body).count('"cache_control": {') <= 4, "over four cache marks"
    turns = []
    for message in body["messages"]:
        blocks = message["content"]
        assert blocks[-1]["type"] != "thinking", "a message ends with thinking"
        results = [block for block in blocks if block["type"] == "tool_result"]
        assert results == blocks[: len(results)], "results must come first"
        assert not results or turns[-1].role == "assistant", "the results of one reply must share a message"
        turns += [_turn("tool", block["content"], answers=block["tool_use_id"]) for block in results]
        if rest := blocks[len(results) :]:
            calls = [(block["id"], block["name"], block["input"]) for block in rest if block["type"] == "tool_use"]
            turns.append(_turn(message["role"], rest, calls=calls))
    return _turn("system", body.get("system")).text, [tool["name"] for tool in body.get("tools", ())], turns


def message_start(**usage):
    """The first event of Messages."""
    return {"type": "message_start", "message": {"usage": {"input_tokens": 1, **usage}}}


def block(index, start, **deltas):
    """The events of one block of Messages. Each keyword gives the pieces of one field."""
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for name, pieces in deltas.items():
        kind = "input_json_delta" if name == "partial_json" else f"{name}_delta"
        yield from ({"type": "content_block_delta", "index": index, "delta": {"type": kind, name: p}} for p in pieces)
    yield {"type": "content_block_stop", "index": index}


def message_end(reason, **fields):
    """The last events of Messages."""
    yield {"type": "message_delta", "delta": {"stop_reason": reason, **fields}, "usage": {"output_tokens": 10}}
    yield {"type": "message_stop"}


def _write_messages(text, calls, tokens):
    yield message_start(input_tokens=tokens)
    if text:
        yield from block(0, {"type": "text", "text": ""}, text=_pieces(text))
    yield ...
    for index, (name, arguments) in enumerate(calls, bool(text)):
        start = {"type": "tool_use", "id": f"theirs{index}", "name": name, "input": {}}
        yield from block(int(index), start, partial_json=_pieces(arguments))
    yield from message_end("tool_use" if calls else "end_turn")


_DIALECTS = {
    "openai": (_read_chat, _write_chat),
    "openai-responses": (_read_responses, _write_responses),
    "anthropic": (_read_messages, _write_messages),
    "bedrock": (_read_messages, _write_messages),
}
