"""What every pair of stores promises."""

import asyncio
from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace

import pytest

from infinity_daemon import InMemoryConversationStore, InMemoryStateStore, JsonStores, Values
from infinity_daemon.core.thread import Thread
from infinity_daemon.errors import Conflict, NotFound
from infinity_daemon.postgres import PostgresStores
from infinity_daemon.stores.base import WorkIndex
from tests.stores.commits import created, fill, said

WHOLE_STORES = ["memory", "json", "postgres"]
of_whole_stores = pytest.mark.parametrize("unopened", WHOLE_STORES, indirect=True)
"""Step mode needs no index of work and no list of sessions, so the stores on AWS have none."""


@asynccontextmanager
async def on_aws(moto):
    from tests.aws.cloud import Cloud

    async with Cloud(moto, None) as cloud:
        yield cloud.stack


@pytest.fixture(params=[*WHOLE_STORES, "aws"])
def unopened(request, tmp_path):
    if request.param == "aws":
        return on_aws(request.getfixturevalue("moto"))
    if request.param == "postgres":
        return PostgresStores(request.getfixturevalue("database"))
    if request.param == "json":
        return nullcontext(JsonStores(tmp_path / "new" / "data"))
    return nullcontext(SimpleNamespace(conversations=InMemoryConversationStore(), state=InMemoryStateStore()))


@pytest.fixture
async def stores(unopened):
    async with unopened as stores:
        yield stores


@pytest.fixture
def store(stores):
    return stores.conversations


async def test_any_range_gives_the_whole_commits_that_hold_it(store):
    await fill(store, "a", created())
    commits = await fill(store, "a.1", created(5), said(6, "x", "y\n\u2028\0"), said(8, "z"))
    await store.sync("a.1")
    assert await store.read("a.1") == commits
    for start in range(11):
        for end in range(start, 11):
            assert await store.read("a.1", start, end) == [c for c in commits if c.seq <= end and c.last >= start]


@pytest.mark.parametrize("commit", [created(), said(2, "again"), said(4, "a gap")])
async def test_a_commit_that_does_not_follow_the_last_is_refused(store, commit):
    commits = await fill(store, "a", created(), said(2, "x"))
    with pytest.raises(Conflict):
        await fill(store, "a", commit, busy=True)
    assert await store.read("a") == commits
    assert not isinstance(store, WorkIndex) or await store.busy() == []


async def test_of_racing_commits_one_wins(store):
    await fill(store, "a", created())
    outcomes = await asyncio.gather(*(fill(store, "a", said(2, str(n))) for n in range(8)), return_exceptions=True)
    assert [outcome for outcome in outcomes if not isinstance(outcome, Conflict)] == [await store.read("a", 2)]


@pytest.mark.parametrize("id", ["a", "a.1", "", "A", "a/b"])
async def test_an_unknown_thread_is_not_found(store, id):
    for attempt in (store.read(id), store.append(id, said(2, "x"), busy=False), store.put_file(id, b"x")):
        with pytest.raises(NotFound):
            await attempt


@of_whole_stores
async def test_a_thread_rests_only_if_nothing_has_been_added(store):
    await fill(store, "a", created(), said(2, "x"), busy=True)
    await store.mark_idle("a", 1, None)
    assert await store.busy() == ["a"]
    await store.mark_idle("a", 2, None)
    assert await store.busy() == []
    await fill(store, "a", said(3, "y"), busy=True)
    assert await store.busy() == ["a"]


@of_whole_stores
async def test_deadlines_make_threads_busy_again_once_and_on_time(store):
    for id, at in {"a": 1_000, "b": 1_001.5, "c": 1_002, "d": 90_000}.items():
        await fill(store, id, created(), busy=True)
        await store.mark_idle(id, 1, at)
    early = await store.take_due(999, 10)
    assert early.threads == []
    assert 999 < early.next <= 1_000
    assert (await store.take_due(1_000, 10)).threads == await store.busy() == ["a"]
    assert await store.take_due(5_000, 1) == (["b"], 1_002)
    assert (await store.take_due(5_000, 10)).threads == ["c"]
    assert await store.take_due(10**9, 10) == (["d"], None)


@of_whole_stores
async def test_sessions_are_listed_newest_first_and_found_by_prefix(store):
    for id, at in {"ab1": 5, "ab2": 7_000, "ac": 7_001, "b": 9e8}.items():
        await fill(store, id, created(at=at))
    await fill(store, "ab1.1", created(2, at=1e9))
    first = await store.sessions(2)
    assert [session.id for session in first + await store.sessions(9, first[-1].cursor)] == ["b", "ac", "ab2", "ab1"]
    assert [await store.find(prefix) for prefix in ("a", "ab", "b", "z", "a/")] == [
        ["ab1", "ab2", "ac"],
        ["ab1", "ab2"],
        ["b"],
        [],
        [],
    ]


async def test_files_belong_to_their_session(store):
    for id in ("a", "b"):
        await fill(store, id, created())
    name = await store.put_file("a", b"\xff\0")
    assert await store.put_file("a", b"\xff\0") == name
    assert await store.get_file("a", name) == b"\xff\0"
    for session, missing in [("b", name), ("a", "a.jsonl"), ("a", "")]:
        with pytest.raises(NotFound):
            await store.get_file(session, missing)


async def test_a_deleted_session_is_gone_with_its_children_and_files_and_frees_its_id(store):
    for id in ("a", "a.1", "ab"):
        await fill(store, id, created())
    name = await store.put_file("a", b"x")
    await store.delete("a")
    await store.delete("a")
    for attempt in (store.read("a"), store.read("a.1"), store.get_file("a", name), fill(store, "a.2", created(2))):
        with pytest.raises(NotFound):
            await attempt
    assert await store.threads("ab") == ["ab"]
    await fill(store, "a", created(at=5))


@of_whole_stores
async def test_a_deleted_session_is_no_longer_listed(store):
    for id in ("a", "ab"):
        await fill(store, id, created())
    await store.delete("a")
    assert await store.find("a") == ["ab"]
    await fill(store, "a", created(at=5))
    assert [session.id for session in await store.sessions(9)] == ["a", "ab"]


async def test_values_are_set_listed_in_order_and_removed(store):
    for key in ("n/b", "n/a.1", "n/c", "other/a"):
        await store.set_value(None, key, key.encode())
    await store.set_value(None, "n/c", None)
    assert await store.get_value(None, "n/b") == b"n/b"
    assert await store.get_value(None, "n/c") is None
    assert await store.list_values(None, "n/") == [("n/a.1", b"n/a.1"), ("n/b", b"n/b")]
    assert await store.list_values(None, "n/", after="n/a.1") == [("n/b", b"n/b")]
    assert await store.list_values(None, "n/", limit=1) == [("n/a.1", b"n/a.1")]


async def test_a_value_is_swapped_only_for_the_one_that_is_expected(store):
    assert await store.swap_value(None, "n/a", None, b"1")
    assert not await store.swap_value(None, "n/a", None, b"2")
    assert not await store.swap_value(None, "n/a", b"0", b"2")
    assert await store.swap_value(None, "n/a", b"1", b"\0\xff")
    assert await store.get_value(None, "n/a") == b"\0\xff"


async def test_updates_at_once_lose_nothing(store):
    counter = Values(store, "counter")
    await asyncio.gather(*(counter.update("n", lambda old: (old or b"") + b"x") for _ in range(20)))
    assert await counter.get("n") == b"x" * 20


async def test_a_sessions_values_are_its_own_and_go_with_it(store):
    with pytest.raises(NotFound):
        await store.set_value("a", "n/a", b"1")
    await fill(store, "a", created())
    await store.set_value("a", "n/a", b"1")
    assert await store.get_value(None, "n/a") is None
    await store.delete("a")
    await fill(store, "a", created())
    assert await store.list_values("a", "") == []


@of_whole_stores
async def test_one_system_at_a_time_claims_a_store(store):
    for _ in range(2):
        async with store.claim():
            with pytest.raises(Conflict):
                await store.claim().__aenter__()


async def test_commits_and_values_of_any_size_come_back_whole(store):
    commits = await fill(
        store, "a", created(), *(said(2 + n, "x" * size) for n, size in enumerate([300_000] * 4 + [2**20]))
    )
    await store.set_value("a", "n/a", b"v" * 2**20)
    assert await store.read("a") == commits
    assert await store.read("a", 2, 6) == commits[1:]
    assert await store.get_value("a", "n/a") == b"v" * 2**20


async def test_a_checkpoint_is_a_copy_and_goes_with_its_session(stores, store):
    for id in ("a", "ab"):
        await fill(store, id, created())
    assert await stores.state.load("a.1") is None
    for id in ("ab", "a.1"):
        await stores.state.save(thread := Thread(id, seq=3, metadata={"n": 1}))
        thread.metadata["n"] = 2
    assert await stores.state.load("a.1") == Thread("a.1", seq=3, metadata={"n": 1})
    await stores.state.delete("a")
    assert await stores.state.load("a.1") is None
    assert await stores.state.load("ab")


@pytest.mark.parametrize("unopened", ["json", "postgres"], indirect=True)
async def test_a_search_keeps_each_session_that_has_the_text_and_rules_out_a_plain_one_that_has_not(store):
    texts = {"a": 'One\ntwo: "Hi" in C:\\Temp\0 100%', "b": "Straße 日本 \u212a", "plain": "nothing of note"}
    for id, text in texts.items():
        await fill(store, id, created(), said(2, "first"), said(3, text))
    for id, wanted in [("a", ["ONE\nTWO", '"hi"', "c:\\temp\0", "0%"]), ("b", ["STRASSE", "日本", "本 k"])]:
        for text in wanted:
            assert id in await store.mentioning([*texts, "unknown"], text), text
    assert await store.mentioning(["a", "plain"], "Temp") == {"a"}
    assert await store.mentioning(["plain"], "Temp") == await store.mentioning([], "first") == set()
