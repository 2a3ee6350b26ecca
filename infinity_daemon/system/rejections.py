"""`RejectionSearch`: finds the content for which a provider rejects every request of a thread.

One such result or image would otherwise end its session, since each later request repeats it. No provider says reliably
which part it minds, so the request is tried with parts left out. A rejected try is free and an accepted one is paid
for, so the search starts with the newest part alone, which is nearly always the one.
"""

from collections.abc import Awaitable, Callable
from typing import Literal

from infinity_daemon.core.context import Context
from infinity_daemon.core.records import SetAside
from infinity_daemon.core.thread import Thread
from infinity_daemon.core.values import Usage
from infinity_daemon.models.base import RequestRejected, ResolvedModel

MOST_FOUND_SINGLY = 3
"""Past this many culprits, the suspects that are left are set aside together."""

Part = Literal["images", "messages"]


class RejectionSearch:
    def __init__(
        self, thread: Thread, context: Context, model: ResolvedModel, probe: Callable[[Context], Awaitable[Usage]]
    ) -> None:
        """`probe` makes the thread's request from a context, and raises RequestRejected or returns its cost."""
        self._context = context
        self._model = model
        self._probe = probe
        self._usage = Usage()
        newest_first = list(zip(reversed(context.marks), reversed(context.messages), strict=True))
        task = _task_seq(thread, context)
        # Images go first, since a message loses less with them than with its text.
        self._suspects: dict[Part, list[int]] = {
            "images": [mark.seq for mark, message in newest_first if message.images],
            "messages": [mark.seq for mark, _ in newest_first if mark.is_input and mark.seq not in task],
        }

    @property
    def has_suspects(self) -> bool:
        return any(self._suspects.values())

    async def run(self) -> SetAside | None:
        """Return what to set aside, or None if the request is rejected whatever is left out."""
        for part, suspects in self._suspects.items():
            if culprits := await self._find_culprits(part, suspects):
                # Innocent content must not pay for trouble that has passed in the meantime.
                has_passed = await self._is_accepted(part, [])
                return self._record(part, [] if has_passed else culprits)
        return None

    async def _find_culprits(self, part: Part, suspects: list[int]) -> list[int]:
        culprits: list[int] = []
        while count := await self._fewest_to_leave_out(part, culprits, suspects):
            if len(culprits) == MOST_FOUND_SINGLY:
                return culprits + suspects[:count]
            # The last of these made the difference. Any other culprit is among those before it.
            culprits.append(suspects[count - 1])
            suspects = suspects[: count - 1]
            if not suspects or await self._is_accepted(part, culprits):
                return culprits
        return []

    async def _fewest_to_leave_out(self, part: Part, culprits: list[int], suspects: list[int]) -> int:
        """Return how many of the first suspects must go, beside the culprits. Returns 0 if not even all are enough."""
        too_few = 0
        enough = 0
        while not enough and too_few < len(suspects):
            count = min(2 * too_few or 1, len(suspects))
            if await self._is_accepted(part, culprits + suspects[:count]):
                enough = count
            else:
                too_few = count
        while enough - too_few > 1:
            count = (too_few + enough) // 2
            if await self._is_accepted(part, culprits + suspects[:count]):
                enough = count
            else:
                too_few = count
        return enough

    async def _is_accepted(self, part: Part, left_out: list[int]) -> bool:
        try:
            self._usage += await self._probe(self._context.without(self._record(part, left_out)))
        except RequestRejected:
            return False
        return True

    def _record(self, part: Part, seqs: list[int]) -> SetAside:
        if part == "images":
            return SetAside(images=tuple(seqs), model=self._model.name, usage=self._usage)
        return SetAside(messages=tuple(seqs), model=self._model.name, usage=self._usage)


def _task_seq(thread: Thread, context: Context) -> list[int]:
    """Return the numbers of the messages that say what the thread is to do now.

    To go on without those would only hide the failure: the user is better told, and an event is better kept.
    """
    task: list[int] = []
    if thread.is_child:
        task += range(thread.base + 1, thread.opening_seq + 1)
    if context.messages and context.messages[-1].role == "user":
        task.append(context.marks[-1].seq)
    return task
