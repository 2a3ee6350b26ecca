"""Has a model summarise the older part of a history."""

from infinity_daemon.core import compaction
from infinity_daemon.core.context import Context, estimate
from infinity_daemon.core.messages import Summary
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage, clean, clip
from infinity_daemon.models.base import (
    BrokenReply,
    ContextOverflow,
    ModelRequest,
    ProviderError,
    ResolvedModel,
    complete,
)


async def summarise(
    thread: Thread, context: Context, model: ResolvedModel, window: int, least: int, *, must: bool = False
) -> Summary | None:
    """None if that would not free `least` tokens. With `must`, a summary that is too large is itself summarised."""
    cut, earlier = compaction.choose_cut(context, thread, window, least), context.summary
    if (cut := cut or (compaction.shrink_summary(context, window) if must else None)) is None:
        return None
    open_work, quotes = compaction.open_work(thread), compaction.quotes(context, cut, window)
    text, usage = await _summary_text(thread.id, model, compaction.transcript(earlier, cut.dropped, window), window)
    summary = Summary(
        text=text, keep_from=cut.keep_from, quotes=quotes, open_work=open_work, model=model.name, usage=usage
    )
    return summary if cut.dropped or compaction.weight(summary) < 0.9 * compaction.weight(earlier) else None


async def _summary_text(thread_id: str, model: ResolvedModel, rest: str, window: int) -> tuple[str, Usage]:
    """A transcript that is too long for one request is read in parts, each with the summary so far."""
    summary, usage, length = "", Usage(), max(window * 3, 4_000)
    while rest:
        messages = compaction.summary_request(summary, rest[:length], window)
        try:
            request = ModelRequest(thread_id, model, compaction.SYSTEM, messages)
            reply = await complete(request, lambda _: None, sum(estimate(m.text) for m in messages))
        except ContextOverflow as error:
            if (length := min(length, len(rest)) // 2) < 500:
                raise ProviderError(f"The window of {model.name} is too small even for a summary. {error}") from None
            continue
        if not reply.text.strip():
            raise BrokenReply(f"{model.name} wrote an empty summary.")
        summary, rest = clip(clean(reply.text.strip()), max(window, 2_000)), rest[length:]
        usage += reply.usage or Usage()
    return summary, usage
