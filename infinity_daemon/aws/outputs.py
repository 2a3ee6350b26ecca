"""`Outputs`: the feature that puts replies, prompts and trouble on the output queue."""

from infinity_daemon.aws.queue import Queue
from infinity_daemon.core.ids import session_of
from infinity_daemon.core.messages import Assistant
from infinity_daemon.core.records import About, CallState, Notice
from infinity_daemon.core.values import Frozen
from infinity_daemon.stores.base import LogStore
from infinity_daemon.system.features import Feature


class Output(Frozen):
    """Something that the user should be told. It may come twice, with the same `id`."""

    id: str
    """The output's id. For `needs_input` it is also the prompt's, which `AwsClient.answer` takes."""
    thread_id: str
    about: About
    text: str
    choices: tuple[str, ...] = ()
    url: str | None = None


class Outputs(Feature):
    name = "outputs"

    def __init__(self, queue: Queue, store: LogStore) -> None:
        self._queue = queue
        self._store = store

    async def on_notice(self, thread_id: str | None, notice: Notice) -> None:
        assert thread_id, "step mode has no notices of the whole system"
        output = Output(id=notice.id, thread_id=thread_id, about=notice.about, text=notice.text)
        if notice.about in ("finished", "needs_input"):
            output = await self._whole(output)
        await self._queue.send(output.model_dump(mode="json"), group=session_of(thread_id))

    async def _whole(self, output: Output) -> Output:
        """Return the output with all of its reply or question. A notice has only the start, and names the record."""
        seq = int(output.id.rpartition("@")[2])
        (commit,) = await self._store.read(output.thread_id, seq, seq)
        match commit.records[seq - commit.seq]:
            case Assistant(text=text):
                return output.model_copy(update={"text": text})
            case CallState(question=question) if question:
                return output.model_copy(
                    update={"text": question.text, "choices": question.choices, "url": question.url}
                )
        return output
