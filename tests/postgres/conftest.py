import logging

import pytest

from infinity_daemon.models.known import SECRET_VARIABLES
from tests.model_server import KEY, ModelServer
from tests.postgres.cluster import Cluster, sql
from tests.world import World

EMPTY = """do $$ declare name text; begin
    set local session_replication_role = replica;
    for name in select tablename from pg_tables where schemaname = 'infinity' and tablename <> 'version' loop
        execute format('delete from %I', name);
    end loop;
end $$"""


@pytest.fixture(scope="session")
def reused_database(postgres):
    return postgres.new_database()


@pytest.fixture
def url(reused_database):
    """Of a database with no rows. Making a new one and its schema would take longer than most of these tests."""
    sql(reused_database, EMPTY)
    return reused_database


@pytest.fixture
async def cluster(url, caplog):
    yield (cluster := Cluster(url))
    await cluster.close()
    assert not [record for record in caplog.get_records("call") if record.exc_info and record.levelno >= logging.ERROR]


@pytest.fixture
def hurry(monkeypatch):
    """For a stop that no node will take."""
    monkeypatch.setattr("infinity_daemon.postgres.sender.CONTROL_SECONDS", 0)


@pytest.fixture
async def model():
    async with ModelServer() as server:
        yield server


@pytest.fixture
async def home(tmp_path, model, url, monkeypatch):
    """Makes a daemon's home on the database, or with `slots=None` on files."""

    def home(name, slots=8):
        (tmp_path / name).mkdir()
        store = "" if slots is None else f'[store]\nurl = "{url}"\nslots = {slots}\n'
        worlds.append(World(tmp_path / name, model, store=store))
        return worlds[-1]

    for name in SECRET_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TEST_MODEL_KEY", KEY)
    worlds = []
    yield home
    for world in worlds:
        await world.stop()


@pytest.fixture
def front(home):
    """A daemon that runs nothing itself."""
    return home("front", slots=0)


@pytest.fixture
def back(home):
    return home("back")
