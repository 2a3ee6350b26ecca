"""One round: check the session's limits, compact if need be, ask the model, and plan the calls of its reply."""

import json
import logging
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from infinity_daemon.core import compaction
from infinity_daemon.core.context import estimate
from infinity_daemon.core.ids import lineage, parent_of, session_of
from infinity_daemon.core.inputs import Question, Stop
from infinity_daemon.core.messages import EVENT_TOOL, Assistant, Call, ModelMessage, Reasoning, Summary
from infinity_daemon.core.outcomes import Halted, ModelUnavailable, Plan, Replied, RoundOutcome, Summarised
from infinity_daemon.core.records import Held
from infinity_daemon.core.spend import Spend, next_day
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage, clean, clip, parse_json
from infinity_daemon.errors import Damaged, InfinityError, Unavailable
from infinity_daemon.models.base import (
    BrokenReply,
    BudgetSpent,
    ContextOverflow,
    Delta,
    ModelRequest,
    ProviderError,
    ProviderUnavailable,
    Reply,
    RequestedCall,
    ResolvedModel,
)
from infinity_daemon.system.engine import Engine
from infinity_daemon.system.files import load_images
from infinity_daemon.system.hub import Discarded
from infinity_daemon.system.threads import Loaded
from infinity_daemon.system.toolbox import BuiltinTool, Toolbox, prepare
from infinity_daemon.tools.base import Arguments, Tool
from infinity_daemon.tools.config import ThreadConfig
from infinity_daemon.tools.schema import alias

log = logging.getLogger(__name__)
MAX_CALLS_PER_REPLY = 128


async def is_cancelled(engine: Engine, thread_id: str) -> bool:
    """Whether a thread above has been stopped or closed, though word of that may not have come down yet."""
    for parent, child in pairwise(lineage(thread_id)):
        link = (await engine.threads.state(parent)).children.get(child)
        if link is None or link.cancelled:
            return True
    return False


class Round:
    def __init__(self, engine: Engine, loaded: Loaded, cue: int) -> None:
        self.engine, self.parts, self.loaded, self.id, self.cue = engine, engine.parts, loaded, loaded.id, cue
        self.config: ThreadConfig | None = None

    async def run(self) -> RoundOutcome | Stop:
        try:
            return Stop() if await is_cancelled(self.engine, self.id) else await self._run()
        except (ProviderUnavailable, Unavailable) as error:
            seconds = getattr(error, "retry_after_seconds", None)
            return ModelUnavailable(self.cue, clean(str(error)), seconds, isinstance(error, BrokenReply))
        except BudgetSpent as error:
            return Halted(self.cue, Held(why="paused", reason=str(error), until=error.until))
        except InfinityError as error:
            if isinstance(error, Damaged) and parent_of(self.id):  # A child that failed would be gone for good.
                return ModelUnavailable(self.cue, str(error), 60, broken_reply=False)
            return Halted(self.cue, Held(why="failed", reason=clean(str(error))))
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
                discard_draft(self.engine, self.loaded)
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
        if self.loaded.context is None or self.loaded.context.unloaded:
            await load_images(self.parts.conversations, self.id, (await self.engine.threads.context(self.loaded))[1])
        thread, context = await self.engine.threads.context(self.loaded)
        tokens, least = context.tokens(box.tokens), compaction.LEAST_WORTH_SUMMARISING_TOKENS
        if thread.wants_summary:
            return Summarised(self.cue, await self._summarise(model, window, least=1))
        if tokens > window * compaction.THRESHOLD and (summary := await self._summarise(model, window, window // 8)):
            return Summarised(self.cue, summary)
        prefix = f"{box.digest}.{context.summary_seq}"
        request = ModelRequest(self.id, model, box.system_prompt, context.for_request(), box.specs, prefix)
        try:
            reply = await _complete(request, self._stream, tokens)
        except ContextOverflow as error:
            discard_draft(self.engine, self.loaded)
            if summary := await self._summarise(model, min(window, tokens), least, must=True):
                return Summarised(self.cue, summary)
            raise ProviderError(
                f"The system prompt and tools (about {box.tokens:,} tokens) leave no room in the window of "
                f"{model.name}. Offer it fewer tools, or use a larger model. {error}"
            ) from None
        planned = [await self._plan(call, box, config) for call in reply.calls[:MAX_CALLS_PER_REPLY]]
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
        self.loaded.draft.append(delta := Delta(clean(delta.text), delta.thinking))
        for listener in self.engine.hub.of(self.id):
            listener.streamed(self.id, delta)

    async def _summarise(self, model: ResolvedModel, window: int, least: int, *, must: bool = False) -> Summary | None:
        thread, context = await self.engine.threads.context(self.loaded)
        cut = compaction.choose_cut(context, thread, window, least)
        if (cut := cut or (compaction.shrink_summary(context, window) if must else None)) is None:
            return None
        open_work, quotes, earlier = (
            compaction.open_work(thread),
            compaction.quotes(context, cut, window),
            context.summary,
        )
        text, usage = await self._summary_text(model, compaction.transcript(earlier, cut.dropped, window), window)
        summary = Summary(
            text=text, keep_from=cut.keep_from, quotes=quotes, open_work=open_work, model=model.name, usage=usage
        )
        return summary if cut.dropped or compaction.weight(summary) < 0.9 * compaction.weight(earlier) else None

    async def _summary_text(self, model: ResolvedModel, rest: str, window: int) -> tuple[str, Usage]:
        """A transcript that is too long for one request is read in parts, each with the summary so far."""
        summary, usage, length = "", Usage(), max(window * 3, 4_000)
        while rest:
            messages = compaction.summary_request(summary, rest[:length], window)
            try:
                request = ModelRequest(self.id, model, compaction.SYSTEM, messages)
                reply = await _complete(request, lambda _: None, _size(messages))
            except ContextOverflow as error:
                if (length := min(length, len(rest)) // 2) < 500:
                    raise ProviderError(
                        f"The window of {model.name} is too small even for a summary. {error}"
                    ) from None
                continue
            if not reply.text.strip():
                raise BrokenReply(f"{model.name} wrote an empty summary.")
            summary, rest = clip(clean(reply.text.strip()), max(window, 2_000)), rest[length:]
            usage += reply.usage or Usage()
        return summary, usage

    async def _plan(self, requested: RequestedCall, box: Toolbox, config: ThreadConfig) -> tuple[Call, Plan]:
        name, error = alias(requested.name), None
        try:
            arguments = parse_json(requested.arguments.strip() or "{}")
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):
            arguments, error = {}, "The arguments were cut short or are not a JSON object, so the call was not run."
        call = Call(id=f"call_{secrets.token_hex(8)}", name=name, arguments=arguments)
        if (tool := box.tools.get(name)) is None:
            cure = "Events arrive by themselves." if name == EVENT_TOOL else "Use one that you were offered."
            return call, Plan(error=f"There is no tool named {name}. {cure}")
        if isinstance(tool, BuiltinTool):
            arguments = {key: value for key, value in arguments.items() if value is not None}
        if not error and (problem := prepare(tool).check(arguments)):
            error = f"Invalid arguments. {problem}"
        if error or isinstance(tool, BuiltinTool):
            return call, Plan(error=error, builtin=not error)
        try:
            return call, await self._consent(tool, name, arguments, config)
        except Exception as failure:
            return call, Plan(error=describe_failure(name, failure))

    async def _consent(self, tool: Tool, name: str, arguments: Arguments, config: ThreadConfig) -> Plan:
        durable = tool.durable or tool.is_passive or self.engine.host is None
        plan = Plan(passive=tool.is_passive, repeatable=tool.repeatable, durable=durable)
        if (approval := await tool.approval(arguments)) is None:
            return plan
        plan = replace(plan, arguments=clean(approval.arguments))
        grant = name if approval.subject is None else clean(f"{name}({approval.subject})")
        root = await self.engine.threads.state(session_of(self.id))
        if grant in root.grants or config.permissions.allows((tool.name, name), approval):
            return plan
        shown = f"{tool.name} with {json.dumps(arguments, ensure_ascii=False, indent=2)}"
        if approval.is_command and list(arguments.values()) == [approval.subject]:
            shown = f"this command:\n{approval.subject}"
        text = f"Run {shown}\n{approval.reason}".strip()
        choices = ("Allow once", f"Allow {clip(grant, 80)} for this session", "Deny")
        return replace(plan, question=Question(kind="approval", text=text, choices=choices, default=2), grant=grant)


async def _complete(request: ModelRequest, on_delta: Callable[[Delta], None], input_tokens: int) -> Reply:
    reply = await request.model.provider.complete(request, on_delta)
    if reply.usage is not None:
        return reply
    output_tokens = estimate(clean(reply.text + reply.thinking + "".join(call.arguments for call in reply.calls)))
    return replace(reply, usage=Usage(input_tokens=input_tokens, output_tokens=output_tokens))


def _size(messages: Sequence[ModelMessage]) -> int:
    return sum(estimate(message.text) for message in messages)


def discard_draft(engine: Engine, loaded: Loaded) -> None:
    if loaded.draft:
        loaded.draft.clear()
        for listener in engine.hub.of(loaded.id):
            listener.streamed(loaded.id, Discarded())


def describe_failure(tool: str, error: BaseException) -> str:
    """What the model is told of an exception in a tool."""
    if isinstance(error, InfinityError):
        return str(error)
    log.warning("The tool %s raised an exception", tool, exc_info=error)
    return f"{type(error).__name__}: {error}"
