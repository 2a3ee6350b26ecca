"""A database that cannot be used gets one clear line, and its password is never shown."""

import asyncio
import os
import re
import socket
import sys
from subprocess import DEVNULL, PIPE, STDOUT

import pytest

from infinity_daemon import BadInput, InfinityError, Unavailable
from infinity_daemon.postgres import PostgresStores
from tests.postgres.cluster import sql
from tests.postgres_server import PASSWORD


@pytest.fixture
def dead_port():
    """Ours, and nothing listens on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, dead_port):
    """Whatever is made of a malformed URL, no name is looked up and no other server is tried."""
    monkeypatch.setenv("PGHOSTADDR", "127.0.0.1")
    monkeypatch.setenv("PGPORT", str(dead_port))


@pytest.mark.parametrize(
    ("url", "kind", "words"),
    [
        ("postgresql://infinity:left-right@127.0.0.1:{dead}/db", Unavailable, "127.0.0.1:{dead}/db"),
        ("postgresql://infinity:left-right@127.0.0.1:{port}/postgres", Unavailable, "password authentication failed"),
        ("postgresql://infinity@127.0.0.1:{port}/postgres?password=left-right", Unavailable, "authentication failed"),
        ("postgresql://infinity:left%40right@127.0.0.1:{port}/postgres", Unavailable, "authentication failed"),
        ("host=127.0.0.1 port={port} user=infinity password='left right'", Unavailable, "authentication failed"),
        ("postgresql://infinity:{password}@127.0.0.1:{port}/missing", Unavailable, '"missing" does not exist'),
        ("postgresql://infinity:left@right@127.0.0.1:{dead}/db", BadInput, "%40"),
        ("postgresql://infinity:left@@right@127.0.0.1:{dead}/db", BadInput, "%40"),
        ("postgresql://infinity:left/right@127.0.0.1:{dead}/db", BadInput, "%2F"),
        ("postgresql://infinity:{dead}/left-right@127.0.0.1:{dead}/db", BadInput, "%2F"),
        ("postgresql://infinity:left@right/left@127.0.0.1:{dead}/db", BadInput, "%40"),
        ("postgresql://infinity:left@right:{dead}/left@127.0.0.1:{dead}/db", BadInput, "%40"),
        ("postgresql://infinity:/left?right@127.0.0.1:{dead}/db", BadInput, "%2F"),
        ("postgresql://infinity:left%right@127.0.0.1:{dead}/db", BadInput, "%25"),
        ("postgresql://infinity:left%ffright@127.0.0.1:{dead}/db", BadInput, "%25"),
        ("postgresql://infinity:left right@127.0.0.1:{dead}/db", InfinityError, ""),
        ("postgresql://infinity:left#?right@127.0.0.1:{dead}/db", InfinityError, ""),
        ("postgresql://infinity:left-right/db", BadInput, "postgresql://user:password@host"),
        ("postgresql://infinity:left-right@127.0.0.1:{dead}/db?nonsense=1", BadInput, "URL"),
        ("postgresql+psycopg://infinity:left-right@127.0.0.1:{dead}/db", BadInput, "postgresql://"),
        ("postgresql:/infinity:left-right@127.0.0.1:{dead}/db?sslmode=disable", BadInput, "postgresql://"),
        ("postgresql:///infinity:left-right@127.0.0.1:{dead}/db", BadInput, "postgresql://"),
        ("host=127.0.0.1 port={dead} password=left right", BadInput, "URL"),
        ("host=127.0.0.1 port={dead} password='left right", BadInput, "URL"),
        ("host=127.0.0.1 port={dead} dbname=postgresql://infinity:left-right@127.0.0.1/db", InfinityError, ""),
        ("postgresql://infinity:left-right@127.0.0.1:{dead}/db?connect_timeout=soon", InfinityError, "timeout"),
    ],
)
async def test_an_address_that_cannot_be_used_is_explained_without_its_password(postgres, dead_port, url, kind, words):
    values = {"dead": dead_port, "port": postgres.port, "password": PASSWORD}
    with pytest.raises(InfinityError) as refusal:
        async with PostgresStores(url.format(**values)):
            pass
    assert not re.search(rf"left|right(?!s)|{PASSWORD}|\n", str(refusal.value))
    assert words.format(**values) in str(refusal.value)
    assert isinstance(refusal.value, kind)


async def test_an_awkward_password_works_in_both_forms_of_address(postgres, database):
    name = database.rpartition("/")[2]
    sql(database, f"create role {name} login password 'a@b/c%d e'; grant create on database {name} to {name}")
    for url in (
        f"postgres://{name}:a%40b%2Fc%25d%20e@127.0.0.1:{postgres.port}/{name}",
        f"host=127.0.0.1 port={postgres.port} user={name} password='a@b/c%d e' dbname={name}",
    ):
        async with PostgresStores(url) as stores:
            assert await stores.conversations.sessions(1) == []


async def infinity(world, command):
    """Returns what it printed, having failed."""
    env = {name: os.environ[name] for name in ("PATH", "TEST_MODEL_KEY", "PGHOSTADDR", "PGPORT")}
    env |= {"HOME": str(world.home.parent), "INFINITY_HOME": str(world.home)}
    options = {"env": env, "cwd": world.project, "stdin": DEVNULL, "stdout": PIPE, "stderr": STDOUT}
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "infinity_daemon", command, **options)
    try:
        printed = (await asyncio.wait_for(process.communicate(), 60))[0].decode()
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 1, printed
    assert "Traceback" not in printed, printed
    return printed


@pytest.mark.parametrize(
    ("command", "url", "words"),
    [
        ("serve", "postgresql://infinity:hunter2@127.0.0.1:{dead}/db", "Connection refused"),
        ("worker", "postgresql://infinity:hunter2@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("doctor", "postgresql://infinity:hunter2/x@127.0.0.1:{dead}/db", "%2F"),
        ("worker", None, "Set url under [store]"),
    ],
)
async def test_a_command_says_so_in_one_line_and_logs_no_password(back, postgres, dead_port, command, url, words):
    back.store = f'[store]\nurl = "{url.format(dead=dead_port, port=postgres.port)}"' if url else ""
    back.configure()
    printed = await infinity(back, command)
    logs = "".join(path.read_text() for path in back.home.rglob("*.log"))
    assert words in printed
    assert "hunter2" not in printed + logs
    if command == "doctor":
        assert "disk" in printed, "the other checks still run"
    else:
        assert printed.count("\n") == 1
        assert words in logs


@pytest.mark.parametrize(
    "store", ['url = "postgresql://u:hunter2@127.0.0.1/db', 'url = ["password=hunter2"]', 'uri = "password=hunter2"']
)
async def test_a_mistake_in_the_settings_does_not_quote_the_password(back, store):
    await back.start()
    back.store = f"[store]\n{store}"
    back.configure()
    status = await back.ok("GET", "/status")
    assert status["warnings"]
    assert "hunter2" not in f"{status} {await back.ok('GET', '/doctor')}"
