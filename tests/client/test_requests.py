import asyncio

import pytest

from infinity_daemon.client import NotRunning
from infinity_daemon.client.wire import parse_events
from infinity_daemon.errors import BadInput, InfinityError, NotFound
from tests.model_server import Call, Stall


def read_until(events, text):
    seen = []
    for name, data in events:
        seen.append((name, data))
        if name == "message" and data["text"] == text:
            break
    return seen


async def test_a_refusal_is_raised_as_its_class(infinity):
    client = infinity.client
    with pytest.raises(NotRunning, match="infinity serve"):
        client.health()
    await infinity.serve()
    session = client.create_session(infinity.project)["id"]
    with pytest.raises(BadInput):
        client.send(session, " ")
    for name in ("nobody", "a b\r\n/../é", "\udcff"):
        with pytest.raises((NotFound, BadInput)):
            client.history(name)
    with pytest.raises(NotFound):
        client.file(session, "nothing.png")
    with pytest.raises(InfinityError) as refusal:
        client.send(session, "x" * 2**26)
    assert (refusal.value.code, refusal.value.status) == ("too_large", 413)


async def test_sessions_and_history_come_in_pages(infinity):
    await infinity.serve()
    client = infinity.client
    made = [client.create_session(infinity.project)["id"] for _ in range(3)]
    first = client.sessions(limit=2)
    listed = first["sessions"] + client.sessions(cursor=first["next"])["sessions"]
    assert [session["id"] for session in listed] == made[::-1]

    assert client.send(made[-1], "hello", id="m-1") == client.send(made[-1], "hello", id="m-1") == "m-1"
    await infinity.becomes("idle")
    (answer,) = client.history(made[-1], limit=1)
    assert [message["text"] for message in client.history(made[-1], before=answer["seq"])] == ["hello"]


async def test_a_round_can_be_interrupted_and_a_call_cancelled(infinity, model):
    await infinity.serve()
    client = infinity.client
    model.queue(Stall(), Call("sleep", seconds=7200))
    client.send(session := client.create_session(infinity.project)["id"], "one")
    await model.sees("one")
    client.interrupt(session)
    await infinity.becomes("idle")
    client.send(session, "two")
    await infinity.becomes("waiting")
    client.cancel_call(session, client.session(session)["threads"][0]["waits"][0]["id"])
    await infinity.becomes("idle")


async def test_events_go_on_across_a_crash_with_nothing_missed_or_repeated(infinity, model):
    await infinity.serve()
    client = infinity.client
    model.queue("first", "second")
    client.send(session := client.create_session(infinity.project)["id"], "one")
    events = client.events(session)
    seen = await asyncio.to_thread(read_until, events, "first")
    await infinity.crash()
    client.send(session, "two")
    await infinity.becomes("idle")
    seen += await asyncio.to_thread(read_until, events, "second")
    events.close()
    assert [data["text"] for name, data in seen if name == "message"] == ["one", "first", "two", "second"]
    assert [name for name, _ in seen].count("disconnected") == 1


async def test_events_give_up_on_a_daemon_that_stays_away(infinity):
    with pytest.raises(NotRunning):
        list(infinity.client.events("anything", patience_seconds=0))


def test_an_event_that_was_cut_short_is_dropped():
    lines = [b": hello\n", b"\n", b"event: delta\r\n", b"data: [1,\n", b"data: 2]\n", b"\r\n", b'data: {"seq": 3}\n']
    assert list(parse_events(lines)) == [("delta", [1, 2])]
