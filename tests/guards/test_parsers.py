"""Seeded properties of our parsers: good input comes through unchanged, and any other gets a plain refusal."""

import io
import json
import random
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infinity_daemon.client.wire import parse_events
from infinity_daemon.daemon.config import trust
from infinity_daemon.daemon.config.rap_json import parse_servers
from infinity_daemon.daemon.config.server_entry import ServerEntry
from infinity_daemon.daemon.config.server_variables import expand
from infinity_daemon.daemon.config.settings import Settings, parse_settings
from infinity_daemon.errors import BadInput
from tests.tools.seeded import seeded

texts = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12)
ODD = [None, True, 0, -1, 1.5, 10**30, "", " ", "\0", "\ud800", "../..", "x" * 300, [], {}, [None], [[]], {"": {}}]
WORDS = ["stdio", "sse", "toolset_command", "http://h", "http://[", "http://h:99999", "${A}", "${B:-}", "a 'b", "~/x"]
values = st.sampled_from([*ODD, *WORDS, *([word] for word in WORDS), *({"k": word} for word in [*ODD, *WORDS])])
values = values.filter(lambda value: "ud800" not in repr(value))  # Half a pair is a syntax error of the whole file.


@seeded
@given(st.dictionaries(st.sampled_from(["type", "command", "args", "url", "env", "headers", "cwd", "id"]), values))
def test_any_entry_is_used_or_named_and_its_neighbour_is_unharmed(raw):
    servers = parse_servers(json.dumps({"mcpServers": {"good": {"command": "x"}, "odd": raw}}), "rap.json")
    assert servers.entries["good"] == ServerEntry("good", "mcp_command", ("x",))
    assert len(servers.entries) + len(servers.problems) == 2
    for entry in servers.entries.values():
        entry.describe().encode()
        trust.fingerprint({"x": entry})
        with suppress(BadInput):
            ready = expand(entry, "/p", {"A": "a"})
            assert ready.url or (ready.command and "\0" not in "".join(ready.command))


@seeded
@given(st.lists(texts, min_size=1, max_size=3), st.dictionaries(texts, texts, max_size=2), st.booleans())
def test_arguments_and_variables_arrive_as_they_were_written(args, env, escaped):
    text = json.dumps({"mcpServers": {"x": {"command": "run", "args": args, "env": env}}}, ensure_ascii=escaped)
    assert parse_servers(text, "rap.json").entries == {"x": ServerEntry("x", "mcp_command", ("run", *args), env=env)}


@settings(seeded, max_examples=50)
@given(
    st.lists(st.sampled_from([*" '\"\\\n*;`é", "$(echo run)", "${V}"]), max_size=5).map("".join),
    st.sampled_from(["${V}", '"${V}"', "'${V}'", '"\'"${V}', '"a\n\'b${V}"', "\\'${V}", '"\\"${V}"', "'\\${V}'"]),
)
def test_a_value_in_a_shell_line_is_text_in_any_quotes(value, word):
    def run(line, env):
        return subprocess.check_output(["/bin/sh", "-c", line], env=env, encoding="utf-8")

    entry = expand(ServerEntry("x", "rap_command", (f"printf '%s|' {word}",)), "/p", {"V": value})
    assert run(*entry.command, entry.env) == run(f"printf '%s|' {word.replace('${V}', '@')}", {}).replace("@", value)


def test_an_entry_can_use_the_variables_that_it_sets():
    entry = ServerEntry("x", "mcp_command", ("mcp-remote", "Authorization:${AUTH}"), env={"AUTH": "Bearer ${TOKEN}"})
    assert expand(entry, "/p", {"TOKEN": "t"}).command[1] == "Authorization:Bearer t"


@pytest.mark.parametrize("value", ["Bearer\xa0secret", "secret\nHost: x", "\x1b[32msecret"])
def test_a_header_that_cannot_be_sent_is_named_without_its_value(value):
    with pytest.raises(BadInput, match="header Authorization has a character") as raised:
        expand(
            ServerEntry("x", "mcp_http", url="http://127.0.0.1", headers={"Authorization": "${V}"}), "/p", {"V": value}
        )
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("parse", [parse_servers, parse_settings])
@pytest.mark.parametrize(("text", "words"), [("```\n{}\n```", "Remove the lines"), ("a\xa0= 1", "no-break")])
def test_what_a_web_page_adds_to_pasted_text_is_named(parse, text, words):
    with pytest.raises(BadInput, match=words):
        parse(text, "file")


@seeded
@given(
    st.sampled_from([parse_servers, parse_settings]),
    st.lists(st.sampled_from([*"{}[]\"':,=.\n\\#/-1a\0", "9" * 5000, "[" * 2000, "tools", '"servers"', "\\ud800"])),
)
def test_any_text_is_read_or_refused_with_the_files_name(parse, pieces):
    try:
        parse("".join(pieces), "the-file")
    except BadInput as error:
        assert str(error).startswith("the-file")


KEYS = ["default_model", "fallback_models", "providers", "providers.p", "providers.p.models.m", "tools", "limits"]
KEYS += [f"providers.openai.{key}" for key in ("api", "base_url", "api_key_env", "command", "headers", "models.m.x")]
KEYS += ["providers.p.models.m.options.x", "permissions.allow", "callbacks.host", "callbacks.port", "limits.x"]
KEYS += ["tools.idle_seconds", "limits.thread_depth", "limits.daemon_cost_per_day", "callbacks.public_url"]
TOML = ["1", "-1", "nan", "inf", "true", '""', '"a/b"', '"\'"', '"http://"', "[]", '["("]', "[1]", "{}", "2027-01-01"]


@settings(seeded, max_examples=200)
@given(st.sampled_from(KEYS), st.sampled_from(TOML))
def test_any_value_of_any_setting_is_taken_or_refused_with_its_key(key, value):
    try:
        assert isinstance(parse_settings(f"{key} = {value}", "config.toml"), Settings)
    except BadInput as error:
        assert key.partition(".")[0] in str(error)


events = st.lists(
    st.tuples(st.sampled_from(["message", "delta"]), st.dictionaries(texts, texts, max_size=1)), max_size=4
)


@seeded
@given(events, st.sampled_from(["\n", "\r\n"]), st.booleans(), st.integers(0, 200))
def test_a_stream_that_is_cut_anywhere_gives_exactly_its_whole_events(sent, end, escaped, cut):
    blocks = [f"event: {name}\nid: 1\n: a\ndata: {json.dumps(data, ensure_ascii=escaped)}\n\n" for name, data in sent]
    blocks = [block.replace("\n", end).encode() for block in blocks]
    whole = sum(len(b"".join(blocks[: n + 1])) <= cut for n in range(len(blocks)))
    assert list(parse_events(io.BytesIO(b"".join(blocks)))) == sent
    assert list(parse_events(io.BytesIO(b"".join(blocks)[:cut]))) == sent[:whole]


def spoilt(body, chance):
    """The body with one value, at any depth, replaced or left out."""
    if not body or not isinstance(body, dict | list) or chance.random() < 0.1:
        return chance.choice(ODD)
    copy, key = body.copy(), chance.choice(list(body) if isinstance(body, dict) else range(len(body)))
    copy[key] = spoilt(body[key], chance)
    if chance.random() < 0.1:
        del copy[key]
    return copy


async def test_no_body_breaks_the_api_or_the_session(world):
    session, chance = await world.session(), random.Random(1)
    routes = [
        ("POST", "/sessions", {"cwd": str(world.project), "model": "test/one"}),
        ("POST", f"/threads/{session.id}/messages", {"text": "hi", "id": "m", "interrupt": False}),
        ("POST", f"/threads/{session.id}/messages", {"text": "", "images": [{"media_type": "a", "data": "AA=="}]}),
        ("PUT", f"/threads/{session.id}/model", {"model": "test/one"}),
        ("POST", f"/prompts/{session.id}@1", {"selected": 0}),
    ]
    for method, path, body in routes * 60:
        status, answer = await world.request(method, path, json.dumps(body := spoilt(body, chance)).encode())
        assert status < 300 or (status in (400, 404) and answer["error"]["message"]), (path, body, answer)
    assert "still there?" in (await session.ask("still there?")).text


async def test_no_callback_breaks_the_session(world, stub, waiting):
    (session, call), chance = waiting, random.Random(1)
    content = [{"type": "text", "text": "a"}, {"type": "image", "data": "AA==", "mediaType": "image/png"}]
    bodies = [
        call.body("user_choice", prompt="Which?", choices=["a", "b"], default=1, response_url=stub.url),
        call.body("oauth", auth_url=stub.url),
        call.body("view_update", view_type="v", content={"a": [1]}),
        call.body("subscription_event", text="news", associative=True),
        call.body("tool_result", content=content, display_as=[{"type": "text", "content": "a"}], subscription=True),
    ]
    for body in sorted(bodies * 60, key=bodies.index):
        body = spoilt(json.loads(body), chance)
        assert await call.post(json.dumps(body).encode()) in (200, 400, 403), body
    assert await call.post(b"not gzip", **{"Content-Encoding": "gzip"}) == 400
    await world.restart()
    await session.say("still there?", interrupt=True)
    await world.model.sees("still there?")
