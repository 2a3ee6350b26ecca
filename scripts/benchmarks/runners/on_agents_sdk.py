"""The OpenAI Agents SDK on `SQLiteSession`, with tracing off. Each conversation's session stays open."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any

import agents
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from scripts.benchmarks.runners import Runner
from scripts.benchmarks.runners.remote import connect
from scripts.benchmarks.workload import SYSTEM, Call, Turn, reply, result


def output(said: Call | str, count: int) -> ResponseFunctionToolCall | ResponseOutputMessage:
    if isinstance(said, Call):
        return ResponseFunctionToolCall(type="function_call", call_id=f"call_{count}", **said._asdict())
    text = ResponseOutputText(type="output_text", text=said, annotations=[])
    return ResponseOutputMessage(type="message", id=f"m{count}", role="assistant", status="completed", content=[text])


def items(turn: Turn) -> list[dict[str, Any]]:
    count = 4 * turn.number + 1
    call, answer = output(reply("user", turn.question, count), count), output(turn.answer, count + 2)
    return [
        {"role": "user", "content": turn.question},
        call.model_dump(exclude_unset=True),
        {"type": "function_call_output", "call_id": f"call_{count}", "output": result(turn.key)},
        answer.model_dump(exclude_unset=True),
    ]


class InstantModel(agents.Model):
    async def get_response(self, system_instructions: str, input: list[Any], *_: Any, **__: Any) -> Any:
        last = input[-1]
        said = reply(last.get("role", "tool"), last.get("content") or last["output"], len(input))
        return agents.ModelResponse(output=[output(said, len(input))], usage=agents.Usage(), response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError


@asynccontextmanager
async def start(folder: Path, url: str | None) -> AsyncIterator[Runner]:
    agents.set_tracing_disabled(True)
    session = cache(lambda name: agents.SQLiteSession(name, folder / "db.sqlite"))

    async def ask(turn: Turn) -> str:
        return (await agents.Runner.run(agent, turn.question, session=session(turn.conversation))).final_output

    async def seed(turns: list[Turn]) -> None:
        await session(turns[0].conversation).add_items([item for turn in turns for item in items(turn)])

    async with connect(url) as (client, look_up):
        model = agents.OpenAIChatCompletionsModel("model", client) if client else InstantModel()
        agent = agents.Agent("agent", instructions=SYSTEM, model=model, tools=[agents.function_tool(look_up)])
        yield Runner(ask, seed)
