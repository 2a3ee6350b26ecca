"""`Client`: a method for each route of the socket API, and `ask`, which waits for a reply."""

from collections.abc import Sequence
from contextlib import closing, suppress

from infinity_daemon.client.asking import NeedsInput, OnPrompt, ReplyWaiter
from infinity_daemon.client.resources.changes import ChangesResource
from infinity_daemon.client.resources.daemon import DaemonResource
from infinity_daemon.client.resources.jobs import JobsResource
from infinity_daemon.client.resources.memory import MemoryResource
from infinity_daemon.client.resources.pairings import PairingsResource
from infinity_daemon.client.resources.sessions import SessionsResource
from infinity_daemon.client.resources.threads import ThreadsResource
from infinity_daemon.client.types import Image, Prompt, Selection, Session
from infinity_daemon.content.attachment import Attachment
from infinity_daemon.errors import BadInput, NotFound


class Client(
    ChangesResource,
    DaemonResource,
    JobsResource,
    MemoryResource,
    PairingsResource,
    SessionsResource,
    ThreadsResource,
):
    """A client of the daemon at `socket`, by default this user's. It holds no connection, so threads may share it.

    A refusal is raised as the class in `infinity_daemon.errors` that has its code.
    """

    def find_thread(self, name: str) -> tuple[Session, str]:
        """Return a thread's session, and the thread's full id. In `name`, the session's part may be cut short."""
        session_name, dot, child_numbers = name.partition(".")
        if not session_name:
            raise BadInput(f"'{name}' is not a session's id. `infinity ls` lists them.")
        session = self.session(session_name)
        return session, session["id"] + dot + child_numbers

    def ask(
        self,
        thread: str,
        text: str,
        *,
        images: Sequence[Image] = (),
        attachments: Sequence[Attachment] = (),
        on_prompt: OnPrompt | None = None,
    ) -> str:
        """Send a message, and return the first reply after it that makes no call.

        Raises NoAnswer if the thread fails, pauses or is stopped first. If the reply has to wait for a prompt,
        `on_prompt` answers it. Without that, NeedsInput is raised, and `answer_and_wait` goes on from there.
        """
        session, thread_id = self.find_thread(thread)
        message_id = self.send(thread_id, text, images=images, attachments=attachments)
        return self._wait_for_reply(ReplyWaiter.after_message(session, thread_id, message_id), on_prompt)

    def answer_and_wait(
        self,
        thread: str,
        prompt: str,
        selected: Selection,
        *,
        reason: str | None = None,
        on_prompt: OnPrompt | None = None,
    ) -> str:
        """Answer one of the session's prompts, and return the thread's next reply as `ask` does."""
        session, thread_id = self.find_thread(thread)
        if prompt not in [open_prompt["id"] for open_prompt in session["prompts"]]:
            raise NotFound(f"There is no open prompt {prompt[:100]} in this session.")
        self.answer(prompt, selected, reason=reason)
        return self._wait_for_reply(ReplyWaiter.after_answer(session, thread_id, prompt), on_prompt)

    def _wait_for_reply(self, waiter: ReplyWaiter, on_prompt: OnPrompt | None) -> str:
        with closing(self.events(waiter.thread_id, waiter.start_seq)) as events:
            while True:
                reply_or_prompts = waiter.wait(events)
                if isinstance(reply_or_prompts, str):
                    return reply_or_prompts
                if on_prompt is None:
                    raise NeedsInput(reply_or_prompts)
                for prompt in reply_or_prompts:
                    self._answer_if_open(prompt, on_prompt(prompt))

    def _answer_if_open(self, prompt: Prompt, selected: Selection) -> None:
        if prompt["kind"] == "oauth":
            return  # A sign-in ends by itself.
        with suppress(NotFound):  # Someone else, or an answer for the whole session, may have settled it.
            self.answer(prompt["id"], selected)
