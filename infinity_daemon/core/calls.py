"""The life of a call: opened by a reply, perhaps approved, started, and ended by a result, or lost.

`stages.py` has the table of the stages that these decisions move it through.
"""

from infinity_daemon.core import grants, isolation, jobs, subscriptions
from infinity_daemon.core import records as r
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.ids import prompt_id
from infinity_daemon.core.inputs import Answer, Question, Scope, ToolResult
from infinity_daemon.core.outcomes import Plan
from infinity_daemon.core.stages import STAGES, Stage
from infinity_daemon.core.thread import COPY_CALL, OpenCall, Thread
from infinity_daemon.errors import BadInput, NotFound

MAX_REPEATS = 5
REMEMBERED_UNKNOWN_CALLS = 20
ALLOW_ONCE = 0
"""The first choice of every approval. The last one denies, and each between grants what its `Offer` says."""


def open_call(d: Decision, call: OpenCall, plan: Plan) -> None:
    """Start a tool's call, refuse it, or have it wait for its node or for the user's approval."""
    if plan.error:
        d.answer(call, ToolResult.failure(plan.error))
        return
    if plan.is_deferred:
        d.record(r.CallState(call=call.id, stage="deferred", node=plan.node, unplanned=True))
        return
    must_ask = plan.question is not None
    state = r.CallState(
        call=call.id,
        stage="approval" if must_ask else "started",
        passive=plan.passive and not must_ask,
        repeatable=plan.repeatable,
        durable=plan.durable,
        host=d.boot_id,
        node=plan.node,
        question=plan.question,
        prompt=_next_prompt(d) if must_ask else None,
        grant=plan.grant,
        offer=plan.offer,
        arguments=plan.arguments,
    )
    d.record(state)
    if must_ask and grants.is_granted(d.thread, state):
        _start(d, call, repeats=0)


def take_up(d: Decision, call: OpenCall, plan: Plan | None) -> None:
    """Go on with a deferred call, now that the thread is on its node."""
    if call.stage != "deferred":
        return
    if plan:
        open_call(d, call, plan)
        return
    if call.state.keeps_rules:
        grants.announce(d, call, "always")
    d.move(call, "started", host=d.boot_id, grant=None, offer=None, keeps_rules=False)


def _start(d: Decision, call: OpenCall, repeats: int) -> None:
    """Start a call that has been planned. Any node may decide this, so a call that needs a certain one is deferred."""
    stage: Stage = "deferred" if call.state.node else "started"
    d.move(call, stage, host=d.boot_id, repeats=repeats, question=None, prompt=None, grant=None, offer=None)


def _next_prompt(d: Decision) -> str:
    return prompt_id(d.thread.id, d.thread.seq + 1)


# Questions


def ask(d: Decision, call: OpenCall, question: Question | None) -> None:
    """Open, replace or withdraw a tool's own question. An approval is not the tool's to change."""
    if call.stage != "approval" and call.state.question != question:
        d.move(call, call.stage, question=question, prompt=_next_prompt(d) if question else None)


def check_answer(thread: Thread, answer: Answer) -> tuple[OpenCall, Question, int | str]:
    """Return the call that has asked, its question, and what was selected. Raises NotFound or BadInput."""
    call = next((call for call in thread.calls.values() if call.state.prompt == answer.prompt), None)
    if call is None or call.state.question is None:
        raise NotFound(f"There is no open prompt {answer.prompt}. It may have been answered already.")
    question = call.state.question
    if question.kind == "oauth":
        raise BadInput("This prompt has no choices. Open its link and sign in.")
    if question.kind == "input":
        if isinstance(answer.selected, int):
            raise BadInput("This prompt asks for text, so selected must be a string.")
        return call, question, answer.selected or ""
    selected = question.default if answer.selected is None else answer.selected
    if selected not in range(len(question.choices)):
        raise BadInput(f"selected must be a number from 0 to {len(question.choices) - 1}.")
    return call, question, selected


def take_answer(d: Decision, answer: Answer) -> None:
    call, question, selected = check_answer(d.thread, answer)
    if call.stage != "approval":
        d.move(call, call.stage, question=None, prompt=None)
        d.record(r.SendAnswer(call=call.id, tool=call.name, selected=selected, reply_to=question.reply_to))
    elif selected == len(question.choices) - 1:
        d.answer(call, _denial(answer.reason))
    elif selected == ALLOW_ONCE or call.state.grant is None:
        _start(d, call, repeats=0)
    else:
        _allow_more(d, call, (call.state.offer or r.Offer()).scopes[int(selected) - 1])


def _denial(reason: str | None) -> ToolResult:
    text = "The user denied this call. Do not try to get around that."
    if reason and reason.strip():
        text += f"\nThe user says: {reason.strip()}"
    return ToolResult.failure(text)


def _allow_more(d: Decision, call: OpenCall, scope: Scope) -> None:
    if scope == "always":  # The call's node has the settings, and stores the rules before anything runs by them.
        d.move(call, "deferred", question=None, prompt=None, keeps_rules=True)
        return
    grant = grants.announce(d, call, scope)
    for waiting in d.thread.calls_at("approval"):
        if grants.covers(grant, waiting.state):
            _start(d, waiting, repeats=0)


# The hand-over to a tool, and its result


def accept(d: Decision, call: OpenCall) -> None:
    """Note that a tool has taken the call, or has taken up the subscription again in this process."""
    if call.stage == "started":
        d.move(call, "accepted", host=d.boot_id)
    elif call.stage == "subscribed" and call.state.host != d.boot_id:
        d.move(call, "subscribed", host=d.boot_id)


def take_unconfirmed(d: Decision, call: OpenCall, reason: str) -> None:
    """Deal with a hand-over that broke off."""
    if call.stage != "started":
        return
    if call.state.question and call.state.durable:  # The tool has asked something, so it has the call.
        d.move(call, "accepted")
    else:
        lose(d, call, reason)


def take_result(d: Decision, call: OpenCall, result: ToolResult) -> None:
    if not STAGES[call.stage].takes_result:
        return  # This is a repeat, and the first result has won.
    if not result.subscription:
        d.answer(call, result)
        if call.id == COPY_CALL and not result.error:
            isolation.take_copy(d, result)
    elif refusal := subscriptions.why_no_more(d, call, result):
        d.record(r.CancelCall(call=call.id, tool=call.name))
        d.answer(call, ToolResult.failure(refusal))
    else:
        d.answer(call, result, goes_on=True)
        d.move(call, "subscribed", passive=False, question=None, prompt=None)
        if result.job:
            jobs.begin_job(d, call, result.job)
        subscriptions.take_early_events(d, call)


# Calls that get no result


def lose(d: Decision, call: OpenCall, reason: str) -> None:
    """Deal with a call whose tool is gone. It runs again only if that is harmless."""
    state = call.state
    if call.stage == "subscribed":
        d.answer(call, ToolResult.failure(f"This subscription has ended. {reason}"))
    elif not call.is_running:
        return
    elif d.timers_of(call):  # What the tool was to send is stored here, so the call needs no process.
        d.move(call, "accepted", durable=True)
    elif state.repeatable and state.repeats < MAX_REPEATS:
        _start(d, call, repeats=state.repeats + 1)
    else:
        text = f"Outcome unknown. {reason} The call may or may not have taken effect: check before you repeat it."
        d.answer(call, ToolResult.failure(text), goes_on=True)
        d.move(call, "unknown", question=None, prompt=None)
        for oldest in d.thread.calls_at("unknown")[:-REMEMBERED_UNKNOWN_CALLS]:
            d.forget(oldest)


def overdue_at(d: Decision, call: OpenCall) -> float | None:
    """Return when this call's tool will have been silent for too long, if that can happen."""
    state = call.state
    is_meant_to_wait = state.passive or state.question is not None
    if state.stage != "accepted" or state.overdue or is_meant_to_wait or d.timers_of(call):
        return None
    return call.changed_at + d.limits.unanswered_call_hours * 3_600


def report_if_overdue(d: Decision, call: OpenCall) -> None:
    """Tell the model, once, of a call that its tool may have forgotten. The call stays open."""
    deadline = overdue_at(d, call)
    if deadline is None or deadline > d.now:
        return
    text = (
        f"This call has had no answer for {d.limits.unanswered_call_hours:g} hours, and its tool may have lost it. "
        "A result that still comes will arrive as an event. If you no longer expect one, cancel the call "
        f'with cancel_subscription(tool_call_id="{call.id}"), and check what it did before you repeat it.'
    )
    d.answer(call, text, goes_on=True)
    d.move(call, "accepted", overdue=True)
