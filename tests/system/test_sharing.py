"""Sessions that share a provider with few places."""

import asyncio

import pytest

from infinity_daemon import ModelMessage
from infinity_daemon.models.base import ModelRequest
from infinity_daemon.models.concurrency_limit import SharedProvider


class Places:
    def __init__(self):
        self.shared, self.started, self.tasks = SharedProvider(self, max_requests=3), [], {}

    async def complete(self, request, on_delta):
        self.started.append(request.thread_id)
        await asyncio.Future()

    async def ask(self, *thread_ids, role="tool", is_summary=False):
        for id in thread_ids:
            request = ModelRequest(id, None, "", [ModelMessage(role, "Go.")], is_summary=is_summary)
            self.tasks[id] = asyncio.create_task(self.shared.complete(request, print))
        await asyncio.sleep(0)

    async def end(self, *thread_ids):
        tasks = [self.tasks.pop(id) for id in thread_ids]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@pytest.fixture
async def places():
    yield (places := Places())
    await places.end(*places.tasks)


async def test_a_busy_session_leaves_a_place_for_another(places):
    await places.ask(*(f"a.{n}" for n in range(9)))
    await places.ask("b", "c")
    assert places.started == ["a.0", "a.1", "b"]


async def test_a_free_place_goes_to_a_person_and_then_to_the_session_that_holds_fewest(places):
    await places.ask("a.1", "a.2", "b", "a.3", "c")
    await places.ask("d", role="user")
    for id in ("b", "d", "a.1", "a.2"):
        await places.end(id)
    assert places.started[3:] == ["d", "c", "a.3"]


async def test_a_request_for_a_summary_is_not_taken_for_a_persons(places):
    await places.ask("a.1", "a.2")
    await places.ask("a.3", role="user", is_summary=True)
    await places.ask("a", role="user")
    assert places.started == ["a.1", "a.2", "a"]


async def test_cancelled_requests_give_their_places_back(places):
    await places.ask(*"abcdef")
    await places.end(*"abcdef")
    await places.ask(*"wxyz")
    assert places.started == list("abcwxy")
