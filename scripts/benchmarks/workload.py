"""A turn, the same for every runner: a 200-byte message, one tool call, a 1 KB result and a 400-byte answer.

Each part is made from the one before it, and the answer counts the messages that the model saw, so a right answer
shows that the tool ran and that no history was lost.
"""

import json
from typing import Any, NamedTuple

SYSTEM = "Be brief."


class Call(NamedTuple):
    name: str
    arguments: str


class WrongAnswer(Exception):
    pass


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise WrongAnswer(f"{what}: expected {expected!r:.200}, found {found!r:.200}")


def order(tool: str, /, **arguments: Any) -> str:
    """A message that makes the model call that tool."""
    return f"Call {tool} {json.dumps(arguments)}".ljust(200, ".")


def reply(role: str, text: str, count: int) -> Call | str:
    """The instant model, given the last of `count` messages. The system prompt is not counted."""
    text = text.rpartition("\n")[2]  # infinity may put the time on a line above.
    if role == "user" and text.startswith("Call "):
        return Call(*text.rstrip(".").split(" ", 2)[1:])
    return f"Message {count} was: {text[:60]}".ljust(400, ".")


def result(key: str) -> str:
    return f"The value of {key}".ljust(1000, ".")


async def look_up(key: str) -> str:
    """Look a key up."""
    return result(key)


class Turn(NamedTuple):
    conversation: str
    number: int
    """From 0."""

    @property
    def key(self) -> str:
        return f"{self.conversation}/{self.number}"

    @property
    def question(self) -> str:
        return order("look_up", key=self.key)

    @property
    def answer(self) -> str:
        return str(reply("tool", result(self.key), 4 * self.number + 3))

    def messages(self) -> list[dict[str, Any]]:
        """In the shape of Chat Completions."""
        call = chat_message(reply("user", self.question, 0), 4 * self.number + 1)
        returned = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": result(self.key)}
        return [{"role": "user", "content": self.question}, call, returned, chat_message(self.answer, 0)]


def chat_message(said: Call | str, count: int) -> dict[str, Any]:
    if isinstance(said, str):
        return {"role": "assistant", "content": said}
    call = {"index": 0, "id": f"call_{count}", "type": "function", "function": said._asdict()}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def chat_reply(messages: list[dict[str, Any]]) -> dict[str, Any]:
    count = len(messages) - (messages[0]["role"] in ("system", "developer"))
    return chat_message(reply(messages[-1]["role"], messages[-1]["content"], count), count)
