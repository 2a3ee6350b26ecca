"""`summarise`: has a model summarise the older part of a history."""

from collections.abc import Awaitable, Callable

from infinity_daemon.core import compaction
from infinity_daemon.core.context import Context, estimate
from infinity_daemon.core.messages import Summary
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage, clean, clip
from infinity_daemon.models.base import (
    BrokenReply,
    ContextOverflow,
    Delta,
    ModelRequest,
    ProviderError,
    Reply,
    RequestRejected,
    ResolvedModel,
    usage_of,
)

SHORTEST_PART = 500
TRIES_AT_A_WHOLE_SUMMARY = 3
Complete = Callable[[ModelRequest, Callable[[Delta], None], int], Awaitable[Reply]]
"""Makes a request, given its estimated tokens."""


async def summarise(
    complete: Complete,
    thread: Thread,
    context: Context,
    model: ResolvedModel,
    window: int,
    least_tokens: int,
    *,
    must: bool = False,
) -> Summary | None:
    """Return a summary, or None if one would not free `least_tokens`.

    With `must`, an earlier summary that is too large is itself summarised.
    """
    earlier = context.summary
    cut = compaction.choose_cut(context, thread, window, least_tokens)
    if cut is None and must:
        cut = compaction.shrink_summary(context, window)
    if cut is None:
        return None
    open_work = compaction.open_work(thread)
    quotes = compaction.quotes(context, cut, window)
    writer = _SummaryWriter(complete, thread.id, model, window)
    text = await writer.write(compaction.transcript(earlier, cut.dropped, window))
    summary = Summary(
        text=text, keep_from=cut.keep_from, quotes=quotes, open_work=open_work, model=model.name, usage=writer.usage
    )
    has_shrunk = compaction.tokens_of(summary) < 0.9 * compaction.tokens_of(earlier)
    return summary if cut.dropped or has_shrunk else None


class _SummaryWriter:
    def __init__(self, complete: Complete, thread_id: str, model: ResolvedModel, window: int) -> None:
        self._complete = complete
        self._thread_id = thread_id
        self._model = model
        self._window = window
        self.usage = Usage()

    async def write(self, transcript: str) -> str:
        """Return the summary. A transcript that is too long for one request is read in parts."""
        summary = ""
        part_length = max(self._window * 3, 4_000)
        while transcript:
            try:
                summary = await self._extend(summary, transcript[:part_length])
            except ContextOverflow as error:
                part_length = min(part_length, len(transcript)) // 2
                if part_length < SHORTEST_PART:
                    name = self._model.name
                    raise ProviderError(f"The window of {name} is too small even for a summary. {error}") from None
            else:
                transcript = transcript[part_length:]
        return summary

    async def _extend(self, summary_so_far: str, part: str) -> str:
        """Return the summary with one more part in it. Only a whole summary counts, or history would be lost."""
        name = self._model.name
        words = compaction.summary_words(self._window)
        for _ in range(TRIES_AT_A_WHOLE_SUMMARY):
            messages = compaction.summary_request(summary_so_far, part, words)
            request = ModelRequest(self._thread_id, self._model, compaction.SYSTEM, messages, is_summary=True)
            tokens = sum(estimate(message.text) for message in messages)
            reply = await self._complete(request, lambda _: None, tokens)
            self.usage += usage_of(reply, tokens)
            if reply.was_filtered:
                raise RequestRejected(f"{name} would not summarise the conversation: its content filter objected.")
            if reply.is_whole and not reply.text.strip():
                raise BrokenReply(f"{name} wrote an empty summary.")
            if reply.is_whole:
                return clip(clean(reply.text.strip()), max(self._window, 2_000))
            words //= 2
        raise ProviderError(f"Each summary that {name} wrote was cut off at its output limit. Raise that limit.")
