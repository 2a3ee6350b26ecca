"""A provider that makes up its replies, fails as real ones do, and holds every request to their rules."""

import json
import re
import zlib
from datetime import UTC, datetime
from itertools import pairwise

from infinity_daemon.core.values import Usage
from infinity_daemon.models.base import (
    AccessRefused,
    BrokenReply,
    BudgetSpent,
    ContextOverflow,
    Delta,
    ProviderError,
    ProviderUnavailable,
    Reply,
    RequestedCall,
    RequestRejected,
    ResolvedModel,
)
from tests.simulation.loop import OWNER

TAG = re.compile(r"<[a-z]+:\w+>")
REFUSAL = "The provider refused."
KEY_REFUSED = "The key is refused."
REJECTED = "The content is rejected."
TRUE_WINDOWS = {"large": 200_000, "small": 2_500, "overrated": 2_500}


def is_poison(plan, tag):
    return tag.startswith(("<result", "<event")) and zlib.crc32(tag.encode()) % 100 < 100 * plan.poison


class Provider:
    name = "simulated"

    def __init__(self, world, plan):
        self.world, self.plan, self.calls_left = world, plan, plan.calls
        large = ResolvedModel(self, "large", 200_000, images=True)
        self.models = {
            "large": large,
            "small": ResolvedModel(self, "small", 2_500),
            "overrated": ResolvedModel(self, "overrated", 200_000),
            "covered": ResolvedModel(self, "small", 2_500, fallback=large),
        }
        self.selected, self._last, self._last_part = {}, {}, {}

    async def resolve(self, thread_id):
        if self.world.trouble(self.plan.provider_trouble / 5):
            self.world.note("provider: budget spent", thread_id)
            raise BudgetSpent("The budget is spent.", self.world.rng.choice((None, self.world.loop.now + 900)))
        return self.models[self.selected.get(thread_id.partition(".")[0], self.plan.model)]

    async def aclose(self):
        pass

    async def complete(self, request, on_delta):
        world, summary = self.world, request.is_summary
        OWNER.get().point("ask the model for", request.thread_id)
        world.note("model: summary" if summary else "model: round", request.thread_id, request.model.model_id)
        problem = invalid(request.messages)
        world.require(not problem, "every request is valid", request.thread_id, problem)
        if not summary and not self.plan.poison:  # The search for what is rejected leaves messages out.
            self._must_extend(request)
        tokens = sum(len(m.text) // 4 + 20 * len(m.calls) for m in request.messages) + 50 * len(request.tools)
        await world.pause(*self.plan.pace)
        if tokens > TRUE_WINDOWS[request.model.model_id]:
            world.note("provider: overflow", request.thread_id, tokens)
            raise ContextOverflow("Too long.")
        self._refuse_in_spells(request)
        on_delta(Delta("Well"))
        if world.trouble(self.plan.provider_trouble):
            errors = [ProviderUnavailable("Busy."), ProviderUnavailable("Quota.", 700), BrokenReply("Cut off.")]
            error = world.rng.choice([*errors, *errors, ProviderError(REFUSAL)])
            world.note(f"provider: {type(error).__name__}", request.thread_id)
            raise error
        self._read(request, summary)
        OWNER.get().point("take the reply for", request.thread_id)
        usage = Usage(input_tokens=tokens, output_tokens=20)
        return Reply("A summary.", usage=usage) if summary else self.reply(request, usage)

    def _refuse_in_spells(self, request):
        world = self.world
        if world.loop.now < world.outage_until:
            world.note("provider: outage", request.thread_id)
            raise ProviderUnavailable("Overloaded.")
        if world.loop.now < world.refusal_until:
            world.note("provider: key refused", request.thread_id)
            raise AccessRefused(KEY_REFUSED)
        if any(is_poison(self.plan, tag) for message in request.messages for tag in TAG.findall(message.text)):
            world.note("provider: rejected", request.thread_id)
            raise RequestRejected(REJECTED)

    def _read(self, request, summary):
        id, texts = request.thread_id, [message.text for message in request.messages]
        if summary:  # A long transcript comes in parts, which may be cut in the middle of a tag.
            part = texts[0].partition("<transcript>\n")[2].removesuffix("\n</transcript>")
            texts = [self._last_part.get(id, "")[-50:] + part]
            self._last_part[id] = texts[0]
        self.world.facts.shown.update((id, tag) for text in texts for tag in TAG.findall(text))

    def _must_extend(self, request):
        now = [(m.role, m.text, m.call, m.calls, m.images, m.reasoning) for m in request.messages]
        prefix, before = self._last.get(request.thread_id, (None, []))
        extends = prefix != request.prefix or now[: len(before)] == before
        self.world.require(extends, "a request extends the last", request.thread_id, before, now)
        self._last[request.thread_id] = request.prefix, now

    def reply(self, request, usage):
        world, calls = self.world, []
        while self.calls_left and world.chance(0.45 if calls else 0.75):
            self.calls_left -= 1
            child_only = ("report_to_parent", "close_thread") if "." in request.thread_id else ()
            if child_only and (self.plan.jobs or "schedule" in self.plan.tools):
                child_only += ("update_notes",) * 2
            name = world.rng.choice(self.plan.tools + child_only)
            arguments = json.dumps(self._arguments(name, request))
            calls.append(RequestedCall(name, arguments[:-1] if world.chance(0.02) else arguments))
        text = "" if world.chance(0.1) else world.tag("reply") + " word" * world.rng.choice(self.plan.wordiness)
        return Reply(text, calls, reasoning={"signed": len(text)} if world.chance(0.2) else None, usage=usage)

    def _arguments(self, name, request):
        world, pick = self.world, self.world.rng.choice
        match name:
            case "spawn_thread":
                return {"instructions": world.tag("task")}
            case "report_to_parent":
                return {"report": world.tag("note")}
            case "close_thread":
                return {"report_to_parent": pick((None, world.tag("report")))}
            case "send_message_to_child":
                return {"thread_id": f"{request.thread_id}.{pick((1, 1, 2))}", "message": world.tag("note")}
            case "cancel_subscription":
                made = [call.id for m in request.messages for call in m.calls if call.id.startswith("call")]
                return {"tool_call_id": pick(made[-3:] or ["none"])}
            case "sleep":
                return {"seconds": pick((0, 0.5, 20, 31, 100, 1_000, 3_000, 40 * 86_400))}
            case "sleep_until":
                until = datetime.fromtimestamp(world.loop.now + pick((5, 650, 2_000)), UTC)
                return {"date": f"{until:%F}", "time": f"{until:%T}"}
            case "schedule":
                cron = pick(("0 * * * *", "30 */2 * * *", "0 0 * * *"))
                return {"cron": cron, "task": pick(("", "Look around."))}
            case "update_notes":
                notes = f"(notes {len(world.facts.note_writers)})"  # No tag, since a refusal repeats them.
                world.facts.note_writers[notes] = request.thread_id
                return {"text": notes}
        return {}


def invalid(messages):
    """What a provider would refuse these messages for, if anything."""
    if not messages or messages[0].role != "user" or messages[-1].role == "assistant":
        return "it does not start with the user, or ends with the assistant"
    owed, seen = set(), set()
    if any(one.role == other.role == "assistant" for one, other in pairwise(messages)):
        return "it has two assistant messages in a row"
    for message in messages:
        if not message.text.strip() and not message.calls:
            return f"a {message.role} message is blank"
        if any(not image.data for image in message.images) or "no longer stored" in message.text:
            return "an image has no data"
        if message.role == "tool":
            if message.call not in owed:
                return f"the result of {message.call} does not follow its call"
            owed.remove(message.call)
        elif owed:
            break
        for call in message.calls:
            if call.id in seen:
                return f"two calls are named {call.id}"
            seen.add(call.id)
            owed.add(call.id)
    return f"{sorted(owed)} have no result" if owed else None
