"""Puts a session's open prompts to the person at the editor. Start at `Questions.review`."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import quote

import acp
from acp import RequestError, schema
from pydantic import ValidationError

from infinity_daemon.acp.calls import plain_text, title
from infinity_daemon.acp.daemon import Daemon
from infinity_daemon.acp.narrator import Narrator, Update
from infinity_daemon.client.types import Prompt, Session
from infinity_daemon.errors import InfinityError, NotFound


class Questions:
    """Choices are permission requests. The protocol has none for text, so the next message answers an `input`."""

    def __init__(self, editor: acp.Client, daemon: Daemon, session_id: str, on_left: Callable[[], None]) -> None:
        self._editor, self._daemon, self._id, self._on_left = editor, daemon, session_id, on_left
        self._shown: dict[str, Prompt] = {}
        self._requests: dict[str, asyncio.Task[None]] = {}
        self._cards: set[str] = set()
        """Prompts that are drawn as calls of their own."""
        self._left: set[str] = set()
        """Prompts that the editor gave no answer to."""

    @property
    def awaiting_text(self) -> str | None:
        return next((id for id, prompt in self._shown.items() if prompt["kind"] == "input"), None)

    @property
    def hold_the_turn(self) -> bool:
        return any(prompt["kind"] != "input" and id not in self._left for id, prompt in self._shown.items())

    def ask_again(self) -> None:
        for id in self._left:
            self._shown.pop(id, None)
        self._left.clear()

    def close(self) -> None:
        for request in self._requests.values():
            request.cancel()

    def review(self, session: Session, narrator: Narrator) -> Iterator[Update]:
        """Withdraw what has been settled, here or elsewhere, and ask what is new."""
        prompts = {prompt["id"]: prompt for prompt in session["prompts"]}
        for id in self._requests.keys() - prompts.keys():
            self._requests.pop(id).cancel()
        for id in self._cards - prompts.keys():
            self._cards.remove(id)
            yield schema.ToolCallProgress(tool_call_id=id, status="completed")
        self._shown = {id: prompt for id, prompt in self._shown.items() if id in prompts}
        for id, prompt in prompts.items():
            is_queued = prompt["kind"] == "input" and self.awaiting_text  # So it is clear what a message answers.
            if id not in self._shown and not is_queued:
                self._shown[id] = prompt
                yield from self._show(prompt, session, narrator)

    def _show(self, prompt: Prompt, session: Session, narrator: Narrator) -> Iterator[Update]:
        id, text = prompt["id"], self._daemon.ways.fenced(prompt["text"])
        if url := prompt["url"]:
            yield from narrator.note(f"{text}\nOpen <{quote(url, safe='%/:?#[]@!$&()*+,;=')}>")
        if prompt["kind"] == "input":
            yield from narrator.note(f"{text}\n*Your next message answers this question.*")
        elif prompt["kind"] != "oauth":
            if (call := _approved_call(prompt, session)) is None and id not in self._cards:
                self._cards.add(id)
                who = "" if prompt["thread_id"] == session["id"] else f"Thread {prompt['thread_id']} asks: "
                yield schema.ToolCallStart(tool_call_id=id, title=title(who + prompt["text"]), status="pending")
            content = plain_text(prompt["text"], self._daemon.ways.fenced)
            card = schema.ToolCallUpdate(tool_call_id=call or id, content=content)
            self._requests[id] = asyncio.create_task(self._ask(prompt, card))

    async def _ask(self, prompt: Prompt, card: schema.ToolCallUpdate) -> None:
        options = _options(prompt)
        with suppress(RequestError, ValidationError, ConnectionError, InfinityError):
            outcome = (await self._editor.request_permission(self._id, card, options)).outcome
            for index, option in enumerate(options):
                if isinstance(outcome, schema.AllowedOutcome) and outcome.option_id == option.option_id:
                    await self.answer(prompt["id"], index)
                    return
        self._left.add(prompt["id"])
        self._on_left()

    async def answer(self, prompt: str, selected: int | str) -> bool:
        """False if it was settled elsewhere first."""
        try:
            await self._daemon.ask(lambda client: client.answer(prompt, selected))
        except NotFound:
            return False
        return True


def _approved_call(prompt: Prompt, session: Session) -> str | None:
    """The root's call that an approval is for. A thread lists its prompts and its waits for them in the same order."""
    if prompt["kind"] != "approval" or prompt["thread_id"] != session["id"]:
        return None
    own = [other for other in session["prompts"] if other["thread_id"] == session["id"]]
    return [wait["id"] for wait in session["threads"][0]["waits"] if wait["kind"] == "prompt"][own.index(prompt)]


def _options(prompt: Prompt) -> list[schema.PermissionOption]:
    def kind(index: int) -> schema.PermissionOptionKind:
        if prompt["kind"] != "approval" or index == 0:
            return "allow_once"
        return "reject_once" if index == len(prompt["choices"]) - 1 else "allow_always"

    return [
        schema.PermissionOption(option_id=str(index), name=choice, kind=kind(index))
        for index, choice in enumerate(prompt["choices"])
    ]
