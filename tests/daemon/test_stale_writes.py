"""What a thread has read is known for as long as its session lasts."""

import pytest

from tests.model_server import Call, Stall
from tests.world import until

READ = Call("read_file", path="list")
WRITE = Call("write_file", path="list", content="flour\n")


@pytest.fixture
def shopping(world):
    world.configure(bundled=True)
    path = world.project / "list"
    path.write_text("eggs\n")
    return path


async def use(session, call):
    session.world.model.queue(call)
    return (await session.ask("go")).last


async def test_a_read_outlasts_days_of_rest_and_a_restart_and_goes_with_its_session(world, clock, shopping):
    session = await world.session()
    await use(session, READ)
    await clock.advance(days=3)
    shopping.write_text("eggs\ntea\n")
    assert "has changed since you read it" in await use(session, WRITE)

    await use(session, READ)
    await world.restart()
    assert "Wrote" in await use(session, WRITE)

    data = world.home / "data"
    assert list(data.glob("sessions/*/*/kept/_seen+*"))
    await world.ok("DELETE", f"/sessions/{session.id}")
    assert not list(data.rglob("_seen+*"))


@pytest.mark.parametrize(("edited", "result"), [("eggs\n", "Wrote"), ("eggs\ntea\n", "has changed since you read it")])
async def test_a_child_knows_what_its_parent_had_read_and_not_what_it_reads_later(
    world, model, shopping, edited, result
):
    session = await world.session()
    await use(session, READ)
    childs_first_reply = Stall("Thinking.")
    model.default = lambda request: childs_first_reply if "Your task" in request.last else "ok"
    model.queue(Call("spawn_thread", instructions="add flour"))
    await session.say("delegate")
    await model.sees("Your task")
    await until(lambda: len(model.requests) == 5)

    shopping.write_text(edited)
    model.queue(READ, "read again")
    await session.say("look")
    await session.says("read again")

    model.default = lambda request: WRITE if "write now" in request.last else "ok"
    await world.ok("POST", f"/threads/{session.id}.1/messages", {"text": "write now"})
    childs_first_reply.go.set()
    await model.sees(result)
