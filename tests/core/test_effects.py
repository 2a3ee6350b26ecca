"""What a thread owes in each state, to the start of the system that made that state and to a later one."""

import pytest

from infinity_daemon import inputs
from infinity_daemon.core.effects import cut_off_calls, effects_owed, is_obsolete
from tests.core.making import BOOT, asked, take, with_call_at


def owed(thread, boot_id):
    return [key.kind for key in effects_owed(thread, boot_id)]


@pytest.mark.parametrize(
    ("stage", "durable", "now", "after_restart", "is_cut_off"),
    [
        ("approval", False, [], [], False),
        ("started", False, ["dispatch"], [], True),
        ("started", True, ["dispatch"], [], True),
        ("accepted", False, [], [], True),
        ("accepted", True, [], [], False),
        ("asleep", False, [], [], False),
        ("subscribed", False, ["round"], ["round", "resume"], False),
        ("subscribed", True, ["round"], ["round"], False),
        ("unknown", False, ["round"], ["round"], False),
    ],
)
def test_effects_are_read_off_the_state(stage, durable, now, after_restart, is_cut_off):
    thread = with_call_at(stage, durable=durable)
    assert owed(thread, BOOT) == now
    assert owed(thread, "a later boot") == after_restart
    assert bool(cut_off_calls(thread, "a later boot")) == is_cut_off


def test_in_step_mode_a_deadline_is_owed_to_the_transport():
    assert owed(with_call_at("asleep"), None) == ["alarm"]


@pytest.mark.parametrize("make", [asked, lambda: with_call_at("started")], ids=["round", "dispatch"])
def test_an_interrupt_makes_the_work_under_way_obsolete(make):
    thread = make()
    (key,) = effects_owed(thread, BOOT)
    assert not is_obsolete(key, thread)
    take(thread, inputs.Interrupt())
    assert is_obsolete(key, thread)
