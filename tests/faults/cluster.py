"""A daemon and three workers on a PostgreSQL server, all real processes under load, and the faults that befall them."""

import asyncio
import random
import re
import signal
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit

import psutil
import psycopg

from tests.faults.load import PATIENCE_SECONDS, Load, free_server
from tests.faults.process import ProcessWorld
from tests.model_server import KEY, ModelServer
from tests.postgres_server import PostgresServer
from tests.world import until

WRITERS = 10
LEFT_OVER = """
    select to_json(i) from inbox i union all select to_json(j) from procrastinate_jobs j union all
    select to_json(t) from threads t
    where busy or waiting <> 0 or waiting_bytes <> 0 or num_nonnulls(job, stage, node, wake_at) > 0"""


class SlowModel(ModelServer):
    """It knows by their keys which nodes wait for a reply."""

    def __init__(self, seed):
        super().__init__()
        self.waiting, self._draw = Counter(), random.Random(seed)

    async def _complete(self, http):
        self.waiting[key := http.headers["Authorization"].split()[-1]] += 1
        try:
            await http.read()
            await asyncio.sleep(self._draw.uniform(0, 0.3))
        finally:
            self.waiting[key] -= 1
        return await super()._complete(http)


class Node(ProcessWorld):
    def __init__(self, root, model, command, label):
        root.mkdir(exist_ok=True)
        super().__init__(root, model)
        self.command, self.label, self.output = command, label, root / f"{label}.log"
        self.key = self.env["TEST_MODEL_KEY"] = f"{KEY}-{label}"

    async def start(self):
        """Again and again while the database is down, as a service manager would."""

        async def has_joined():
            if self.daemon is None or self.daemon.returncode is not None:
                with self.output.open("ab") as output:
                    await self.spawn(self.command, output)
            return re.search(r" is (?:listening|working as the node (\S+),)", self.output.read_text()[earlier:])

        self.output.touch()
        earlier = len(self.output.read_text())
        self.name = (await until(has_joined, PATIENCE_SECONDS))[1] or (self.home / "data/node").read_text().strip()

    def calls(self):
        """Those that the tool server has yet to acknowledge, by their connections."""
        connections = psutil.Process(self.daemon.pid).net_connections("tcp4")
        return {c.laddr for c in connections if c.status == psutil.CONN_ESTABLISHED and c.raddr.port == self.tool_port}


class Cluster(Load):
    tools = ("free_unsafe", "free_slow", "free_safe", "free_events", "spawn_thread", "sleep")
    messages, longest_gap = 15, 2.5

    def __init__(self, serve, workers, postgres, seed, takeover_seconds, serve_works):
        super().__init__(serve, seed)
        self.workers, self.nodes, self.postgres, self.draw = workers, [serve, *workers], postgres, random.Random(seed)
        self.url, self.takeover_seconds, self._connection = postgres.new_database(), takeover_seconds, None
        self.working = self.nodes if serve_works else workers
        for node, slots in ((serve, 16 * serve_works), (workers[0], 16)):
            node.configure(f'[store]\nurl = "{self.url}"\nslots = {slots}\ntakeover_seconds = {takeover_seconds}')

    async def ask(self, statement, *values):
        """The first column, once the database is up."""
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                with suppress(psycopg.OperationalError):
                    if self._connection is None or self._connection.closed:
                        settings = {"autocommit": True, "options": "-c search_path=infinity"}
                        self._connection = await psycopg.AsyncConnection.connect(self.url, **settings)
                    return [row[0] for row in await (await self._connection.execute(statement, values)).fetchall()]
                await asyncio.sleep(0.1)

    async def disconnect(self):
        if self._connection:
            await self._connection.close()

    def note(self, text):
        with (self.world.project / "faults.log").open("a") as file:
            print(time.strftime("%X"), text, file=file)

    def longest(self, name, since):
        name = f"ms at most {name}"
        self.figures[name] = max(self.figures[name], round(1000 * (time.monotonic() - since)))

    async def freeze(self, node, fault):
        """Pause it while it is in a round and in an unsafe call, so that the fault hits work. Returns its tickets."""

        async def is_busy():
            calls = node.calls()
            await asyncio.sleep(0.1)
            return calls & node.calls() and node.model.waiting[node.key]

        self.expect(
            node not in self.working or await self.eventually(is_busy), f"{node.label} gets no share of the work"
        )
        node.daemon.send_signal(signal.SIGSTOP)
        tickets = await self.ask("select job from threads where node = %s and stage = 'claimed'", node.name)
        self.figures.update({fault: 1, f"tickets hit by {fault}": len(tickets)})
        self.note(f"{fault}: {node.label}, {node.name}, with the tickets {tickets}")
        return tickets

    async def are_gone(self, tickets):
        await asyncio.sleep(0.05)
        return not await self.ask("select id from threads where job = any(%s)", tickets)

    async def taken_over(self, node, tickets):
        since = time.monotonic()
        self.expect(await self.eventually(lambda: self.are_gone(tickets)), f"nobody took over from {node.label}")
        self.longest("until a takeover", since)

    async def kill(self, node):
        """It stays away until others have its threads."""
        tickets = await self.freeze(node, "kills")
        await node.stop()
        await self.taken_over(node, tickets)
        await node.start()

    async def restart(self, node):
        tickets, name, since = await self.freeze(node, "kills with a restart"), node.name, time.monotonic()
        await node.stop()
        await node.start()
        self.figures["restarts that came before a takeover could"] += time.monotonic() - since < self.takeover_seconds
        self.expect(
            node.name == name and await self.are_gone(tickets), f"{node.label} did not take its tickets back at once"
        )

    async def stop(self, node):
        await self.freeze(node, "graceful stops")
        since = time.monotonic()
        node.daemon.terminate()
        node.daemon.send_signal(signal.SIGCONT)
        await self.eventually(lambda: node.daemon.returncode is not None, 30)
        self.expect(node.daemon.returncode == 0, f"{node.label} stopped with the status {node.daemon.returncode}")
        self.longest("for a graceful stop", since)
        await node.stop()
        await node.start()

    async def pause(self, node):
        """It wakes with replies in hand for threads that others have taken over."""
        tickets = await self.freeze(node, "long pauses")
        await asyncio.gather(self.taken_over(node, tickets), asyncio.sleep(self.takeover_seconds))
        await asyncio.sleep(self.draw.choice((0, 0.1, 1)))
        node.daemon.send_signal(signal.SIGCONT)

    async def stall(self, node):
        """It may wake just as it is given up."""
        await self.freeze(node, "short pauses")
        await asyncio.sleep(self.takeover_seconds * self.draw.uniform(0.5, 1.1))
        node.daemon.send_signal(signal.SIGCONT)

    async def hit_all(self, fault):
        tickets = await until(lambda: self.ask("select job from threads where stage = 'claimed'"), PATIENCE_SECONDS)
        self.figures.update({fault: 1, f"tickets hit by {fault}": len(tickets)})
        self.note(f"{fault}, with the tickets {tickets}")

    async def crash_database(self, seconds=None):
        await self.hit_all("database crashes")
        await asyncio.to_thread(self.postgres.crash)
        await asyncio.sleep(seconds or self.draw.choice((0, 1, 1.5 * self.takeover_seconds, 12)))
        await asyncio.to_thread(self.postgres.start)

    async def cut_connections(self):
        await self.hit_all("cuts of all connections")
        others = "pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"
        await self.ask(f"select pg_terminate_backend(pid) from {others}")

    async def work(self, rounds):
        goal = self.rounds + rounds
        await until(lambda: self.rounds >= goal, PATIENCE_SECONDS)

    async def any_fault(self):
        """One time in three, a second comes on top of it."""

        async def soon(fault, *node):
            await asyncio.sleep(draw.uniform(0, 2))
            await fault(*node)

        draw = self.draw
        first, second = draw.sample(self.nodes, 2)
        of_database = [(self.crash_database,), (self.cut_connections,)]
        of_node = [(fault, first) for fault in (self.kill, self.restart, self.stop, self.pause, self.stall)]
        faults = [draw.choice(of_node + of_database)]
        if draw.random() < 1 / 3:
            faults.append(draw.choice([(self.pause, second), *(of_database if faults[0] in of_node else ())]))
        await self.work(draw.randint(1, 40))
        await asyncio.gather(*(soon(*fault) for fault in faults))

    async def check_nodes(self):
        async def all_are_members():
            return {node.name for node in self.nodes} == set(await self.ask("select name from nodes"))

        async def all_listen():
            listeners = await self.ask("select 1 from pg_stat_activity where query like %s", "listen %")
            return len(listeners) == len(self.nodes)

        await self.work(20)
        self.expect(await self.eventually(all_are_members, 15), "a node has not joined again")
        self.expect(await self.eventually(all_listen, 15), "a node no longer listens for tickets")

    async def check(self):
        async def is_tidy():
            return not await self.ask(LEFT_OVER)

        await super().check()
        self.expect(await self.eventually(is_tidy, 15), f"rows are left over: {await self.ask(LEFT_OVER)}")
        for node in self.nodes:
            output = node.output.read_text()
            self.expect(node.daemon.returncode is None, f"{node.label} has exited")
            self.expect("Traceback" not in output, f"{node.output} has a traceback")
            self.figures["nodes that woke to find their threads gone"] += output.count("silent for too long")


@asynccontextmanager
async def cluster(root, seed, *, takeover_seconds, serve_works):
    """It is under load within the block, and is checked at its end. The workers share a home, but not the daemon's."""
    async with AsyncExitStack() as exits:
        enter, postgres = exits.enter_async_context, exits.enter_context(PostgresServer())
        model = await enter(SlowModel(seed))
        serve = await enter(Node(root / "front", model, "serve", "serve"))
        workers = [await enter(Node(root / "back", model, "worker", f"worker-{letter}")) for letter in "abc"]
        run = Cluster(serve, workers, postgres, seed, takeover_seconds, serve_works)
        exits.push_async_callback(run.disconnect)
        # A slow call's result comes after a takeover, so whoever takes over has to decide what became of the call.
        free = await enter(free_server(run.runs, slow_seconds=takeover_seconds + 2))
        for node in run.nodes:
            node.use(free)
            node.tool_port = urlsplit(free["server_url"]).port
        await asyncio.gather(*(node.start() for node in run.nodes))
        tasks = await enter(asyncio.TaskGroup())
        writers = [tasks.create_task(run.write(name, sys.maxsize, tasks)) for name in range(WRITERS)]
        yield run
        await run.check_nodes()
        run.is_over = True
        await asyncio.wait(writers)
        await run.check()
