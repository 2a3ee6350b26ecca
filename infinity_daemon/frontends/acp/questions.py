"""`Questions`: puts a session's open prompts to the person at the editor. Start at `Questions.review`.

A choice or an approval is a permission request, and a sign-in is a link. A prompt for text is a form if the editor has
those. Otherwise the turn ends, and the user's next message is the answer.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import quote

import acp
from acp import RequestError, schema
from pydantic import ValidationError

from infinity_daemon.client.types import Prompt, Session
from infinity_daemon.content.plain_text import fenced
from infinity_daemon.core.inputs import LONGEST_REASON
from infinity_daemon.errors import InfinityError, NotFound
from infinity_daemon.frontends.acp.calls import as_title, plain_text
from infinity_daemon.frontends.acp.daemon import DaemonClient
from infinity_daemon.frontends.acp.narrator import Narrator, Update

ANSWER_FIELD = "answer"
TEXT_FORM = schema.ElicitationSchema(
    type="object", properties={ANSWER_FIELD: schema.ElicitationStringPropertySchema(title="Your answer")}
)
URL_CHARACTERS = "%/:?#[]@!$&()*+,;="


class Questions:
    """The prompts of one session, as far as the editor has been shown them."""

    def __init__(
        self,
        editor: acp.Client,
        daemon: DaemonClient,
        session_id: str,
        on_unanswered: Callable[[], None],
        *,
        editor_has_forms: bool = False,
    ) -> None:
        """`on_unanswered` is called when the editor has given no answer, after which `review` may have news."""
        self._editor = editor
        self._daemon = daemon
        self._session_id = session_id
        self._on_unanswered = on_unanswered
        self._editor_has_forms = editor_has_forms
        self._shown: dict[str, Prompt] = {}
        self._requests: dict[str, asyncio.Task[None]] = {}
        """The task that waits for the editor's answer to each prompt."""
        self._drawn_as_calls: set[str] = set()
        """The prompts that are drawn as calls of their own."""
        self._dismissed: set[str] = set()
        """The prompts that the editor gave no answer to. They come again with the next message."""

    @property
    def prompt_awaiting_message(self) -> str | None:
        """The id of the prompt that the user's next message answers, if there is one."""
        for prompt_id, prompt in self._shown.items():
            if self._is_answered_by_message(prompt):
                return prompt_id
        return None

    @property
    def hold_the_turn(self) -> bool:
        """Whether the turn must go on, since an answer can come without a new message."""
        waiting = [prompt for prompt_id, prompt in self._shown.items() if prompt_id not in self._dismissed]
        return not all(map(self._is_answered_by_message, waiting))

    def ask_again(self) -> None:
        """Have the next `review` show the dismissed prompts anew."""
        for prompt_id in self._dismissed:
            self._shown.pop(prompt_id, None)
        self._dismissed.clear()

    def close(self) -> None:
        """Withdraw all requests from the editor. The prompts stay open."""
        for request in self._requests.values():
            request.cancel()

    async def answer(self, prompt_id: str, selected: int | str, reason: str | None = None) -> bool:
        """Answer a prompt. Returns False if it was settled elsewhere first."""
        try:
            await self._daemon.request(lambda client: client.answer(prompt_id, selected, reason=reason))
        except NotFound:
            return False
        return True

    def review(self, session: Session, narrator: Narrator) -> Iterator[Update]:
        """Withdraw what has been settled, here or elsewhere, and ask what is new."""
        open_prompts = {prompt["id"]: prompt for prompt in session["prompts"]}
        for prompt_id in self._requests.keys() - open_prompts.keys():
            self._requests.pop(prompt_id).cancel()
        for prompt_id in self._drawn_as_calls - open_prompts.keys():
            self._drawn_as_calls.remove(prompt_id)
            yield schema.ToolCallProgress(tool_call_id=prompt_id, status="completed")
        for prompt_id in self._shown.keys() - open_prompts.keys():
            del self._shown[prompt_id]

        for prompt_id, prompt in open_prompts.items():
            # One at a time, so that it is clear what a message answers.
            must_wait = self._is_answered_by_message(prompt) and self.prompt_awaiting_message
            if prompt_id not in self._shown and not must_wait:
                self._shown[prompt_id] = prompt
                yield from self._show(prompt, session, narrator)

    def _is_answered_by_message(self, prompt: Prompt) -> bool:
        return prompt["kind"] == "input" and not self._editor_has_forms

    def _show(self, prompt: Prompt, session: Session, narrator: Narrator) -> Iterator[Update]:
        fenced_text = fenced(prompt["text"])
        if prompt["url"]:
            yield from narrator.remark(f"{fenced_text}\nOpen <{quote(prompt['url'], safe=URL_CHARACTERS)}>")
        if self._is_answered_by_message(prompt):
            yield from narrator.remark(f"{fenced_text}\n*Your next message answers this question.*")
        elif prompt["kind"] == "input":
            self._requests[prompt["id"]] = asyncio.create_task(self._ask_for_text(prompt))
        elif prompt["kind"] != "oauth":
            # A permission request must be about a call that the editor has drawn.
            call_id = _call_to_approve(prompt, session)
            if call_id is None and prompt["id"] not in self._drawn_as_calls:
                self._drawn_as_calls.add(prompt["id"])
                title = as_title(self._text_with_asker(prompt))
                yield schema.ToolCallStart(tool_call_id=prompt["id"], title=title, status="pending")
            self._requests[prompt["id"]] = asyncio.create_task(self._ask_to_choose(prompt, call_id or prompt["id"]))

    def _text_with_asker(self, prompt: Prompt) -> str:
        if prompt["thread_id"] == self._session_id:
            return prompt["text"]
        return f"Thread {prompt['thread_id']} asks: {prompt['text']}"

    async def _ask_to_choose(self, prompt: Prompt, call_id: str) -> None:
        options = _permission_options(prompt)
        call = schema.ToolCallUpdate(tool_call_id=call_id, content=plain_text(prompt["text"]))
        with suppress(RequestError, ValidationError, ConnectionError, InfinityError):
            response = await self._editor.request_permission(self._session_id, call, options)
            outcome = response.outcome
            for index, option in enumerate(options):
                if isinstance(outcome, schema.AllowedOutcome) and outcome.option_id == option.option_id:
                    await self.answer(prompt["id"], index, _reason_in(response))
                    return
        self._dismissed.add(prompt["id"])
        self._on_unanswered()

    async def _ask_for_text(self, prompt: Prompt) -> None:
        form = schema.ElicitationFormSessionMode(session_id=self._session_id, requested_schema=TEXT_FORM)
        try:
            response = await self._editor.create_elicitation(self._text_with_asker(prompt), form)
        except (RequestError, ValidationError, ConnectionError):
            # The editor cannot show it after all, so it is asked again in the way that every editor can.
            self._editor_has_forms = False
            self._shown.pop(prompt["id"], None)
            self._on_unanswered()
            return
        with suppress(InfinityError):
            match response:
                case schema.AcceptElicitationResponse(content=content):
                    await self.answer(prompt["id"], str((content or {}).get(ANSWER_FIELD, "")))
                    return
                case schema.DeclineElicitationResponse():
                    await self.answer(prompt["id"], "")
                    return
        self._dismissed.add(prompt["id"])
        self._on_unanswered()


def _reason_in(response: schema.RequestPermissionResponse) -> str | None:
    """Return why the user has denied a call. The protocol has no field for that, so an editor may put it in `_meta`."""
    reason = (response.field_meta or {}).get("reason")
    return reason[:LONGEST_REASON] if isinstance(reason, str) else None


def _call_to_approve(prompt: Prompt, session: Session) -> str | None:
    """Return the id of the root's call that a prompt is the approval for, if it is."""
    if prompt["kind"] != "approval" or prompt["thread_id"] != session["id"]:
        return None
    # A thread lists its prompts, and the calls that wait for them, in the same order.
    root_prompts = [other for other in session["prompts"] if other["thread_id"] == session["id"]]
    waiting_calls = [wait["id"] for wait in session["threads"][0]["waits"] if wait["kind"] == "prompt"]
    return waiting_calls[root_prompts.index(prompt)]


def _permission_options(prompt: Prompt) -> list[schema.PermissionOption]:
    def kind_of(index: int) -> schema.PermissionOptionKind:
        if prompt["kind"] != "approval" or index == 0:
            return "allow_once"
        if index == len(prompt["choices"]) - 1:
            return "reject_once"
        return "allow_always"  # It is the protocol's one kind for all that is remembered. The name says for how long.

    return [
        schema.PermissionOption(option_id=str(index), name=choice, kind=kind_of(index))
        for index, choice in enumerate(prompt["choices"])
    ]
