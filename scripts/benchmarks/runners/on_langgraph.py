"""LangGraph on `AsyncSqliteSaver` with `durability="sync"`: the smallest graph, with the model as a plain function.

`start` keeps messages the usual way. `start_delta` uses the beta `DeltaChannel`, which stores only what is new.
"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, convert_to_messages
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import ToolNode

from scripts.benchmarks.runners import Runner
from scripts.benchmarks.runners.remote import connect
from scripts.benchmarks.workload import SYSTEM, Turn, reply


class Whole(TypedDict):
    messages: Annotated[list[Any], lambda old, new: old + new]  # Quicker than add_messages, which matches ids.


class Deltas(TypedDict):
    messages: Annotated[
        list[Any], DeltaChannel(lambda old, writes: old + [m for new in writes for m in new], snapshot_frequency=50)
    ]


def instant(messages: list[Any]) -> AIMessage:
    last, count = messages[-1], len(messages)
    if isinstance(said := reply("user" if last.type == "human" else last.type, last.content, count), str):
        return AIMessage(said)
    return AIMessage("", tool_calls=[{"id": f"call_{count}", "name": said.name, "args": json.loads(said.arguments)}])


@asynccontextmanager
async def start(folder: Path, url: str | None, state: type = Whole) -> AsyncIterator[Runner]:
    async def model(state: Any) -> dict[str, Any]:
        messages = state["messages"]
        return {"messages": [await chat.ainvoke([SystemMessage(SYSTEM), *messages]) if chat else instant(messages)]}

    async def route(state: Any) -> str:
        return "tools" if state["messages"][-1].tool_calls else END

    def config(turn: Turn) -> dict[str, Any]:
        return {"configurable": {"thread_id": turn.conversation}}

    async def ask(turn: Turn) -> str:
        final = await agent.ainvoke({"messages": [HumanMessage(turn.question)]}, config(turn), durability="sync")
        return final["messages"][-1].content

    async def seed(turns: list[Turn]) -> None:
        messages = convert_to_messages([message for turn in turns for message in turn.messages()])
        await agent.aupdate_state(config(turns[0]), {"messages": messages}, as_node="model")

    async with connect(url) as (client, look_up), AsyncSqliteSaver.from_conn_string(f"{folder}/db.sqlite") as saver:
        tools, chat = [tool(look_up)], None
        if client:
            clients = {"root_async_client": client, "async_client": client.chat.completions}
            chat = ChatOpenAI(model="model", base_url=f"{url}/v1", api_key="dummy", **clients).bind_tools(tools)
        graph = StateGraph(state).add_node("model", model).add_node("tools", ToolNode(tools))
        graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", route)
        agent = graph.compile(checkpointer=saver)
        yield Runner(ask, seed)


start_delta = partial(start, state=Deltas)
