"""Threads in a given state, made by the same pure decisions that a step makes."""

from infinity_daemon import Call, Limits, ToolResult, Usage, addressed, inputs
from infinity_daemon.core import decide, outcomes
from infinity_daemon.core.decision import Decision
from infinity_daemon.core.messages import Assistant
from infinity_daemon.core.thread import Thread

BOOT = "boot"
NOW = 1_800_000_000.0
CALL = "call_1"
APPROVAL = inputs.Question(kind="approval", text="Run it?", choices=("Allow once", "Allow for the session", "Deny"))


def take(thread, *items, at=NOW, limits=None):
    """Decide on inputs and outcomes, and return the commit's records."""
    d = Decision(thread, at, limits or Limits(), boot_id=BOOT)
    decide.begin(d)
    for item in items:
        decide.take(d, item if isinstance(item, outcomes.Outcome) else addressed(thread.id, item))
    commit = decide.finish(d)
    return list(commit.records) if commit else []


def asked():
    """A root that owes a reply."""
    thread = Thread("s")
    take(thread, inputs.Start(), inputs.UserMessage(text="Go."))
    return thread


def reply(thread, name=None, plan=None, text="", **arguments):
    calls = (Call(id=CALL, name=name, arguments=arguments),) if name else ()
    message = Assistant(text=text, calls=calls, model="test/one", usage=Usage(), turn=thread.turn)
    return outcomes.Replied(thread.request_seq, message, [plan or outcomes.Plan()] * len(calls), open_threads=1)


def with_call_at(stage, **plan):
    """A root with one call, at that stage."""
    thread = asked()
    if stage == "asleep":
        take(thread, reply(thread, "sleep", outcomes.Plan(builtin=True), seconds=60))
    elif stage == "deferred":
        take(thread, reply(thread, "work", outcomes.Plan(node="home", is_deferred=True)))
    elif stage == "approval":
        take(thread, reply(thread, "work", outcomes.Plan(question=APPROVAL, grant="work", **plan)))
    else:
        take(thread, reply(thread, "work", outcomes.Plan(**plan)))
    later = {
        "accepted": outcomes.Accepted(CALL),
        "subscribed": inputs.CallResult(call=CALL, result=ToolResult(text="Watching.", subscription=True)),
        "unknown": inputs.CallLost(call=CALL, reason="Its server died."),
    }
    if stage in later:
        take(thread, later[stage])
    assert stage_of(thread) == stage
    return thread


def stage_of(thread):
    return thread.calls[CALL].stage if CALL in thread.calls else "closed"


def kinds(records):
    return [record.kind for record in records]
