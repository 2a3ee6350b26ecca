"""Moments at which two things happen at once, and something could be lost between them."""

import asyncio
import base64
import io
import random

from PIL import Image

from infinity_daemon import UserMessage, addressed
from infinity_daemon.daemon.config import trust
from tests.daemon.test_tool_servers import call_back, received
from tests.model_server import Call, Fail, Raw, Stall
from tests.world import tool_server, until


async def subscribed(world, model):
    world.use(tool_server())
    model.queue(Call("feed"), "watching")
    session = await world.session("watch")
    await session.says("watching")
    return session, received(world, "feed")[0]


def handled(model, text):
    return sum(request.last.endswith(text) for request in model.requests)


async def test_events_wait_while_the_key_is_refused(world, model, clock):
    session, feed = await subscribed(world, model)
    model.default = Fail(401, "expired key")
    for number in range(12):
        await call_back(feed, "subscription_event", text=f"invoice {number}.")
    await until(lambda: len(model.requests) >= 10)
    await clock.advance(minutes=2)
    assert "expired key" in (await session.becomes("waiting"))["error"]
    model.default, model.requests[:] = "filed", []
    await clock.advance(minutes=3)
    await until(lambda: handled(model, "invoice 11."))
    await session.becomes("waiting")
    assert [handled(model, f"invoice {number}.") for number in range(12)] == [1] * 12


async def test_an_event_thread_cannot_sleep_for_ever_in_the_way_of_later_events(world, model):
    session, feed = await subscribed(world, model)
    model.default = lambda request: Call("sleep_until_event_or_input") if request.last.endswith("news") else "ok"
    for _ in range(12):
        await call_back(feed, "subscription_event", text="news")
    await session.becomes("waiting")
    assert handled(model, "news") == 12


async def test_a_childs_answer_arrives_though_its_parent_wrote_meanwhile(world, model):
    answer = Stall("It is 42.")
    model.default = lambda request: answer if request.last.endswith("find it") else "ok"
    model.queue(Call("spawn_thread", instructions="find it"))
    session = await world.session("go")
    await model.sees("Your task")
    await session.says("ok")
    model.queue(Call("send_message_to_child", thread_id=f"{session.id}.1", message="be quick"))
    await session.say("hurry it")
    await model.sees("Sent to the child")
    child = await world.daemon.system._engine.threads.state(f"{session.id}.1")
    await until(lambda: child.queues)
    answer.go.set()
    await session.becomes("idle")
    assert await session.texts("event") == ["It is 42.", "ok"]


async def test_a_result_still_counts_after_an_answer_that_its_tool_did_not_confirm(world, model):
    world.use(tool_server())
    model.queue(Call("hang"))
    session = await world.session("go")
    (call,) = await until(lambda: received(world, "hang"))
    await call_back(call, "user_choice", prompt="Sure?", choices=["yes"], response_url=f"{model.url}/refuses")
    await session.answer(0)
    await model.sees("Outcome unknown")
    await call_back(call, text="shipped after all")
    await model.sees("shipped after all")


async def test_an_answer_reaches_a_server_that_an_edit_has_removed(world, model):
    world.use(tool_server("hang"))
    model.queue(Call("hang"))
    session = await world.session("go")
    (call,) = await until(lambda: received(world, "hang"))
    model.pages["/chosen"] = lambda: chosen.set() or {}
    chosen = asyncio.Event()
    await call_back(call, "user_choice", prompt="Sure?", choices=["yes"], response_url=f"{model.url}/chosen")
    world.use(tool_server("other"))
    await session.answer(0)
    await chosen.wait()


async def test_a_projects_last_good_file_outlasts_an_idle_spell(world, clock):
    world.use(tool_server("kept"), project=True)
    trust.grant(world.paths, trust.review(str(world.project)))
    session = await world.session()
    await session.ask("one")
    (world.project / ".infinity" / "rap.json").write_text("{")
    await clock.advance(minutes=5)
    await until(lambda: not world.processes)
    assert "kept" in (await session.ask("two")).tools


async def test_a_clean_stop_lets_a_quick_command_finish(world, model):
    world.configure('[permissions]\nallow = ["run_command"]', bundled=True)
    model.queue(Call("run_command", command="touch began; sleep 0.3; echo finished"))
    session = await world.session("go")
    await until((world.project / "began").exists)
    world.daemon.system.grace_seconds = 20
    await world.restart()
    assert "finished" in (await session.texts("tool"))[0]


async def test_a_sessions_own_servers_join_it_and_stay_out_of_its_export(world):
    session = await world.session()
    await world.ok("PUT", f"/sessions/{session.id}/servers", {"tool_sets": [tool_server("own", env={"K": "a-secret"})]})
    await world.restart()
    assert "own" in (await session.ask("hello")).tools
    assert "own" not in (await (await world.session()).ask("hello")).tools
    async with world.http.get(f"/v1/sessions/{session.id}/export") as response:
        assert b"a-secret" not in await response.read()
    await world.ok("DELETE", f"/sessions/{session.id}")
    assert not any(b"a-secret" in path.read_bytes() for path in (world.home / "data").rglob("*") if path.is_file())


async def test_reasoning_that_the_provider_no_longer_takes_is_left_out(world, model):
    call = {"index": 0, "id": "c", "function": {"name": "set_title", "arguments": '{"title": "T"}'}}
    signed = {"tool_calls": [{**call, "extra_content": {"google": {"thought_signature": "c3RhbGU="}}}]}
    model.queue(Raw({"choices": [{"index": 0, "delta": signed, "finish_reason": "tool_calls"}]}, "[DONE]"))
    model.default = lambda r: Fail(400, "Corrupted thought signature.") if "c3RhbGU=" in str(r.body) else "done"
    await (await world.session("go")).says("done")
    assert len(model.requests) == 3


async def test_an_image_of_too_many_bytes_is_made_smaller(world, model):
    noise = Image.frombytes("RGB", (1_500, 1_500), random.Random(0).randbytes(3 * 1_500**2))
    noise.save(png := io.BytesIO(), "PNG")
    session = await world.session()
    await session.say("look", images=[{"media_type": "image/png", "data": base64.b64encode(png.getvalue()).decode()}])
    assert png.tell() > 5_000_000 > len(str((await model.sees("look")).body))


async def test_a_message_that_is_kept_for_later_can_be_cancelled(world, clock):
    session = await world.session()
    await world.daemon.system.send(addressed(session.id, UserMessage(text="later")), at=clock.now() + 60)
    (wait,) = (await session.becomes("waiting"))["threads"][0]["waits"]
    await world.ok("DELETE", f"/threads/{session.id}/calls/{wait['id']}")
    await clock.advance(minutes=2)
    assert await session.texts("user") == []
