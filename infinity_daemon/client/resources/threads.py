"""The requests that talk to one thread. A session's id names its root thread."""

import base64
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from socket import socket
from typing import cast

from infinity_daemon.client.resources.base import Resource, request_line, without_none
from infinity_daemon.client.types import Children, Event, Image, Message, Selection, ThreadInfo
from infinity_daemon.client.wire import Disconnected, NotRunning, stream_events
from infinity_daemon.content.attachment import Attachment
from infinity_daemon.errors import Unavailable

PATIENCE_SECONDS = 30
"""How long a stream waits, by default, for a daemon that has gone away."""
RECONNECT_SECONDS = 0.2


class ThreadsResource(Resource):
    def send(
        self,
        thread: str,
        text: str,
        *,
        id: str | None = None,
        interrupt: bool = False,
        images: Sequence[Image] = (),
        attachments: Sequence[Attachment] = (),
    ) -> str:
        """Send a message, and return its id once it is on disk. With an `id` of your own, a repeat is harmless."""
        files = [{"name": file.name, "data": base64.b64encode(file.data).decode()} for file in attachments]
        body = without_none(
            {
                "text": text,
                "id": id,
                "interrupt": interrupt,
                "images": list(images) or None,
                "attachments": files or None,
            }
        )
        return str(self._request("POST /v1/threads/{id}/messages", id=thread, body=body)["id"])

    def answer(self, prompt: str, selected: Selection, *, reason: str | None = None) -> None:
        """Answer a prompt with the index of a choice, the text that it asks for, or None for the default.

        If that denies a call, the model is told the `reason`.
        """
        body = {"selected": selected, **without_none({"reason": reason})}
        self._request("POST /v1/prompts/{id}", id=prompt, body=body)

    def interrupt(self, thread: str) -> None:
        """Cancel the round and the calls. Subscriptions and children go on."""
        self._request("POST /v1/threads/{id}/interrupt", id=thread)

    def thread(self, thread: str) -> ThreadInfo:
        """Return one thread, however long ago it has closed."""
        return cast(ThreadInfo, self._request("GET /v1/threads/{id}", id=thread))

    def children(self, thread: str, limit: int | None = None, before: int | None = None) -> Children:
        """Return a page of a thread's own children, newest first. `before` is the `next` of the page before."""
        query = {"limit": limit, "before": before}
        return cast(Children, self._request("GET /v1/threads/{id}/children", id=thread, query=query))

    def stop_thread(self, thread: str) -> None:
        """Cancel all work in a thread and below it. A child closes, and its parent is told."""
        self._request("POST /v1/threads/{id}/stop", id=thread)

    def cancel_call(self, thread: str, call: str) -> None:
        """Cancel one call, sleep, subscription or timer."""
        self._request("DELETE /v1/threads/{id}/calls/{call}", id=thread, call=call)

    def compact(self, thread: str) -> None:
        """Have the older messages summarised. This does not wait for the summary."""
        self._request("POST /v1/threads/{id}/compact", id=thread)

    def set_model(self, thread: str, model: str) -> None:
        """Use another model from the next round, here and in the children that have none of their own."""
        self._request("PUT /v1/threads/{id}/model", id=thread, body={"model": model})

    def load_skill(self, thread: str, name: str) -> None:
        """Have a skill's instructions in the model's view from its next round."""
        self._request("POST /v1/threads/{id}/skills", id=thread, body={"name": name})

    def history(self, thread: str, limit: int | None = None, before: int | None = None) -> list[Message]:
        """Return the newest `limit` messages, by default 500, whose `seq` is below `before`. The oldest comes first."""
        response = self._request("GET /v1/threads/{id}/history", id=thread, query={"limit": limit, "before": before})
        return cast(list[Message], response["messages"])

    def events(
        self,
        thread: str,
        after: int | None = None,
        patience_seconds: float = PATIENCE_SECONDS,
        *,
        on_connect: Callable[[socket], object] | None = None,
    ) -> Generator[Event, None, None]:
        """Yield the stored messages whose `seq` is above `after`, and then live events, without end.

        A lost connection yields `disconnected` and is made again, for up to `patience_seconds`. No message or prompt
        is missed or repeated. The views, the status and the reply that is being written come afresh.

        `on_connect` is given each connection, so that another thread can shut down one that this is waiting on.
        """
        line = request_line("GET /v1/threads/{id}/events", {"id": thread})
        yielded_prompt_ids: set[str] = set()
        disconnected_at: float | None = None
        while True:
            with suppress(Unavailable, Disconnected):
                for name, data in stream_events(self.socket, line, after, self.timeout_seconds, on_connect):
                    disconnected_at = None
                    if name == "message":
                        after = data["seq"]
                    elif name == "prompt":
                        if data["id"] in yielded_prompt_ids:
                            continue  # Each new connection starts with all the open prompts.
                        yielded_prompt_ids.add(data["id"])
                    yield cast(Event, (name, data))
            if disconnected_at is None:
                disconnected_at = time.monotonic()
                yield "disconnected", {}
            if time.monotonic() - disconnected_at >= patience_seconds:
                raise NotRunning("The daemon went away and has not come back. `infinity serve` resumes its work.")
            time.sleep(RECONNECT_SECONDS)
