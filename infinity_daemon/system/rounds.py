"""One round: check the session's limits, compact if need be, ask the model, and plan the calls of its reply."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from infinity_daemon.core import compaction
from infinity_daemon.core.bulletins import fitted
from infinity_daemon.core.context import Context, estimate
from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.inputs import Stop
from infinity_daemon.core.messages import Assistant, Reasoning, Summary
from infinity_daemon.core.outcomes import (
    Fruitless,
    Halted,
    ModelRefused,
    ModelUnavailable,
    Replied,
    Rewritten,
    RoundOutcome,
)
from infinity_daemon.core.records import Held, Wasted
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage, clean
from infinity_daemon.errors import BadInput, Damaged, InfinityError, Unavailable
from infinity_daemon.models.base import (
    AccessRefused,
    BrokenReply,
    BudgetSpent,
    ContextOverflow,
    Delta,
    ModelRequest,
    ProviderError,
    ProviderUnavailable,
    Reply,
    RequestRejected,
    ResolvedModel,
    usage_of,
)
from infinity_daemon.system.consent import with_rules_topic
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.files import load_images
from infinity_daemon.system.planning import Planner, kept_together
from infinity_daemon.system.rejections import RejectionSearch
from infinity_daemon.system.reuse import expected_reuse, next_run_of
from infinity_daemon.system.summaries import Complete, summarise
from infinity_daemon.system.thread_log import ThreadLog
from infinity_daemon.system.toolbox import Toolbox
from infinity_daemon.tools.config import ThreadConfig

logger = logging.getLogger(__name__)
MAX_CALLS_PER_REPLY = 128
WAIT_FOR_REPAIR_SECONDS = 60


class Round:
    def __init__(self, engine: Engine, log: ThreadLog, request_seq: int) -> None:
        self._engine = engine
        self._log = log
        self._id = log.id
        self._request_seq = request_seq
        self._paid: list[tuple[str, Usage]] = []
        """The model and the usage of each reply that the round has had."""
        self.config: ThreadConfig | None = None
        """The configuration that the round has used, once it has got that far."""

    async def run(self) -> RoundOutcome | Fruitless | Stop:
        try:
            if parent_of(self._id) and await self._engine.threads.is_cancelled(self._id):
                return Stop()
            outcome = await self._try_each_model()
        except Exception as error:
            outcome = self._outcome_of(error)
        has_record = isinstance(outcome, Replied) or (isinstance(outcome, Rewritten) and outcome.record)
        if has_record or not self._paid:
            return outcome
        usage = sum((usage for _, usage in self._paid), Usage())
        return Fruitless(outcome, Wasted(model=self._paid[-1][0], usage=usage))

    async def _complete(self, request: ModelRequest, on_delta: Callable[[Delta], None], tokens: int) -> Reply:
        reply = await request.model.provider.complete(request, on_delta)
        self._paid.append((request.model.name, usage_of(reply, tokens)))
        return reply

    def _outcome_of(self, error: Exception) -> RoundOutcome:
        seq = self._request_seq
        reason = clean(str(error))
        match error:
            case ProviderUnavailable():
                return ModelUnavailable(seq, reason, error.retry_after_seconds, isinstance(error, BrokenReply))
            case Unavailable() | OSError() | MemoryError():  # The machine's trouble, such as too few descriptors.
                return ModelUnavailable(seq, reason or "The machine is out of memory.")
            case Damaged() if parent_of(self._id):  # A child that failed would be gone for good.
                return ModelUnavailable(seq, reason, WAIT_FOR_REPAIR_SECONDS)
            case BudgetSpent():
                return Halted(seq, Held(why="paused", reason=reason, until=error.until))
            case AccessRefused() | BadInput():
                return ModelRefused(seq, reason)
            case InfinityError():
                return Halted(seq, Held(why="failed", reason=reason))
        logger.error("A round of thread %s failed", self._id, exc_info=error)
        return Halted(seq, Held(why="failed", reason=f"{type(error).__name__}: {reason}"))

    async def _try_each_model(self) -> RoundOutcome:
        engine = self._engine
        turn = await engine.budget.admit_round(self._id)
        model = await engine.dependencies.model.resolve(self._id)
        config = self.config = await with_rules_topic(engine, self._id, await engine.config_of(self._id))
        while model.fallback:
            try:
                return await self._use(model, config, turn)
            except ProviderUnavailable as error:
                logger.warning("%s is unavailable, so %s takes this round: %s", model.name, model.fallback.name, error)
                self._log.discard_draft()
                model = model.fallback
        return await self._use(model, config, turn)

    async def _use(self, model: ResolvedModel, config: ThreadConfig, turn: float) -> RoundOutcome:
        self._log.draft_model = model.name
        self._engine.providers[id(model.provider)] = model.provider
        topics = fitted(config.topics, model.context_window) if config.topics else config.topics
        next_run = await next_run_of(self._engine.threads, self._id) if config.jobs else None
        thread, context = await self._load_history()
        toolbox = self._engine.dependencies.toolbox(config, model.tools)
        request = _Request(thread, model, toolbox, self._complete, self._log.discard_draft, next_run, topics)
        try:
            answer = await request.make(context, self._stream)
        except RequestRejected:
            self._log.discard_draft()
            search = RejectionSearch(thread, context, model, request.probe)
            if not search.has_suspects and not thread.is_unattended:
                raise
            try:
                answer = await request.make(context, self._stream)  # Some rejections pass.
            except RequestRejected:
                self._log.discard_draft()
                set_aside = await search.run()
                if set_aside is None:
                    raise
                return Rewritten(self._request_seq, set_aside)
        if not isinstance(answer, Reply):
            return Rewritten(self._request_seq, answer)
        return await self._replied(answer, request, context, config, turn)

    async def _load_history(self) -> tuple[Thread, Context]:
        threads = self._engine.threads
        thread, context = await threads.context(self._log)
        while context.unloaded:  # More may arrive while these are read.
            await load_images(threads.conversations, self._id, context)
            thread, context = await threads.context(self._log)
        return thread, context

    def _stream(self, delta: Delta) -> None:
        text = clean(delta.text)
        self._log.extend_draft(self._request_seq, delta if text is delta.text else Delta(text, delta.thinking))

    async def _replied(
        self, reply: Reply, request: "_Request", context: Context, config: ThreadConfig, turn: float
    ) -> Replied:
        model = request.model
        bulletins = context.news(request.topics)  # While a round is current, its context does not change.
        calls = []
        plans = []
        open_threads = 0
        for requested in reply.calls[:MAX_CALLS_PER_REPLY]:
            call, plan = await Planner(self._engine, self._id, request.toolbox, config).plan(requested)
            calls.append(call)
            plans.append(plan)
        reasoning = None
        if reply.reasoning is not None:
            reasoning = Reasoning(model=model.name, prefix=request.prefix(context), data=clean(reply.reasoning))
        _, usage = self._paid[-1]
        message = Assistant(
            text=clean(reply.text),
            calls=tuple(calls),
            thinking=clean(reply.thinking),
            reasoning=reasoning,
            model=model.name,
            usage=usage,
            turn=turn,
            crowded=compaction.is_crowded(context, request.toolbox.tokens, usage, model.context_window),
        )
        if plans and any(plan.builtin for plan in plans):
            open_threads = len([thread async for thread in self._engine.threads.tree(session_of(self._id))])
        return Replied(
            self._request_seq, message, kept_together(plans) if self._engine.node else plans, open_threads, bulletins
        )


class _Request(NamedTuple):
    """What one model is asked for a thread: a summary if one is due, and otherwise a reply."""

    thread: Thread
    model: ResolvedModel
    toolbox: Toolbox
    complete: Complete
    discard_draft: Callable[[], None]
    next_run: float | None
    topics: Mapping[str, str]

    def prefix(self, context: Context) -> str:
        return f"{self.toolbox.digest}.{context.rewritten_at}"

    async def make(self, context: Context, on_delta: Callable[[Delta], None]) -> Reply | Summary | None:
        """Return None if a summary is wanted and there is nothing to summarise."""
        window = self.model.context_window
        news = context.news(self.topics)
        tokens = context.tokens(self.toolbox.tokens)
        for bulletin in news:
            tokens += estimate(bulletin.text)
        compact = partial(summarise, self.complete, self.thread, context, self.model)
        if self.thread.wants_summary:
            return await compact(window, least_tokens=1)
        if tokens > window * compaction.THRESHOLD and (summary := await compact(window, least_tokens=window // 8)):
            return summary
        toolbox = self.toolbox
        messages = context.for_request(news)
        reuse = expected_reuse(self.thread, context, self.next_run)
        request = ModelRequest(
            self.thread.id,
            self.model,
            toolbox.system_prompt,
            messages,
            toolbox.specs,
            self.prefix(context),
            reuse=reuse,
        )
        try:
            return await self.complete(request, on_delta, tokens)
        except ContextOverflow as error:
            self.discard_draft()
            # The provider has just shown that its window is no larger than this request.
            summary = await compact(min(window, tokens), compaction.LEAST_WORTH_SUMMARISING_TOKENS, must=True)
            if summary is None:
                raise ProviderError(
                    f"The system prompt and tools (about {toolbox.tokens:,} tokens) leave no room in the window of "
                    f"{self.model.name}. Offer it fewer tools, or use a larger model. {error}"
                ) from None
            return summary

    async def probe(self, context: Context) -> Usage:
        """Make the request only to see whether it is rejected, and return what that has cost."""
        answer = await self.make(context, lambda _: None)
        if isinstance(answer, Reply):
            return usage_of(answer, context.tokens(self.toolbox.tokens))
        return answer.usage if answer else Usage()
