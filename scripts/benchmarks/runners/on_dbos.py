"""DBOS: a workflow for each turn, and a step for each round and each call.

The history stays in memory and is no argument of any workflow, so each turn stores only what is new. A real program
would rebuild it from the stored workflows after a restart; this one is spared that.

It runs on the PostgreSQL database that DATABASE names, or else on SQLite in WAL mode.
"""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from dbos import DBOS, SetWorkflowID

from scripts.benchmarks.runners import Runner
from scripts.benchmarks.runners.remote import connect
from scripts.benchmarks.workload import SYSTEM, Turn, chat_reply

SCHEMA = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
TOOLS = [{"type": "function", "function": {"name": "look_up", "description": "Look a key up.", "parameters": SCHEMA}}]
QUICKEST_ON_POSTGRES = {"max_executor_threads": 8, "db_engine_kwargs": {"pool_pre_ping": False}}
"""By default its threads have no limit and crowd its 20 connections, and it tests a connection before each use."""


def configure(folder: Path) -> None:
    if url := os.environ.get("DATABASE"):
        settings = {"system_database_url": url, **QUICKEST_ON_POSTGRES}
    else:
        with closing(sqlite3.connect(path := folder / "db.sqlite")) as database:
            database.execute("PRAGMA journal_mode=WAL")
        settings = {"system_database_url": f"sqlite:///{path}"}
    DBOS(config={"name": "bench", "enable_otlp": False, "log_level": "ERROR", **settings})


@asynccontextmanager
async def start(folder: Path, url: str | None) -> AsyncIterator[Runner]:
    histories: dict[str, list[Any]] = defaultdict(lambda: [{"role": "system", "content": SYSTEM}])

    @DBOS.step()
    async def model(messages: list[Any]) -> dict[str, Any]:
        if client is None:
            return chat_reply(messages)
        completion = await client.chat.completions.create(model="model", messages=messages, tools=TOOLS)
        return completion.choices[0].message.to_dict()

    @DBOS.step()
    async def call_tool(call: dict[str, Any]) -> dict[str, Any]:
        content = await look_up(**json.loads(call["function"]["arguments"]))
        return {"role": "tool", "tool_call_id": call["id"], "content": content}

    @DBOS.workflow()
    async def take_turn(conversation: str, question: str) -> str:
        messages = histories[conversation]
        messages.append({"role": "user", "content": question})
        while True:
            messages.append(said := await model(messages))
            if not said.get("tool_calls"):
                return said["content"]
            messages.append(await call_tool(said["tool_calls"][0]))

    async def ask(turn: Turn) -> str:
        with SetWorkflowID(turn.key):
            return await take_turn(turn.conversation, turn.question)

    async def seed(turns: list[Turn]) -> None:
        histories[turns[0].conversation] += [message for turn in turns for message in turn.messages()]

    configure(folder)
    async with connect(url) as (client, look_up):
        DBOS.launch()
        try:
            yield Runner(ask, seed)
        finally:
            DBOS.destroy()
