import json

import pytest

from tests.mcp.agent import program, until


def form(*required, message="About you", **fields):
    return {"message": message, "requestedSchema": {"type": "object", "properties": fields, "required": required}}


SURE = form("sure", sure={"type": "boolean"})


async def outcome(agent):
    return json.loads((await agent.result()).text)


@pytest.mark.parametrize("kind", ["stdio", "http", "sse"])
async def test_a_yes_or_no_is_one_prompt(start, reach, kind):
    agent = await start(await reach(kind))
    await agent.begin(("ask", {"request": SURE}))
    prompt = await agent.answer("No")
    assert (prompt.text, prompt.choices) == ("s asks: About you\nsure", ("Yes", "No", "Decline"))
    assert await outcome(agent) == {"action": "accept", "content": {"sure": False}}


async def test_a_dismissed_prompt_does_not_send_its_default_unasked(start):
    agent = await start(program("older"))
    await agent.begin(("ask", {"request": form("stage", stage={"type": "string", "default": "production"})}))
    await agent.answer(None)
    assert 'stage: "production"' in (await agent.answer(None)).text
    assert await outcome(agent) == {"action": "decline"}


async def test_a_form_is_asked_field_by_field_checked_and_reviewed(start):
    agent = await start(program("older"))
    fields = {
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 0},
        "town": {"type": "string", "default": "Oslo"},
        "pet": {"type": "string", "oneOf": [{"const": "c", "title": "Cat"}, {"const": "d", "title": "Dog"}]},
        "size": {"type": "string", "enum": ["S", "L"]},
        "days": {"type": "array", "items": {"type": "string", "enum": ["Mon", "Tue", "Wed"]}},
    }
    await agent.begin(("ask", {"request": form("name", "age", **fields)}))
    prompts = [await agent.answer(said) for said in ["007", "old", "-1", "41", "", "Dog", "Skip", "Mon, Wed", "Send"]]
    assert "That will not do" in prompts[2].text
    assert "minimum" in prompts[3].text
    assert "age: 41" in prompts[-1].text
    assert (await outcome(agent))["content"] == {
        "name": "007",
        "age": 41,
        "town": "Oslo",
        "pet": "d",
        "days": ["Mon", "Wed"],
    }


@pytest.mark.parametrize(
    "request_",
    [
        form(),
        form("sure", sure={"type": "boolean", "default": True}),
        form("name", name={"type": "string"}),
        {"mode": "url", "message": "Pay", "url": "http://127.0.0.1/pay", "elicitationId": "1"},
    ],
)
async def test_a_dismissed_prompt_declines(start, reach, request_):
    agent = await start(await reach("http"))
    await agent.begin(("ask", {"request": request_}))
    await agent.answer(None)
    assert await outcome(agent) == {"action": "decline"}


async def test_a_link_that_is_not_for_the_web_is_not_shown(start, reach):
    agent = await start(await reach("http"))
    link = {"mode": "url", "message": "Open", "url": "file:///notes", "elicitationId": "1"}
    assert "not a web address" in (await agent.call("ask", request=link)).text


async def test_a_call_that_needs_a_visit_goes_on_after_it_and_the_model_never_sees_the_link(start, reach):
    agent = await start(await reach("http"))
    await agent.begin(("gated", {}))
    assert "http://127.0.0.1/pay" in (await agent.answer("Done")).text
    assert (await agent.result()).text == "done"
    assert "/pay" not in str(await agent.thread.history())


@pytest.mark.parametrize("kind", ["stdio", "http"])
async def test_calls_that_ask_together_each_get_their_own_answer(start, reach, kind):
    agent = await start(await reach(kind))
    requests = [form("pick", message=word, pick={"type": "string", "enum": [word]}) for word in ("left", "right")]
    await agent.begin(*[("ask", {"request": request}) for request in requests])
    for _ in requests:
        await agent.answer((await agent.prompt()).choices[0])
    assert sorted(json.loads(result.text)["content"]["pick"] for result in await agent.results()) == ["left", "right"]


async def test_a_newer_server_asks_by_having_its_call_made_again(start, reach):
    agent = await start(await reach("newer http"))
    await agent.begin(("wipe", {"what": "disk"}))
    assert "Wipe disk?" in (await agent.answer("Yes")).text
    assert (await agent.result()).text == "disk: True"


async def test_a_question_that_the_server_takes_back_is_withdrawn(start, reach):
    agent = await start(await reach("http"))
    await agent.begin(("ask", {"request": SURE, "patience": 0.3}))
    await agent.prompt()

    async def withdrawn():
        return not await agent.prompts()

    await until(withdrawn)
    assert agent.server.calls


async def test_a_server_that_stops_while_it_asks_settles_the_call(start):
    agent = await start(program("older"))
    await agent.begin(("ask", {"request": SURE}))
    await agent.prompt()
    await agent.server.stop()
    assert "Outcome unknown" in (await agent.result()).text
    assert not await agent.prompts()
