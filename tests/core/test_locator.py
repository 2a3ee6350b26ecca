"""`RecordLocator`: whatever it forgets, a reader that follows it misses no record."""

import random

import pytest

from infinity_daemon.core.locator import REMEMBERED_GAPS, RecordLocator


@pytest.mark.parametrize("seed", range(5))
def test_the_stretches_hold_every_record_once_and_in_order(seed):
    chance = random.Random(seed)
    locator = RecordLocator()
    seqs = [0]
    for _ in range(1_500):
        seqs.append(seqs[-1] + chance.choice([1, 2, 40, 41, chance.randrange(1, 200)]))
        locator.note(seqs[-1])
    assert len(locator.gaps) <= REMEMBERED_GAPS * 1.25
    for _ in range(20):
        first, last = sorted(chance.randrange(1, seqs[-1] + 100) for _ in range(2))
        read = [seq for start, end in locator.stretches(first, last) for seq in range(start, end + 1)]
        assert read == sorted(set(read))
        assert set(read) & set(seqs) == {seq for seq in seqs if first <= seq <= last}


def test_a_long_gap_is_skipped_however_many_short_ones_follow():
    locator = RecordLocator()
    for seq in [1, *range(1_000_000, 1_100_000, 50)]:
        locator.note(seq)
    assert locator.stretches(1, 1_000_000) == [(1, 1), (1_000_000, 1_000_000)]
