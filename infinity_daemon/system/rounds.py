"""One round: check the session's limits, compact if need be, ask the model, and plan the calls of its reply."""

import logging

from infinity_daemon.core import compaction
from infinity_daemon.core.ids import parent_of, session_of
from infinity_daemon.core.inputs import Stop
from infinity_daemon.core.messages import Assistant, Reasoning
from infinity_daemon.core.outcomes import Halted, ModelUnavailable, Replied, RoundOutcome, Summarised
from infinity_daemon.core.records import Held
from infinity_daemon.core.spend import Spend, next_day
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
    ResolvedModel,
    complete,
)
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.files import load_images
from infinity_daemon.system.planning import Planner
from infinity_daemon.system.summaries import summarise
from infinity_daemon.system.threads import Loaded
from infinity_daemon.tools.config import ThreadConfig

log = logging.getLogger(__name__)
MAX_CALLS_PER_REPLY = 128


class Round:
    def __init__(self, engine: Engine, loaded: Loaded, cue: int) -> None:
        self.engine, self.parts, self.loaded, self.id, self.cue = engine, engine.parts, loaded, loaded.id, cue
        self.config: ThreadConfig | None = None

    async def run(self) -> RoundOutcome | Stop:
        try:
            return Stop() if await self.engine.threads.is_cancelled(self.id) else await self._run()
        except (ProviderUnavailable, Unavailable) as error:
            seconds = getattr(error, "retry_after_seconds", None)
            return ModelUnavailable(self.cue, clean(str(error)), seconds, isinstance(error, BrokenReply))
        except BudgetSpent as error:
            return Halted(self.cue, Held(why="paused", reason=str(error), until=error.until))
        except InfinityError as error:
            if isinstance(error, Damaged) and parent_of(self.id):  # A child that failed would be gone for good.
                return ModelUnavailable(self.cue, str(error), 60, broken_reply=False)
            hold = Held(why="failed", reason=clean(str(error)))
            return Halted(self.cue, hold, whatever_is_asked=isinstance(error, AccessRefused | BadInput))
        except Exception as error:
            log.exception("A round of thread %s failed", self.id)
            return Halted(self.cue, Held(why="failed", reason=clean(f"{type(error).__name__}: {error}")))

    async def _run(self) -> RoundOutcome:
        turn = await self._check_limits()
        model = await self.parts.model.resolve(self.id)
        self.config = await self.parts.config.resolve(self.id)
        while model.fallback:
            try:
                return await self._use(model, self.config, turn)
            except ProviderUnavailable as error:
                log.warning("%s is unavailable, so %s takes this round: %s", model.name, model.fallback.name, error)
                self.loaded.discard_draft(self.engine.hub)
                model = model.fallback
        return await self._use(model, self.config, turn)

    async def _session(self) -> tuple[Spend, float, int]:
        """The whole tree's spend, its latest turn, and how many threads it has open."""
        spend, turn, count = None, 0.0, 0
        async for thread in self.engine.threads.tree(session_of(self.id)):
            count += 1
            if isinstance(thread, Thread):
                spend, turn = spend + thread.spend if spend else thread.spend, max(turn, thread.turn)
        spend = spend or Spend()
        return spend, max(turn, spend.turn), count

    async def _check_limits(self) -> float:
        (spend, turn, _), limits, now = await self._session(), self.parts.limits, self.parts.clock.now()
        if reason := spend.over_today(now, "session", limits.session_cost_per_day, limits.session_tokens_per_day):
            raise BudgetSpent(reason, next_day(now))
        if spend.turn == turn and spend.rounds >= limits.rounds_per_turn:
            raise BudgetSpent(
                f"This turn has taken {spend.rounds} rounds, which reaches limits.rounds_per_turn. "
                "Send a message to go on."
            )
        return turn

    async def _use(self, model: ResolvedModel, config: ThreadConfig, turn: float) -> RoundOutcome:
        self.engine.providers[id(model.provider)] = model.provider
        box, window = self.parts.toolbox(config, model.tools), model.context_window
        thread, context = await self.engine.threads.context(self.loaded)
        while context.unloaded:
            await load_images(self.parts.conversations, self.id, context)
            thread, context = await self.engine.threads.context(self.loaded)
        tokens, least = context.tokens(box.tokens), compaction.LEAST_WORTH_SUMMARISING_TOKENS
        if thread.wants_summary:
            return Summarised(self.cue, await summarise(thread, context, model, window, least=1))
        if tokens > window * compaction.THRESHOLD and (
            summary := await summarise(thread, context, model, window, window // 8)
        ):
            return Summarised(self.cue, summary)
        prefix = f"{box.digest}.{context.summary_seq}"
        request = ModelRequest(self.id, model, box.system_prompt, context.for_request(), box.specs, prefix)
        try:
            reply = await complete(request, self._stream, tokens)
        except ContextOverflow as error:
            self.loaded.discard_draft(self.engine.hub)
            if summary := await summarise(
                *await self.engine.threads.context(self.loaded), model, min(window, tokens), least, must=True
            ):
                return Summarised(self.cue, summary)
            raise ProviderError(
                f"The system prompt and tools (about {box.tokens:,} tokens) leave no room in the window of "
                f"{model.name}. Offer it fewer tools, or use a larger model. {error}"
            ) from None
        planner = Planner(self.engine, self.id, box, config)
        planned = [await planner.plan(call) for call in reply.calls[:MAX_CALLS_PER_REPLY]]
        data = reply.reasoning
        message = Assistant(
            text=clean(reply.text),
            calls=tuple(call for call, _ in planned),
            thinking=clean(reply.thinking),
            reasoning=None if data is None else Reasoning(model=model.name, prefix=prefix, data=clean(data)),
            model=model.name,
            usage=reply.usage or Usage(),
            turn=turn,
        )
        open_threads = (await self._session())[2] if any(plan.builtin for _, plan in planned) else 0
        return Replied(self.cue, message, [plan for _, plan in planned], open_threads)

    def _stream(self, delta: Delta) -> None:
        self.loaded.write(self.cue, Delta(clean(delta.text), delta.thinking), self.engine.hub)
