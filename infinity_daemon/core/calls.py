"""The life of a call: opened by a reply, perhaps approved, started, and ended by a result, or lost."""

from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import prompt_id, session_of
from infinity_daemon.core.inputs import Answer, Grant, Question, ToolResult
from infinity_daemon.core.messages import Event
from infinity_daemon.core.outcomes import Plan
from infinity_daemon.core.thread import OpenCall, Thread
from infinity_daemon.errors import BadInput, NotFound

MAX_REPEATS = 5
REMEMBERED_UNKNOWN_CALLS = 20


def open_call(d: Decision, call: OpenCall, plan: Plan) -> None:
    state = r.CallState(
        call=call.id,
        stage="approval" if plan.question else "started",
        passive=plan.passive and not plan.question,
        repeatable=plan.repeatable,
        durable=plan.durable,
        host=d.host,
        question=plan.question,
        prompt=_next_prompt(d) if plan.question else None,
        grant=plan.grant,
        arguments=plan.arguments,
    )
    d.record(state)


def _next_prompt(d: Decision) -> str:
    return prompt_id(d.thread.id, d.thread.seq + 1)


def ask(d: Decision, call: OpenCall, question: Question | None) -> None:
    if call.state.stage != "approval" and call.state.question != question:
        d.move(call, question=question, prompt=question and _next_prompt(d))


def check_answer(thread: Thread, answer: Answer) -> tuple[OpenCall, Question, int | str]:
    """The call that has asked, its question, and what was selected."""
    call = next((call for call in thread.calls.values() if call.state.prompt == answer.prompt), None)
    if call is None or (question := call.state.question) is None:
        raise NotFound(f"There is no open prompt {answer.prompt}. It may have been answered already.")
    if question.kind == "oauth":
        raise BadInput("This prompt has no choices. Open its link and sign in.")
    default = "" if question.kind == "input" else question.default
    selected, last = default if answer.selected is None else answer.selected, len(question.choices) - 1
    if question.kind == "input" and not isinstance(selected, str):
        raise BadInput("This prompt asks for text, so selected must be a string.")
    if question.kind != "input" and selected not in range(last + 1):
        raise BadInput(f"selected must be a number from 0 to {last}.")
    return call, question, selected


def take_answer(d: Decision, answer: Answer) -> None:
    call, question, selected = check_answer(d.thread, answer)
    if call.state.stage != "approval":
        d.move(call, question=None, prompt=None)
        d.record(r.SendAnswer(call=call.id, tool=call.name, selected=selected, reply_to=question.reply_to))
    elif selected == len(question.choices) - 1:
        d.answer(call, ToolResult.failure("The user denied this call. Do not try to get around that."))
    else:
        allowed = [call]
        if selected != 0 and (grant := call.state.grant):
            d.send(session_of(d.thread.id), Grant(grant=grant))
            allowed = [other for other in d.thread.calls_at("approval") if other.state.grant == grant]
        for call in allowed:
            d.move(call, stage="started", host=d.host, question=None, prompt=None, grant=None)


def take_result(d: Decision, call: OpenCall, result: ToolResult) -> None:
    if not (call.is_running or call.state.stage == "unknown"):
        return  # A repeat: the first result has won.
    if not result.subscription:
        d.answer(call, result)
    elif refusal := no_more_subscriptions(d):
        d.record(r.CancelCall(call=call.id, tool=call.name))
        d.answer(call, ToolResult.failure(refusal))
    else:
        d.answer(call, result, goes_on=True)
        d.move(call, stage="subscribed", passive=False, question=None, prompt=None)
        for early in d.drop_events(call.id, "early"):
            if isinstance(early.message, Event) and call.id in d.thread.calls:
                take_event(d, call, early.message, associative=early.associative, final=early.final)


def no_more_subscriptions(d: Decision) -> str | None:
    if len(d.thread.calls_at("subscribed")) < d.limits.subscriptions:
        return None
    return f"This thread has {d.limits.subscriptions} subscriptions (limits.subscriptions). Cancel one first."


def take_event(d: Decision, call: OpenCall, event: Event, *, associative: bool, final: bool) -> None:
    if call.is_running or call.state.stage == "unknown":
        d.arrive("early", event, associative=associative, final=final)
    elif call.state.stage == "subscribed":
        d.arrive("event" if associative or not d.may_spawn else "thread", event)
        if final:
            d.forget(call)
        d.lift(by="event")


def lose(d: Decision, call: OpenCall, reason: str) -> None:
    """Whatever had the call is gone. It runs again only if that is harmless."""
    state = call.state
    if state.stage == "subscribed":
        d.answer(call, ToolResult.failure(f"This subscription has ended. {reason}"))
    elif not call.is_running:
        return
    elif d.timers_of(call):  # What it will send is stored here, so it needs no host.
        d.move(call, stage="accepted", durable=True)
    elif state.repeatable and state.repeats < MAX_REPEATS:
        d.move(call, stage="started", host=d.host, repeats=state.repeats + 1, question=None, prompt=None)
    else:
        text = f"Outcome unknown. {reason} The call may or may not have taken effect: check before you repeat it."
        d.answer(call, ToolResult.failure(text), goes_on=True)
        d.move(call, stage="unknown", question=None, prompt=None)
        for oldest in d.thread.calls_at("unknown")[:-REMEMBERED_UNKNOWN_CALLS]:
            d.forget(oldest)
