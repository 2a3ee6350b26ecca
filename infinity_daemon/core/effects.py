"""The effects that a thread owes. They are read off its state alone, so a restart needs no code of its own."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from infinity_daemon.core import records as r
from infinity_daemon.core.thread import OpenCall, Thread


class EffectKey(NamedTuple):
    """The name of an effect. One is started only if none of its name is under way."""

    kind: Literal["round", "take up", "dispatch", "resume", "outbox", "forward", "alarm"]
    subject: str | float
    repeats: int = 0


@dataclass(frozen=True, slots=True)
class AskModel:
    request_seq: int


@dataclass(frozen=True, slots=True)
class TakeUpCall:
    """Go on with a call that has been deferred to this node."""

    call: OpenCall


@dataclass(frozen=True, slots=True)
class DispatchCall:
    call: OpenCall


@dataclass(frozen=True, slots=True)
class ResumeSubscription:
    """Have the tool take up a subscription that an earlier start of the system held."""

    call: OpenCall


@dataclass(frozen=True, slots=True)
class SendOutbox:
    items: dict[int, r.OutboxItem]
    """The items to send, in order, by record number."""


@dataclass(frozen=True, slots=True)
class ForwardMessages:
    """Hand a feature the messages among the records after `after`, up to `until`."""

    feature: str
    after: int
    until: int


@dataclass(frozen=True, slots=True)
class ArmTimer:
    """Have the transport wake the thread at its deadline."""

    at: float


Effect = AskModel | TakeUpCall | DispatchCall | ResumeSubscription | SendOutbox | ForwardMessages | ArmTimer


def effects_owed(thread: Thread, boot_id: str | None, node: str | None = None) -> dict[EffectKey, Effect]:
    """Return all that the thread owes on that node. With no `boot_id`, nothing outlives the step to keep a deadline."""
    effects: dict[EffectKey, Effect] = {}
    if thread.needs_model:
        effects[EffectKey("round", thread.request_seq)] = AskModel(thread.request_seq)
    for call in thread.calls.values():
        state = call.state
        if thread.outbox and _is_being_cancelled(call.id, thread):
            continue  # A program's call has begun anew under its old id, and the old one has to end first.
        if not call.may_run_on(node):
            continue
        if state.stage == "deferred":
            effects[EffectKey("take up", call.id, state.repeats)] = TakeUpCall(call)
        elif state.stage == "started" and state.host == boot_id:
            effects[EffectKey("dispatch", call.id, state.repeats)] = DispatchCall(call)
        elif _must_be_resumed(call, boot_id):
            effects[EffectKey("resume", call.id)] = ResumeSubscription(call)
    if thread.outbox:
        effects |= _outbox_effects(thread)
    if thread.forwarded:
        for feature in thread.features_owed_messages:
            forward = ForwardMessages(feature, thread.forwarded[feature], thread.messages.last)
            effects[EffectKey("forward", feature)] = forward
    if boot_id is None and thread.alarm.at is not None and not thread.alarm.armed:
        effects[EffectKey("alarm", thread.alarm.at)] = ArmTimer(thread.alarm.at)
    return effects


def _must_be_resumed(call: OpenCall, boot_id: str | None) -> bool:
    return call.stage == "subscribed" and not call.state.durable and call.state.host != boot_id


def awaited_node(thread: Thread, boot_id: str | None) -> str | None:
    """Return the node that has to take up one of the thread's calls or subscriptions, if any has."""
    for call in thread.calls.values():
        if call.state.node and (call.stage == "deferred" or _must_be_resumed(call, boot_id)):
            return call.state.node
    return None


def _outbox_effects(thread: Thread) -> dict[EffectKey, SendOutbox]:
    """Return one effect for the inputs to each thread, one for the notices, and one for each other item."""
    effects: dict[EffectKey, SendOutbox] = {}
    for seq, item in thread.sendable.items():
        effect = effects.setdefault(EffectKey("outbox", _receiver_of(item) or seq), SendOutbox({}))
        effect.items[seq] = item
    return effects


def _receiver_of(item: r.OutboxItem) -> str | None:
    """Return who gets an item, if what they get must keep its order."""
    if isinstance(item, r.Deliver):
        return item.message.thread_id
    return "the user" if isinstance(item, r.Notice) else None


def is_obsolete(key: EffectKey, thread: Thread) -> bool:
    """Return whether an effect that is under way should be cut off.

    One that is merely no longer owed runs on. For instance, a result can arrive before its hand-over has returned.
    """
    if key.kind == "round":
        return not thread.needs_model or key.subject != thread.request_seq
    if key.kind == "forward":
        return key.subject not in thread.forwarded
    return _is_being_cancelled(key.subject, thread)


def _is_being_cancelled(call_id: object, thread: Thread) -> bool:
    return any(isinstance(item, r.CancelCall) and item.call == call_id for item in thread.outbox.values())


def cut_off_calls(thread: Thread, boot_id: str | None) -> list[OpenCall]:
    """Return the calls whose work has been lost, as seen by a step that has only just begun.

    A call that is being handed over has a task in a step, so a new step knows that any such call was cut off.
    """
    if not thread.calls:
        return []
    at_risk = [call for call in thread.calls.values() if call.is_running and call.needs_process]
    return [call for call in at_risk if call.stage == "started" or call.state.host != boot_id]
