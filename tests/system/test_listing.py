"""Finding sessions through the search index, which may never leave one out."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from infinity_daemon import AgentSystemBuilder, JsonStores, addressed, inputs, tool
from infinity_daemon.errors import Conflict, Damaged
from infinity_daemon.stores.base import SessionFilter
from infinity_daemon.stores.files import repair, search
from infinity_daemon.stores.files.disk import Disk
from infinity_daemon.testing import ScriptedModel, calls, says
from tests.world import until


@tool(destructive=True)
async def wipe() -> str:
    """Wipe it all."""
    return "Wiped."


class WatchedDisk(Disk):
    def __init__(self):
        self.logs_read = set()
        self.refuses_logs = False

    def reader(self, path):
        if path.endswith(".jsonl"):
            self.logs_read.add(path.rpartition("/")[2].removesuffix(".jsonl"))
        return super().reader(path)

    def write(self, fd, data, offset):
        if self.refuses_logs:
            raise Conflict("Another writer was first.")
        super().write(fd, data, offset)


class Shop:
    """A local system on files, which can be stopped and started."""

    def __init__(self, folder):
        self.folder = folder
        self.database = folder / "search" / "sessions.db"
        self.disk = WatchedDisk()
        self.model = ScriptedModel(*[says("Noted.")] * 9)

    async def start(self):
        self.stores = JsonStores(self.folder, disk=self.disk)
        builder = AgentSystemBuilder.new_local(self.stores.conversations, self.stores.state, self.model)
        self.system = await builder.tools([wipe]).build_local().__aenter__()

    async def stop(self):
        await self.system.__aexit__(None)

    async def tell(self, session_id, text):
        await (await self.system.launch(id=session_id)).send(text)
        await self.system.settle()

    async def candidates(self, **wanted):
        """Return what the index itself names. This raises where a listing would read every session instead."""
        found = await self.stores.conversations.candidates(SessionFilter(**wanted), (), 100, None)
        return sorted(session.id for session in found)

    async def listed(self, **wanted):
        return sorted(session.id for session in (await self.system.sessions(**wanted)).sessions)

    def log(self, session_id):
        return self.folder / "sessions" / session_id[:2] / session_id / f"{session_id}.jsonl"


@pytest.fixture
async def shop(tmp_path):
    """Has two sessions, which are in the index."""
    shop = Shop(tmp_path / "data")
    await shop.start()
    await shop.tell("apples", "Count the apples.")
    await shop.tell("pears", "Weigh the pears.")
    assert await shop.candidates(text="the") == ["apples", "pears"]
    yield shop
    await shop.stop()


async def test_any_part_of_a_message_is_found_in_any_case_and_script(shop):
    message = 'Die Straße, ΟΔΟΣ 東京の天気 🍐 "a*" OR (NEAR) 5%_\\ x\0y\nİz'
    await shop.tell("world", message)
    parts = [message[start : start + size] for size in (1, 2, 3, 9) for start in range(0, len(message), 3)]
    for text in [*parts, message, "STRASSE", "οδος", "東京"]:
        assert "world" in await shop.candidates(text=text), text
    assert await shop.listed(text="東京") == ["world"]
    assert await shop.listed(text="apples the") == ["apples"]
    assert await shop.listed(text="apples pears") == []
    assert await shop.listed(text="\ud800") == []


async def test_a_search_reads_only_the_sessions_that_have_the_text_even_after_a_restart(shop):
    await shop.stop()
    await shop.start()
    await shop.system.settle()
    await shop.system.sessions()  # The first listing checks the list of sessions.
    shop.disk.logs_read.clear()
    assert await shop.listed(text="WEIGH") == ["pears"]
    assert shop.disk.logs_read == {"pears"}


async def test_titles_and_folders_are_found_as_they_are_now(shop):
    await shop.system.launch({"title": "Quince jam", "cwd": "/shop/back"}, id="jam")
    await shop.system.launch({"cwd": "/shopping"}, id="other")
    assert await shop.candidates(text="nce j") == ["jam"]
    assert await shop.candidates(folder="/shop/") == ["jam"]
    assert await shop.candidates(folder="/") == ["jam", "other"]
    await shop.system.send(addressed("jam", inputs.SetMetadata(values={"title": "Marmalade", "cwd": "/home"})))
    assert await shop.listed(text="marmalade", folder="/home") == ["jam"]
    assert await shop.listed(text="quince") == []


async def test_pages_of_a_search_follow_one_another(shop):
    first = await shop.system.sessions(1, text="the")
    second = await shop.system.sessions(1, first.next, text="the")
    assert [session.id for session in first.sessions + second.sessions] == ["pears", "apples"]
    assert second.next is None


async def test_a_childs_prompt_is_found_after_a_restart(shop):
    await shop.stop()
    child = ScriptedModel(calls("wipe"))
    shop.model = ScriptedModel(calls("spawn_thread", instructions="Wipe."), says("Begun."), children=child)
    await shop.start()
    await shop.tell("plums", "Have them wiped.")
    assert await shop.candidates(status=["needs_input"]) == ["plums"]
    await shop.stop()
    await shop.start()
    assert [prompt.thread_id for prompt in await shop.system.prompts()] == ["plums.1"]


async def test_a_session_whose_step_broke_is_listed_as_failed(shop):
    shop.disk.refuses_logs = True
    with pytest.raises(Conflict):
        await shop.tell("pears", "Again.")
    await shop.system.settle()
    shop.disk.refuses_logs = False
    assert await shop.candidates(status=["failed"]) == []
    assert await shop.listed(status=["failed"]) == ["pears"]


async def test_what_was_written_just_before_a_stop_is_found(shop):
    """The index does nothing at a stop, so a kill leaves it the same."""
    await shop.tell("pears", "And the figs.")
    await shop.tell("plums", "Figs too.")
    await shop.stop()
    await shop.start()
    assert await shop.candidates(text="figs") == ["pears", "plums"]


async def test_a_log_that_was_put_back_from_a_backup_is_read_again(shop):
    before = shop.log("pears").read_bytes()
    await shop.tell("pears", "And the figs.")
    with_figs = shop.log("pears").read_bytes()
    await shop.stop()
    shop.log("pears").write_bytes(before)
    await shop.start()
    await shop.tell("pears", "And the many kiwis.")
    assert await shop.candidates(text="kiwis") == ["pears"]
    await shop.stop()
    shop.log("pears").write_bytes(with_figs)
    await shop.start()
    assert await shop.candidates(text="figs") == ["pears"]
    assert await shop.candidates(text="kiwis") == []


async def test_a_damaged_session_is_failed_until_it_is_repaired(shop):
    with shop.log("pears").open("ab") as log:
        log.write(b"rubbish\n")
    with pytest.raises(Damaged):
        await shop.stores.conversations.read("pears")
    assert await shop.candidates(status=["failed"]) == ["pears"]
    async with shop.system.suspended("pears"):
        await repair.rewrite(shop.stores, "pears", [], {}, shop.system.clock.now())
    assert await shop.candidates(status=["failed"]) == []
    assert await shop.candidates(text="weigh") == ["pears"]


@pytest.mark.parametrize("has_cleaner", [False, True])
async def test_a_step_of_another_process_is_found(shop, has_cleaner):
    stores = JsonStores(shop.folder)
    other = AgentSystemBuilder.new(stores.conversations, stores.state, shop.model, shop.system).build()
    await other.step([addressed(id, inputs.UserMessage(text="Figs.")) for id in ("pears", "plums")])
    if has_cleaner:
        for empty_file in (shop.folder / "search" / "changed").iterdir():
            empty_file.unlink()
    assert await shop.candidates(text="figs") == ["pears", "plums"]


async def test_forks_and_imports_are_found(shop):
    async def lines():
        for line in exported.splitlines(keepends=True):
            yield line

    exported = b"".join([piece async for piece in shop.system.export("pears")])
    fork = await shop.system.fork("pears")
    await shop.system.delete("pears")
    assert await shop.candidates(text="weigh") == [fork.id]
    await shop.system.import_session(lines())
    assert await shop.candidates(text="weigh") == sorted([fork.id, "pears"])


async def test_a_deleted_sessions_text_leaves_the_index(shop):
    await shop.tell("secret", "The word is жасмин.")
    assert await shop.candidates(text="жасмин") == ["secret"]
    await shop.system.delete("secret")
    assert "жасмин".encode() not in shop.database.read_bytes()
    await shop.stop()
    await shop.start()
    assert "мин".encode()[2:] not in shop.database.read_bytes()  # FTS5 leaves out the start that trigrams share.


def _raise_version(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("delete from sessions; pragma user_version = 99")


def _zero_the_tables(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096].ljust(len(data), b"\0"))


HARMS = {
    "deleted": lambda path: path.unlink(),
    "folder deleted": lambda path: shutil.rmtree(path.parent),
    "not a database": lambda path: path.write_bytes(b"rubbish" * 1000),
    "zeroed": _zero_the_tables,
    "newer": _raise_version,
}


@pytest.mark.parametrize("harm", HARMS)
async def test_an_index_that_cannot_be_used_is_rebuilt(shop, harm):
    HARMS[harm](shop.database)
    assert await shop.listed(text="weigh") == ["pears"]
    assert await shop.candidates(text="weigh") == ["pears"]
    assert shop.database.stat().st_mode & 0o077 == 0


async def test_a_query_does_not_wait_long_for_an_index_that_is_behind(shop, monkeypatch):
    monkeypatch.setattr(search, "PATIENCE_SECONDS", 0)
    await shop.tell("plums", "Figs.")
    assert await shop.listed(text="figs") == ["plums"]


async def test_the_index_catches_up_by_itself_and_then_rests(shop, monkeypatch):
    async def has_figs():
        return b"figs" in shop.database.read_bytes()

    monkeypatch.setattr(search, "DELAY_SECONDS", 0.01)
    await shop.stop()
    await shop.start()
    await shop.tell("plums", "Figs.")
    await until(has_figs)
    await asyncio.sleep(0.1)
    shop.database.unlink()
    await asyncio.sleep(0.1)
    assert not shop.database.exists()
