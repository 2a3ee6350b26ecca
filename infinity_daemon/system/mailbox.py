"""`Mailbox`: what a step has been given and has not yet committed."""

import asyncio
from dataclasses import dataclass

from infinity_daemon.core.effects import EffectKey
from infinity_daemon.core.inputs import CallLost, CallResult, InputMessage
from infinity_daemon.core.outcomes import Outcome
from infinity_daemon.system.bell import Bell


@dataclass(slots=True, eq=False)
class Mail:
    """One input or outcome in a mailbox."""

    item: InputMessage | Outcome
    ack: asyncio.Future[None] | None = None
    """What its sender waits on, if one does."""
    effect: EffectKey | None = None
    """The effect that it comes from, if it is the step's own."""
    refusal: Exception | None = None
    is_taken: bool = False

    def answer_sender(self, error: Exception | None) -> None:
        if self.ack is None or self.ack.done():
            return
        if error is None:
            self.ack.set_result(None)
        else:
            self.ack.set_exception(error)


class Mailbox:
    def __init__(self) -> None:
        self.items: list[Mail] = []
        self._bell = Bell()
        self._error: Exception | None = None

    def post(self, mail: Mail) -> None:
        self.items.append(mail)
        self._bell.ring()

    def ring(self) -> None:
        """Have the step look at what is there."""
        self._bell.ring()

    def fail(self, error: Exception) -> None:
        """Have the step end with this error."""
        self._error = error
        self._bell.ring()

    async def wait(self) -> None:
        await self._bell.wait()
        self._bell.reset()
        if self._error:
            raise self._error

    def acknowledge(self, batch: list[Mail]) -> None:
        """Remove the oldest items, whose commit has been stored, and tell their senders."""
        del self.items[: len(batch)]
        for mail in batch:
            mail.is_taken = True
            mail.answer_sender(mail.refusal)
        if self.items:
            self._bell.ring()

    def turn_senders_away(self, error: Exception) -> None:
        """Give each waiting sender the error of a commit that has failed, and keep the other items for the next try."""
        kept: dict[object, Mail] = {}
        for mail in self.items:
            mail.answer_sender(error)
            if mail.ack is None:
                kept[mail] = mail
            elif isinstance(mail.item, InputMessage) and isinstance(mail.item.content, CallResult | CallLost):
                # A tool server may not try again, and a repeat of this is harmless.
                kept.setdefault((mail.item.content.kind, mail.item.content.call), mail)
        self.items = list(kept.values())
