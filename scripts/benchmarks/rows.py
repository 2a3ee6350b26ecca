"""What the PostgreSQL server does for a turn, and for sessions that sleep."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple

import psycopg

from infinity_daemon.system.base import System
from scripts.benchmarks.harness import SAME, Bench, alternate, timed
from scripts.benchmarks.library import converse
from scripts.benchmarks.postgres import PAUSE_SECONDS, after_a_pause, server_cpu_ms, start_server, value
from scripts.benchmarks.resting import DAY_SECONDS
from scripts.benchmarks.runners.on_postgres import node
from scripts.benchmarks.turns import Worker, fresh
from scripts.benchmarks.workload import check, order
from tests.postgres_server import PostgresServer

TURNS = 10
CLIENTS = "select count(*) from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()"
TABLES = "from pg_stat_user_tables"
BYTES = f"select sum(pg_total_relation_size(relid))::float8 {TABLES}"
COUNTERS = {
    "rows inserted": f"select sum(n_tup_ins) {TABLES}",
    "rows updated": f"select sum(n_tup_upd) {TABLES}",
    "rows deleted": f"select sum(n_tup_del) {TABLES}",
    "rows that stay": f"select sum(n_tup_ins - n_tup_del) {TABLES}",
    "tickets": f"select n_tup_ins {TABLES} where relname = 'procrastinate_jobs'",
    "transactions": "select xact_commit + xact_rollback from pg_stat_database where datname = current_database()",
    "transactions that write": "select pg_snapshot_xmax(pg_current_snapshot())::text::bigint",
    "WAL bytes": "select pg_current_wal_insert_lsn() - '0/0'",
    "WAL syncs": "select wal_sync from pg_stat_wal",
}
SINCE_18 = {"WAL syncs": "select sum(fsyncs) from pg_stat_io where object = 'wal'"}
COPY_THE_SLEEPER = """
set search_path = infinity;
create temporary view copies as select 'copy' || n as name, n from generate_series(2, {count}) n;
insert into threads (id, session, listed, seq, updated, wake_at)
select name, name, replace(listed, id, name), seq, updated, wake_at + 30.0 * 86400 * n / {count} from threads, copies;
insert into commits select name, seq, last, replace(line, thread, name) from commits, copies;
"""


class Rest(NamedTuple):
    node_percent: float
    server_percent: float


async def rows(bench: Bench) -> None:
    """What a turn writes to PostgreSQL, and a node with 100,000 sleeping sessions against one with none."""
    server, width = start_server(bench), bench.size(100, 20)

    async def one_at_a_time(worker: Worker, names: list[str]) -> None:
        for name in names * TURNS:
            await after_a_pause(worker.take([name], 1))

    at_once = partial(Worker.take, turns=TURNS, at_once=width)
    idle = await _work_done(bench, server, one_at_a_time, 0)
    for what, take, count in (
        ("back to back", at_once, width),
        ("round-robin", at_once, bench.size(250, 100)),
        ("alone", one_at_a_time, bench.size(8, 1)),
    ):
        for name, total in (await _work_done(bench, server, take, count)).items():
            if (what, name) != ("alone", "bytes that stay"):  # Tables grow by whole pages, and these turns are few.
                bench.report(f"a turn, {what}: {name}", (total - idle[name]) / (count * TURNS), "")
    await _sleepers(bench, server, bench.size(100_000, 1_000))


async def _work_done(
    bench: Bench, server: PostgresServer, take: Callable[[Worker, list[str]], Awaitable[object]], count: int
) -> dict[str, float]:
    """By the server, over the whole life of a node on a new database that has `count` conversations."""
    async with node(database := server.new_database()):
        pass
    before, cpu_ms = await _counters(database), server_cpu_ms(server)
    await take(worker := await Worker.start(bench, "node", DATABASE=database), fresh(count))
    await after_a_pause(worker.finish())
    cpu_ms = server_cpu_ms(server) - cpu_ms
    done = {name: after - before[name] for name, after in (await _counters(database)).items()}
    _execute(database, "vacuum full")
    return done | {"bytes that stay": value(database, BYTES), "the server's CPU, ms": cpu_ms}


async def _counters(database: str) -> dict[str, float]:
    """A connection's counts are all in only once it has closed."""
    while value(database, CLIENTS):
        await asyncio.sleep(PAUSE_SECONDS)
    await asyncio.sleep(PAUSE_SECONDS)
    with psycopg.connect(database) as connection:
        counters = COUNTERS | (SINCE_18 if connection.info.server_version >= 180_000 else {})
        return {name: float(connection.execute(statement).fetchone()[0]) for name, statement in counters.items()}


def _execute(database: str, *statements: str) -> None:
    with psycopg.connect(database, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


async def _fill(database: str, count: int) -> None:
    """One session is put to sleep for a day, and its rows are copied with deadlines over the month after that."""
    async with node(database) as system:
        await (await system.launch(id="sleeper")).send(order("sleep", seconds=DAY_SECONDS))
        while not value(database, "select count(*) from infinity.threads where wake_at is not null and job is null"):
            await asyncio.sleep(PAUSE_SECONDS)
    _execute(database, COPY_THE_SLEEPER.format(count=count), "vacuum analyze", "checkpoint")
    async with node(database) as system:
        check("the last copy", (await (await system.thread(f"copy{count}")).status()).status, "waiting")


async def _sleepers(bench: Bench, server: PostgresServer, count: int) -> None:
    databases = {"none asleep": server.new_database(), f"{count:,} asleep": (full := server.new_database())}
    await _fill(full, count)
    bench.report("a sleeping session: bytes that stay", value(full, BYTES) / count, "")

    async def start_up(database: str) -> float:
        async with AsyncExitStack() as exits:
            return (await timed(exits.enter_async_context(node(database)))).ms

    async def rest(database: str) -> Rest:
        async with node(database):
            await asyncio.sleep(0.5)
            before, idle = server_cpu_ms(server), await timed(asyncio.sleep(bench.size(5, 1)))  # One heartbeat.
            return Rest(100 * idle.cpu_ms / idle.ms, 100 * (server_cpu_ms(server) - before) / idle.ms)

    async def turn(system: System) -> float:
        thread = await converse(await system.launch(), 1)
        return (await after_a_pause(timed(converse(thread, 1, first=1)))).ms

    def each(what: str, work: Callable[[Any], Awaitable[Any]], given: dict[str, Any]) -> dict[str, Any]:
        return {f"{what}, {name}": partial(work, one) for name, one in given.items()}

    bench.compare(await alternate(bench.size(11, 3), each("start-up", start_up, databases)), "ms", SAME)
    for name, idle in (await alternate(bench.size(3, 1), each("idle CPU", rest, databases))).items():
        bench.report(f"{name}: the node", idle.node_percent, "%")
        bench.report(f"{name}: the server", idle.server_percent, "%")
    systems = {name: await bench.exits.enter_async_context(node(database)) for name, database in databases.items()}
    bench.compare(await alternate(bench.size(21, 5), each("a lone turn", turn, systems)), "ms", SAME)
    check("still asleep", value(full, "select count(wake_at) from infinity.threads where job is null"), count)
