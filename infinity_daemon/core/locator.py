"""`RecordLocator`: where in a log the records of some kinds lie, so that a reader can skip what is between them.

The log of a thread that has handled 100,000 events is nearly all bookkeeping, with a few messages far apart.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

SHORTEST_GAP = 40
"""Fewer records than this are quicker to read than to skip."""
REMEMBERED_GAPS = 400


class Stretch(NamedTuple):
    """The records of a log from one number to another, with both ends."""

    first: int
    last: int


@dataclass(slots=True)
class RecordLocator:
    last: int = 0
    """The number of the latest such record."""
    gaps: list[Stretch] = field(default_factory=list)
    """Stretches that have none, oldest first. To forget one only costs time."""

    def note(self, seq: int) -> None:
        if seq - self.last > SHORTEST_GAP:
            self.gaps.append(Stretch(self.last + 1, seq - 1))
            # Trimming sorts all gaps, so it waits until a quarter more have come.
            if len(self.gaps) > REMEMBERED_GAPS * 1.25:
                by_length = sorted(self.gaps, key=lambda gap: gap.last - gap.first)
                self.gaps = sorted(by_length[-REMEMBERED_GAPS:])
        self.last = seq

    def stretches(self, first: int, last: int) -> list[Stretch]:
        """Return stretches that hold all such records from `first` to `last`, oldest first."""
        last = min(last, self.last)
        found = []
        for gap in self.gaps:
            if gap.first > last:
                break
            if first < gap.first:
                found.append(Stretch(first, gap.first - 1))
            first = max(first, gap.last + 1)
        if first <= last:
            found.append(Stretch(first, last))
        return found
