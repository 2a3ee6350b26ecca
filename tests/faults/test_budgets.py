"""A budget pauses the session, names its setting, loses no input and outlasts a restart."""

import shutil
from pathlib import Path

import pytest

from tests.model_server import KEY, Call, Raw, chunk
from tests.world import until

PRICED = "openai/gpt-4o"
LOOP = Call("sleep", seconds=0)


@pytest.fixture
def limit(world, model, monkeypatch):
    """Sets limits, beside a model that has a price."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    priced = f'[providers.openai]\napi = "openai"\nbase_url = "{model.base_url("openai")}"'
    (limit := lambda text="": world.configure(f"{priced}\n[limits]\n{text}"))()
    return limit


def costing(tokens, cached=0):
    usage = {"prompt_tokens": tokens, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": cached}}
    return Raw(chunk("stop", content="ok"), {"choices": [], "usage": usage}, "[DONE]")


async def spent(world, query=""):
    await world.restart()  # What is counted has reached the disk.
    return await world.ok("GET", f"/usage{query}")


async def test_a_loop_is_paused_until_a_message(world, model, clock, limit):
    limit("rounds_per_turn = 3")
    model.default = LOOP
    session = await world.session("loop")
    await session.becomes("paused")
    await world.restart()
    await clock.advance(days=2)
    assert "limits.rounds_per_turn" in (await session.becomes("paused"))["error"]
    assert len(model.requests) == 3
    model.default = "ok"
    assert (await session.ask("enough")).last.endswith("enough")


@pytest.mark.parametrize("scope", ["session", "daemon"])
@pytest.mark.parametrize(("unit", "most", "name"), [("cost", 0.01, PRICED), ("tokens", 5_000, "test/one")])
async def test_a_days_budget_holds_input_until_midnight(world, model, clock, limit, scope, unit, most, name):
    limit(f"{scope}_{unit}_per_day = {most}")
    model.queue(costing(10_000))
    session, other = await world.session(model=name), await world.session(model=name)
    await session.ask("dear")
    await session.say("one")
    await session.becomes("paused")
    await world.restart()
    await session.say("two")
    await other.say("elsewhere")
    await clock.advance(hours=23)
    assert f"limits.{scope}_{unit}_per_day" in (await session.becomes("paused"))["error"]
    assert (await other.info())["status"] == ("idle" if scope == "session" else "paused")
    assert len(model.requests) == 1 + (scope == "session")

    await world.restart()
    await clock.advance(minutes=61)
    await session.becomes("idle")
    await other.says("ok")
    assert await session.texts("user") == ["dear", "one", "two"]
    assert "one" in (await model.sees("two")).text


async def test_the_daemons_budget_stops_a_loop_at_once_and_outlives_its_session(world, model, limit):
    limit("daemon_tokens_per_day = 1")
    model.default = LOOP
    session = await world.session("loop")
    await session.becomes("paused")
    await world.ok("DELETE", f"/sessions/{session.id}")
    await world.restart()
    await (session := await world.session("again")).becomes("paused")
    assert len(model.requests) == 1

    model.default = "ok"
    limit("daemon_tokens_per_day = 1_000_000")
    assert "again" in (await session.ask("the limit is raised")).text


async def test_usage_is_reported_by_day_model_and_session(world, model, clock, limit):
    model.queue(costing(1_000), costing(2_000, cached=1_500), costing(4_000))
    free, dear = await world.session(), await world.session(model=PRICED)
    await free.ask("one")
    await dear.ask("two")
    await clock.advance(days=1)
    await free.ask("three")
    with open(f"{world.paths.data}/usage/2030-01-07.jsonl", "ab") as file:
        file.write(b'\n{"session": "torn\0\xff')

    report = await spent(world)
    tokens = {part: [(k, v["input_tokens"]) for k, v in report[part].items()] for part in report.keys() - {"total"}}
    assert tokens == {
        "days": [("2030-01-08", 4_000), ("2030-01-07", 3_000)],
        "models": [(PRICED, 2_000), ("test/one", 5_000)],
        "sessions": [(dear.id, 2_000), (free.id, 5_000)],
    }
    assert report["sessions"] == {session.id: (await session.info())["usage"] for session in (dear, free)}
    total = report["total"]
    assert (total["cache_read_tokens"], total["output_tokens"]) == (1_500, 30)
    assert total["cost"] == report["models"][PRICED]["cost"] > 0
    assert report["models"]["test/one"]["cost"] is None
    assert list((await spent(world, "?days=1"))["days"]) == ["2030-01-08"]


async def test_usage_that_could_not_be_written_down_is_written_later(world, model, caplog):
    model.default = costing(1_000)
    session = await world.session()
    shutil.rmtree(folder := Path(world.paths.data, "usage"), ignore_errors=True)
    folder.touch()
    await session.ask("one")
    await until(lambda: "could not be written" in caplog.text)
    folder.unlink()
    await session.ask("two")
    assert (await spent(world))["total"]["input_tokens"] == 2_000


@pytest.mark.parametrize("scope", ["session", "daemon"])
async def test_a_days_budget_outlasts_a_clock_that_was_a_year_ahead_for_one_round(world, model, clock, limit, scope):
    limit(f"{scope}_tokens_per_day = 5_000")
    model.default = costing(3_000)
    session = await world.session()
    await session.ask("before")
    clock.jump(days=365)
    await session.ask("ahead")
    clock.jump(days=-365)
    await session.ask("after")
    await session.say("too much")
    assert f"limits.{scope}_tokens_per_day" in (await session.becomes("paused"))["error"]
