"""Every hold of a thread against everything that might lift it."""

import pytest

from infinity_daemon import ToolResult, inputs
from infinity_daemon.core import outcomes
from infinity_daemon.core.holds import HOLDS
from infinity_daemon.core.records import Held
from tests.core.making import CALL, NOW, asked, take, with_call_at

HAPPENINGS = {
    "message": inputs.UserMessage(text="Go on."),
    "resume": inputs.Resume(),
    "interrupt": inputs.Interrupt(),
    "event": inputs.CallEvent(call=CALL, result=ToolResult(text="News."), associative=True),
    "wake": inputs.Wake(),
}
# Whether the hold lifts, for each of the happenings above.
TABLE = """
retry    lifts  lifts  lifts  .      .
parked   lifts  lifts  lifts  .      .
paused   lifts  lifts  .      .      .
failed   lifts  lifts  .      lifts  .
stopped  lifts  .      .      .      .
closing  .      .      .      .      .
closed   .      .      .      .      .
"""
ROWS = [line.split() for line in TABLE.strip().splitlines()]
CASES = [(row[0], name, cell == "lifts") for row in ROWS for name, cell in zip(HAPPENINGS, row[1:], strict=True)]


def held(why, until=None):
    thread = with_call_at("subscribed")
    thread.apply(Held(why=why, until=until), NOW)
    return thread


def test_the_table_has_every_hold():
    assert {row[0] for row in ROWS} == HOLDS.keys()


@pytest.mark.parametrize(("why", "happening", "lifts"), CASES)
def test_a_hold_lifts_as_the_table_says(why, happening, lifts):
    thread = held(why)
    take(thread, HAPPENINGS[happening])
    assert (thread.hold is None) == lifts


@pytest.mark.parametrize("why", ["retry", "parked", "paused"])
def test_a_hold_with_a_time_lifts_then(why):
    thread = held(why, until=NOW + 10)
    take(thread, inputs.Wake(), at=NOW + 9)
    assert thread.alarm.at == NOW + 10
    take(thread, inputs.Wake(), at=NOW + 10)
    assert thread.needs_model


@pytest.mark.parametrize(
    ("why", "gets_thread"), [("retry", True), ("parked", True), ("failed", True), ("paused", False)]
)
def test_an_event_gets_its_thread_unless_a_budget_is_spent(why, gets_thread):
    thread = held(why)
    take(thread, inputs.CallEvent(call=CALL, result=ToolResult(text="News.")))
    assert bool(thread.children) == gets_thread


@pytest.mark.parametrize(
    ("trouble", "why"),
    [
        (lambda seq: outcomes.ModelUnavailable(seq, "Overloaded."), "retry"),
        (lambda seq: outcomes.ModelUnavailable(seq, "Over quota.", retry_after_seconds=3_600), "parked"),
        (lambda seq: outcomes.ModelRefused(seq, "Wrong key."), "failed"),
        (lambda seq: outcomes.Halted(seq, Held(why="paused", reason="Spent.")), "paused"),
    ],
)
def test_a_round_that_fails_sets_a_hold_unless_it_is_stale(trouble, why):
    thread = asked()
    assert take(thread, trouble(thread.request_seq - 1)) == []
    take(thread, trouble(thread.request_seq))
    assert thread.hold.why == why
