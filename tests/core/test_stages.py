"""Every stage of a call against everything that can happen to it."""

import pytest

from infinity_daemon import ToolResult, inputs
from infinity_daemon.core import outcomes
from infinity_daemon.core.stages import STAGES, can_move
from tests.core.making import CALL, NOW, kinds, stage_of, take, with_call_at

HAPPENINGS = {
    "accepted": outcomes.Accepted(CALL),
    "unconfirmed": outcomes.Unconfirmed(CALL, "The connection broke."),
    "result": inputs.CallResult(call=CALL, result=ToolResult(text="Done.")),
    "subscription": inputs.CallResult(call=CALL, result=ToolResult(text="Watching.", subscription=True)),
    "last event": inputs.CallEvent(call=CALL, result=ToolResult(text="Over."), associative=True, final=True),
    "lost": inputs.CallLost(call=CALL, reason="Its server died."),
    "cancel": inputs.Cancel(call=CALL),
    "interrupt": inputs.Interrupt(),
    "stop": inputs.Stop(),
}
# The stage that follows, for each of the happenings above. A dot means that the stage stays.
TABLE = """
deferred    .         .        .       .           .       .        closed  closed  closed
approval    .         .        .       .           .       .        closed  closed  closed
started     accepted  unknown  closed  subscribed  .       unknown  closed  closed  closed
accepted    .         .        closed  subscribed  .       unknown  closed  closed  closed
asleep      .         .        .       .           .       .        closed  closed  closed
subscribed  .         .        .       .           closed  closed   closed  .       closed
unknown     .         .        closed  subscribed  .       .        closed  .       closed
"""
ROWS = [line.split() for line in TABLE.strip().splitlines()]
MOVES = [(row[0], name, after) for row in ROWS for name, after in zip(HAPPENINGS, row[1:], strict=True)]


def test_the_table_has_every_stage():
    assert {row[0] for row in ROWS} == STAGES.keys() - {"closed"}


@pytest.mark.parametrize(("before", "happening", "after"), MOVES)
def test_a_call_moves_as_the_table_says(before, happening, after):
    thread = with_call_at(before)
    take(thread, HAPPENINGS[happening])
    assert stage_of(thread) == (before if after == "." else after)
    assert can_move(before, stage_of(thread))


@pytest.mark.parametrize("stage", ["started", "accepted"])
def test_a_repeatable_call_that_is_lost_starts_again(stage):
    thread = with_call_at(stage, repeatable=True)
    take(thread, HAPPENINGS["lost"])
    assert stage_of(thread) == "started"
    assert thread.calls[CALL].state.repeats == 1


@pytest.mark.parametrize(
    ("selected", "after", "recorded"),
    [(0, "started", ["call"]), (1, "started", ["deliver", "call"]), (2, "closed", ["tool"])],
)
def test_an_approval_starts_or_ends_its_call(selected, after, recorded):
    thread = with_call_at("approval")
    records = take(thread, inputs.Answer(prompt=thread.calls[CALL].state.prompt, selected=selected))
    assert stage_of(thread) == after
    assert kinds(records) == recorded


@pytest.mark.parametrize("stage", [row[0] for row in ROWS])
def test_a_tool_is_told_of_a_cancellation_only_if_it_may_know_the_call(stage):
    records = take(with_call_at(stage), HAPPENINGS["cancel"])
    assert ("cancel_call" in kinds(records)) == (stage not in ("deferred", "approval", "asleep"))


@pytest.mark.parametrize(("seconds", "after"), [(59, "asleep"), (60, "closed")])
def test_a_sleep_ends_at_its_time(seconds, after):
    thread = with_call_at("asleep")
    take(thread, inputs.Wake(), at=NOW + seconds)
    assert stage_of(thread) == after
