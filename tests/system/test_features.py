"""What a feature and a program can do with a system: its hooks, values, subscriptions, and the lists of sessions."""

import asyncio

import pytest

from infinity_daemon import (
    AgentSystemBuilder,
    BadInput,
    Conflict,
    Feature,
    InMemoryConversationStore,
    InMemoryStateStore,
    NeedsInput,
    ToolError,
    UserMessage,
    addressed,
    tool,
)
from infinity_daemon.testing import ScriptedModel, calls, says
from tests.system.world import CHILD, ROOT, Feed, Remote, local_only

OK = says("OK.")


@tool(destructive=True)
def wipe() -> str:
    """Wipe the disk."""
    return "Wiped."


class Mirror(Feature):
    """Copies a thread's messages, and fails while it is told to."""

    name = "mirror"

    def __init__(self):
        self.texts = []
        self.heard = []
        self.is_down = False

    def tools(self, session):
        return [wipe] if session.folder else []

    def prompt(self, session):
        return f"This is the session {session.id}."

    async def on_messages(self, thread_id, entries):
        if self.is_down:
            raise ConnectionError
        self.texts += [entry.text for entry in entries]

    async def session_added(self, session):
        self.heard.append(f"added {session.id}")

    async def session_deleted(self, session_id):
        self.heard.append(f"deleted {session_id}")


async def test_a_feature_adds_tools_and_a_prompt_by_session(world):
    await world.start(OK, OK, build=lambda builder: builder.system_prompt("Be brief.").feature(Mirror()))
    await world.say("Hello.")
    assert world.last_request().system == "Be brief.\n\nThis is the session s."
    assert "wipe" not in [offered.name for offered in world.last_request().tools]


@local_only
async def test_a_feature_that_is_not_offered_gives_threads_nothing(world):
    is_on = []
    await world.start(OK, OK, build=lambda builder: builder.feature(Mirror().offered_while(lambda: bool(is_on))))
    await world.say("Hello.")
    assert "This is the session" not in world.last_request().system
    is_on.append(True)
    await world.say("Again.")
    assert "This is the session" in world.last_request().system


@local_only
async def test_a_feature_hears_of_sessions_and_cannot_be_added_late(world):
    mirror = Mirror()
    await world.start(build=lambda builder: builder.feature(mirror))
    fork = await world.system.fork(ROOT)
    await world.system.delete(ROOT)
    assert mirror.heard == ["added s", f"added {fork.id}", "deleted s"]
    with pytest.raises(Conflict, match="before the system starts"):
        world.system.add_feature(Mirror())


@local_only
async def test_forwarded_messages_stay_owed_through_failures_and_a_restart(world):
    mirror = Mirror()
    await world.start(OK, says("One."), says("Two."), build=lambda builder: builder.feature(mirror))
    await world.say("Not forwarded.")
    thread = await world.thread()
    await thread.forward_to("mirror")
    mirror.is_down = True
    assert await thread.ask("First.") == "One."
    await world.clock.advance(hours=1)
    assert world.system.running_threads == 0
    assert "The feature mirror failed" in (await world.status()).error
    await world.close()
    mirror.is_down = False
    await world.restart(minutes=15)
    assert (await world.status()).error is None
    await world.say("Second.")
    assert mirror.texts == ["First.", "One.", "Second.", "Two."]


@local_only
async def test_a_sessions_values_are_exported_unless_they_are_private(world):
    await world.start()
    system = world.system
    await system.values("notes", ROOT).set("open", b"shared")
    await system.values("notes", ROOT, private=True).set("open", b"secret")
    export = b"".join([piece async for piece in system.export(ROOT)])
    await system.delete(ROOT)

    async def lines():
        for line in export.splitlines():
            yield line

    await system.import_session(lines())
    assert await system.values("notes", ROOT).items() == {"open": b"shared"}
    assert await system.values("notes", ROOT, private=True).items() == {}


@local_only
async def test_a_program_subscribes_with_no_model_and_a_name_keeps_the_call(world):
    feed = Feed(world, "feed")
    await world.start(child=[OK], tools=[feed])
    thread = await world.thread()
    first = await thread.subscribe("feed", {"topic": "rain"}, name="weather")
    assert await thread.subscribe("feed", {"topic": "rain"}, name="weather") == first
    assert (feed.calls, world.requests) == ([first.id], [])

    await thread.subscribe("feed", {"topic": "snow"}, name="weather")
    assert (feed.calls, feed.cancelled) == ([first.id, first.id], [first.id])
    await feed.emit("It snows.", associative=False)
    assert "It snows." in world.seen(CHILD)


@local_only
async def test_a_program_is_told_why_it_got_no_subscription(world):
    await world.start(tools=[wipe, Remote(world, "job")])
    thread = await world.thread()
    with pytest.raises(ToolError, match="made no subscription"):
        await thread.subscribe("wipe")
    with pytest.raises(BadInput, match="has no tool"):
        await thread.subscribe("made_up")


@local_only
async def test_ask_does_not_hang_on_an_approval(world):
    await world.start(calls("wipe"), says("Gone."), calls("wipe"), says("Kept."), tools=[wipe])
    thread = await world.thread()
    with pytest.raises(NeedsInput) as raised:
        await thread.ask("Wipe it.")
    assert await world.system.prompts() == list(raised.value.prompts)
    assert await thread.answer_and_wait(raised.value.prompts[0].id, 0) == "Gone."
    assert await thread.ask("Again.", on_prompt=lambda prompt: len(prompt.choices) - 1) == "Kept."
    assert await world.system.prompts() == []


@local_only
async def test_sessions_are_listed_by_status_folder_and_text(world):
    await world.start(OK, calls("wipe"), tools=[wipe])
    system = world.system
    for name in ("apples", "pears"):
        await world.clock.advance(1)
        await (await system.launch(system.metadata_for(f"/shop/{name}"), id=name)).ask(f"Count the {name}.")
    await world.say("Wipe them.", to="pears")

    async def listed(**wanted):
        return [session.id for session in (await system.sessions(**wanted)).sessions]

    assert await listed() == ["pears", "apples", ROOT]
    assert await listed(status=["needs_input"]) == ["pears"]
    assert await listed(folder="/shop/apples") == ["apples"]
    assert await listed(text="THE APPLES") == ["apples"]
    page = await system.sessions(2)
    assert await listed(cursor=page.next) == [ROOT]


async def test_a_step_needs_only_a_log_and_blobs():
    whole = InMemoryConversationStore()

    class Small:
        append = staticmethod(whole.append)
        read = staticmethod(whole.read)
        sync = staticmethod(whole.sync)
        put_file = staticmethod(whole.put_file)
        get_file = staticmethod(whole.get_file)
        files = staticmethod(whole.files)

    queue = asyncio.Queue()

    class Sender:
        async def send(self, message, at=None):
            queue.put_nowait(message)

    @tool
    def long() -> str:
        """Give a result that needs a file."""
        return "x" * 100_000

    model = ScriptedModel(
        [calls("long"), calls("spawn_thread", instructions="Help.")], OK, OK, children=ScriptedModel(OK)
    )
    system = AgentSystemBuilder.new(Small(), InMemoryStateStore(), model, Sender()).tool(long).build()
    queue.put_nowait(addressed(ROOT, UserMessage(text="Go.")))
    while not queue.empty():
        await system.step([queue.get_nowait()])
    assert (await system.status(ROOT)).status == "idle"
    assert len(await whole.files(ROOT)) == 1


@local_only
async def test_answering_one_of_two_children_raises_for_the_other(world):
    spawn = calls("spawn_thread", instructions="Wipe.")
    await world.start(
        [spawn, spawn], *[calls("sleep_until_event_or_input")] * 2, child=[calls("wipe"), OK], tools=[wipe]
    )
    await world.say("Go.")
    first, second = (await world.status()).prompts
    with pytest.raises(NeedsInput) as raised:
        await (await world.thread()).answer_and_wait(first.id, 0)
    assert raised.value.prompts == (second,)


@local_only
async def test_a_feature_needs_a_name_of_its_own_and_values_are_bytes(world):
    with pytest.raises(BadInput, match="give it a name"):
        AgentSystemBuilder.new_local(None, None, None).feature(Feature())
    await world.start()
    await world.system.values("notes", CHILD).set("a", b"1")
    assert await world.system.values("notes", ROOT).get("a") == b"1"
    with pytest.raises(BadInput, match="Encode it"):
        await world.system.values("notes").set("a", "1")
